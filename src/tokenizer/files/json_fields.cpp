#include "tokenizer/files/json_fields.h"

#include <nlohmann/json.hpp>

namespace lockstep::tokenizer {
namespace {

[[noreturn]] void fail_json_type(std::string_view what, const Json& value,
                                 std::string_view expected) {
  fail(ErrorKind::invalid_file, "{} is {:.80}; expected {}", what, dump_json(value), expected);
}

}  // namespace

const Json& member(const Json& object, const char* key) {
  static const Json null;
  if (object.is_null()) return null;
  if (!object.is_object())
    fail_json_type(fmt::format("the holder of {}", key), object, "an object");
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

bool flag_member(const Json& object, const char* key, bool otherwise) {
  const Json& value = member(object, key);
  if (value.is_null()) return otherwise;
  if (!value.is_boolean()) fail_json_type(key, value, "true or false");
  return value.get<bool>();
}

std::optional<std::string> find_text_member(const Json& object, const char* key) {
  return member(object, key).is_null() ? std::nullopt : std::optional(text_member(object, key));
}

std::string text_member(const Json& object, const char* key) {
  const Json& value = member(object, key);
  if (!value.is_string()) fail_json_type(key, value, "a string");
  return value.get<std::string>();
}

std::int64_t integer_member(const Json& object, const char* key, std::int64_t otherwise) {
  const Json& value = member(object, key);
  if (value.is_null()) return otherwise;
  if (!value.is_number_integer()) fail_json_type(key, value, "an integer");
  return value.get<std::int64_t>();
}

std::span<const Json> list_member(const Json& object, const char* key) {
  const Json& value = member(object, key);
  if (value.is_null()) return {};
  if (!value.is_array()) fail_json_type(key, value, "a list");
  return value.get_ref<const Json::array_t&>();
}

Token read_token_id(const Json& value, const Vocabulary& vocabulary, std::string_view what) {
  if (!value.is_number_integer() || !vocabulary.contains(value.get<std::int64_t>())) {
    fail_json_type(what, value, fmt::format("a token id below {}", vocabulary.size()));
  }
  return value.get<Token>();
}

}  // namespace lockstep::tokenizer
