#include "base/json_fields.h"

#include <nlohmann/json.hpp>

#include <limits>

#include "base/error.h"

namespace lockstep {
namespace {

const Json& expect(bool holds, const Json& value, std::string_view name, std::string_view kind) {
  if (!holds) {
    fail(ErrorKind::invalid_argument, "{} is of type {}; expected {}", name, value.type_name(),
         kind);
  }
  return value;
}

bool is_token(const Json& value) {
  using Limits = std::numeric_limits<Token>;
  if (value.is_number_unsigned()) return value.get<std::uint64_t>() <= Limits::max();
  return value.is_number_integer() && value.get<std::int64_t>() >= Limits::min() &&
         is_media(value.get<Token>());
}

}  // namespace

const Json& required_field(const Json& object, std::string_view name) {
  const auto found = object.find(name);
  if (found == object.end()) {
    fail(ErrorKind::invalid_argument, "expected an object with the field \"{}\"", name);
  }
  return *found;
}

const Json& as_object(const Json& value, std::string_view name) {
  return expect(value.is_object(), value, name, "an object");
}

const Json& as_array(const Json& value, std::string_view name) {
  return expect(value.is_array(), value, name, "an array");
}

const std::string& as_string(const Json& value, std::string_view name) {
  return expect(value.is_string(), value, name, "a string").get_ref<const std::string&>();
}

bool as_boolean(const Json& value, std::string_view name) {
  return expect(value.is_boolean(), value, name, "true or false").get<bool>();
}

std::int64_t as_integer(const Json& value, std::string_view name) {
  return expect(value.is_number_integer(), value, name, "an integer").get<std::int64_t>();
}

std::vector<Token> as_tokens(const Json& value, std::string_view name) {
  std::vector<Token> tokens;
  for (const Json& item : as_array(value, name)) {
    if (!is_token(item)) {
      fail(ErrorKind::invalid_argument, "item {} of {} is {:.40}; expected a token id",
           tokens.size(), name, dump_json(item));
    }
    tokens.push_back(item.get<Token>());
  }
  return tokens;
}

}  // namespace lockstep
