#include "server/body.h"

#include "base/log.h"

namespace lockstep::server {
namespace {

/// Near enough for a limit, and before any memory is spent.
std::size_t count_values(std::string_view json) {
  std::size_t count = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < json.size(); ++at) {
    const char byte = json[at];
    if (byte == '\\') ++at;
    if (byte == '"') in_string = !in_string;
    if (!in_string && (byte == ',' || byte == '[' || byte == '{')) ++count;
  }
  return count;
}

}  // namespace

Body Body::parse(std::string_view text) {
  if (const std::size_t count = count_values(text); count > kMaxValues) {
    fail(ErrorKind::limit_exceeded, "the request has {} JSON values; the limit is {}", count,
         kMaxValues);
  }
  return {parse_json(text, "the request"), "the request"};
}

Body::Body(Json object, std::string_view name) : object_(std::move(object)) {
  if (as_object(object_, name).size() > kMaxFields) {
    fail(ErrorKind::limit_exceeded, "{} has {} fields; the limit is {}", name, object_.size(),
         kMaxFields);
  }
}

Json Body::take(std::string_view name) {
  const auto found = object_.find(name);
  if (found == object_.end()) return nullptr;
  Json value = std::move(*found);
  object_.erase(found);
  return value;
}

Json Body::take_required(std::string_view name) {
  Json value = take(name);
  if (value.is_null()) fail(ErrorKind::invalid_argument, "the field \"{}\" is needed", name);
  return value;
}

Body Body::take_object(std::string_view name) {
  Json value = take(name);
  return value.is_null() ? Body() : Body(std::move(value), name);
}

std::optional<bool> Body::take_flag(std::string_view name) {
  const Json value = take(name);
  return value.is_null() ? std::nullopt : std::optional(as_boolean(value, name));
}

std::optional<std::string> Body::take_text(std::string_view name) {
  const Json value = take(name);
  return value.is_null() ? std::nullopt : std::optional(as_string(value, name));
}

std::optional<int> Body::take_integer(std::string_view name, int least, int most) {
  const Json value = take(name);
  if (value.is_null()) return std::nullopt;
  const std::int64_t number = as_integer(value, name);
  if (number < least || number > most || (number < 0 && value.is_number_unsigned())) {
    fail(ErrorKind::invalid_argument, "{} is {}; expected an integer from {} to {}", name,
         dump_json(value), least, most);
  }
  return static_cast<int>(number);
}

void Body::skip(Names names) {
  for (const std::string_view name : names) take(name);
}

void Body::refuse(Names names) {
  for (const std::string_view name : names) {
    if (const Json value = take(name); value.empty() || value == false || value == "") continue;
    fail(ErrorKind::unsupported, "the field \"{}\" is not supported", name);
  }
}

void Body::warn_of_rest() const {
  Json names = Json::array();
  for (const auto& [name, value] : object_.get_ref<const Json::object_t&>()) {
    if (!value.is_null()) names.push_back(name);
  }
  if (names.empty()) return;
  notify(LogLevel::warning, "ignoring unknown request fields: {:.500}", dump_json(names));
}

void Body::set(const std::string& name, Json value) {
  if (!value.is_null()) object_[name] = std::move(value);
}

std::string text_in(const Json& object, std::string_view name) {
  const Json* field = optional_field(object, name);
  return field != nullptr ? as_string(*field, name) : "";
}

}  // namespace lockstep::server
