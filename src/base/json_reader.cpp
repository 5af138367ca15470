#include "base/json_reader.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/log.h"

namespace lockstep {

JsonReader::JsonReader(const Json& value, std::string name, ErrorKind kind)
    : value_(&value), path_(std::move(name)), kind_(kind) {}

JsonReader::JsonReader(Json&& value, std::string name, ErrorKind kind)
    : owner_(std::make_shared<const Json>(std::move(value))),
      value_(owner_.get()),
      path_(std::move(name)),
      kind_(kind) {}

JsonReader::JsonReader(const JsonReader& parent, const Json& value, std::string path)
    : owner_(parent.owner_),
      value_(&value),
      path_(std::move(path)),
      kind_(parent.kind_),
      separator_(".") {}

JsonReader JsonReader::parse(std::string_view text, std::string name) {
  Json value = parse_json(text, name);
  return {std::move(value), std::move(name)};
}

JsonReader JsonReader::operator[](std::string_view key) const {
  static const Json absent;
  const Json* member = *this ? optional_field(object(), key) : nullptr;
  if (std::ranges::find(asked_, key) == asked_.end()) asked_.emplace_back(key);
  return {*this, member != nullptr ? *member : absent,
          separator_.empty() ? std::string(key) : fmt::format("{}{}{}", path_, separator_, key)};
}

JsonReader JsonReader::item(std::size_t index) const {
  if (index >= array().size()) reject(fmt::format("a list of at least {}", index + 1));
  return {*this, json()[index], fmt::format("{}[{}]", path_, index)};
}

void JsonReader::each(const std::function<void(const JsonReader&)>& visit) const {
  for (std::size_t index = 0; index < array().size(); ++index) visit(item(index));
}

const Json& JsonReader::object() const {
  if (!value_->is_object()) reject("an object");
  return *value_;
}

const Json& JsonReader::array() const {
  if (!value_->is_array()) reject("a list");
  return *value_;
}

const std::string& JsonReader::text() const {
  if (!value_->is_string()) reject("a string");
  return value_->get_ref<const std::string&>();
}

bool JsonReader::boolean() const {
  if (!value_->is_boolean()) reject("true or false");
  return value_->get<bool>();
}

double JsonReader::number() const {
  if (!value_->is_number() || std::abs(value_->get<double>()) > std::numeric_limits<float>::max()) {
    reject("a number that fits a float");
  }
  return value_->get<double>();
}

const std::string& JsonReader::one_of(Names names, std::optional<ErrorKind> kind) const {
  if (!value_->is_string() || std::ranges::find(names, text()) == names.end()) {
    reject(fmt::format("{}{}", names.size() > 1 ? "one of " : "", fmt::join(names, ", ")),
           value_->is_string() ? kind : std::nullopt);
  }
  return text();
}

std::vector<Token> JsonReader::tokens() const {
  using Limits = std::numeric_limits<Token>;
  std::vector<Token> tokens;
  tokens.reserve(array().size());
  for (const Json& id : *value_) {
    const bool is_token = id.is_number_unsigned()
                              ? id.get<std::uint64_t>() <= Limits::max()
                              : id.is_number_integer() && id.get<std::int64_t>() >= Limits::min() &&
                                    id.get<std::int64_t>() <= Limits::max() &&
                                    (id.get<Token>() >= 0 || is_media(id.get<Token>()));
    if (!is_token) item(tokens.size()).reject("a token id");
    tokens.push_back(id.get<Token>());
  }
  return tokens;
}

void JsonReader::reject(std::string_view expected, std::optional<ErrorKind> kind) const {
  fail(kind.value_or(kind_), "{} is {:.200}{}; expected {}", path_,
       *this ? dump_json(*value_) : "missing",
       kind == ErrorKind::unsupported ? ", which is not supported" : "", expected);
}

void JsonReader::ignore(Names keys) const { asked_.insert(asked_.end(), keys.begin(), keys.end()); }

void JsonReader::refuse(Names keys) const {
  for (const std::string_view key : keys) {
    const JsonReader member = (*this)[key];
    if (member->empty() || member.json() == false || member.json() == "") continue;
    fail(ErrorKind::unsupported, "the field \"{}\" is not supported", member.path());
  }
}

std::vector<std::string> JsonReader::unread_keys() const {
  std::vector<std::string> keys;
  if (!*this) return keys;
  for (const auto& [key, value] : object().get_ref<const Json::object_t&>()) {
    if (!value.is_null() && std::ranges::find(asked_, key) == asked_.end()) keys.push_back(key);
  }
  return keys;
}

Json JsonReader::unread() const {
  Json::object_t members;
  if (!*this) return members;
  for (const auto& [key, value] : object().get_ref<const Json::object_t&>()) {
    if (value.is_null() || std::ranges::find(asked_, key) != asked_.end()) continue;
    members.emplace_back(key, value);
  }
  return members;
}

void JsonReader::warn_of_unread() const {
  const std::vector<std::string> keys = unread_keys();
  if (keys.empty()) return;
  notify(LogLevel::warning, "ignoring unknown fields of {}: {:.500}", path_, dump_json(keys));
}

void JsonReader::refuse_unread(std::optional<ErrorKind> kind) const {
  const std::vector<std::string> keys = unread_keys();
  if (keys.empty()) return;
  fail(kind.value_or(kind_), "\"{:.100}\" is unknown in {}; expected one of {}", keys.front(),
       path_, fmt::join(asked_, ", "));
}

}  // namespace lockstep
