#include "capi/fields.h"

#include <fmt/ranges.h>

#include <limits>

#include "capi/boundary.h"
#include "sampling/param_table.h"

namespace lockstep::capi {
namespace {

template <class T>
T integer_from(const Json& json, std::string_view name, T least = std::numeric_limits<T>::min()) {
  const std::int64_t number = as_integer(json, name);
  const bool fits = json.is_number_unsigned() ? std::in_range<T>(json.get<std::uint64_t>())
                                              : std::in_range<T>(number);
  if (!fits || json.get<T>() < least) {
    fail(ErrorKind::invalid_argument, "{} is {}; expected an integer from {} to {}", name,
         dump_json(json), least, std::numeric_limits<T>::max());
  }
  return json.get<T>();
}

}  // namespace

void read_value(const Json& json, std::string_view /*name*/, Json& value) { value = json; }

void read_value(const Json& json, std::string_view name, bool& value) {
  value = as_boolean(json, name);
}

void read_value(const Json& json, std::string_view name, int& value) {
  value = integer_from<int>(json, name);
}

void read_value(const Json& json, std::string_view name, std::int64_t& value) {
  value = integer_from<std::int64_t>(json, name);
}

void read_value(const Json& json, std::string_view name, std::uint64_t& value) {
  value = integer_from<std::uint64_t>(json, name);
}

void read_value(const Json& json, std::string_view name, float& value) {
  if (!json.is_number() || std::abs(json.get<double>()) > std::numeric_limits<float>::max()) {
    fail(ErrorKind::invalid_argument, "{} is {:.40}; expected a number", name, dump_json(json));
  }
  value = json.get<float>();
}

void read_value(const Json& json, std::string_view name, std::string& value) {
  value = as_string(json, name);
}

void read_value(const Json& json, std::string_view name, std::filesystem::path& value) {
  value = as_string(json, name);
}

void read_value(const Json& json, std::string_view name, std::chrono::seconds& value) {
  value = std::chrono::seconds(integer_from<int>(json, name, 0));
}

void read_value(const Json& json, std::string_view name, Pooling& value) {
  value = parse_pooling(as_string(json, name));
}

void read_value(const Json& json, std::string_view name, Params& value) {
  value = sampling::params_from_json(as_object(json, name));
}

void Fields::read(const Json& object, std::string_view name, const Reader& read) {
  Fields fields(as_object(object, name));
  read(fields);
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (std::ranges::find(fields.known_, key) != fields.known_.end()) continue;
    fail(ErrorKind::invalid_argument, "\"{:.100}\" is unknown in {}; expected one of {}", key, name,
         fmt::join(fields.known_, ", "));
  }
}

void read_options(const char* options, const Fields::Reader& read) try {
  Fields::read(parse_json(options != nullptr ? options : "{}", "options"), "options", read);
} catch (const Error& error) {
  throw StatusError(LOCKSTEP_INVALID_ARGUMENT, error);
}

Params read_params(const char* params) {
  return params != nullptr ? Params::from_json(params) : Params();
}

}  // namespace lockstep::capi
