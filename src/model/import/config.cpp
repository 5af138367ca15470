#include "model/import/config.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "formats/json_file.h"

namespace lockstep::model {
namespace {

Json text_part(const std::filesystem::path& path) {
  Json whole = read_json_file(path);
  if (!whole.is_object()) fail(ErrorKind::invalid_file, "{} is not a JSON object", path.string());
  if (!whole.contains("text_config") || !whole["text_config"].is_object()) return whole;
  Json text = whole["text_config"];
  for (const char* key : {"model_type", "tie_word_embeddings", "quantization_config",
                          "quantization", "compression_config", "auto_map"}) {
    if (whole.contains(key)) text[key] = whole[key];
  }
  return text;
}

bool is_integer_between(const Json& value, int min, int max) {
  return value.is_number_integer() && value.get<double>() >= min && value.get<double>() <= max;
}

}  // namespace

Config::Config(const std::filesystem::path& path) : Config(path.string() + ": ", text_part(path)) {}

Config::Config(std::string place, Json object)
    : place_(std::move(place)), object_(std::make_shared<Json>(std::move(object))) {}

void Config::set_defaults(std::string_view json_object) {
  const Json defaults = parse_json(json_object, "an architecture's defaults");
  for (const auto& entry : defaults.items()) {
    if (!object_->contains(entry.key())) (*object_)[entry.key()] = entry.value();
  }
}

const Json& Config::at(std::string_view key) const {
  static const Json absent;
  const auto found = object_->find(std::string(key));
  return found == object_->end() ? absent : *found;
}

bool Config::has(std::string_view key) const { return !at(key).is_null(); }

bool Config::is_absent_or(std::string_view key, std::string_view json) const {
  return !has(key) || at(key) == parse_json(json, "a setting's neutral value");
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& entry : object_->items()) {
    if (!entry.value().is_null()) names.push_back(entry.key());
  }
  return names;
}

Config Config::child(std::string_view key) const {
  if (has(key) && !at(key).is_object()) reject(key, "an object");
  return {fmt::format("{}{}.", place_, key), has(key) ? at(key) : Json::object()};
}

int Config::integer(std::string_view key, int min, int max) const {
  if (!is_integer_between(at(key), min, max)) {
    reject(key, fmt::format("an integer from {} to {}", min, max));
  }
  return at(key).get<int>();
}

double Config::number(std::string_view key) const {
  const Json& value = at(key);
  if (!value.is_number() || std::abs(value.get<double>()) > std::numeric_limits<float>::max()) {
    reject(key, "a number that fits a float");
  }
  return value.get<double>();
}

double Config::number(std::string_view key, double fallback) const {
  return has(key) ? number(key) : fallback;
}

bool Config::flag(std::string_view key, bool fallback) const {
  if (!has(key)) return fallback;
  if (!at(key).is_boolean()) reject(key, "true or false");
  return at(key).get<bool>();
}

std::string Config::text(std::string_view key) const {
  if (!at(key).is_string()) reject(key, "a string");
  return at(key).get<std::string>();
}

std::vector<int> Config::integers(std::string_view key) const {
  const Json& list = at(key);
  const auto fits = [](const Json& value) {
    return is_integer_between(value, 0, std::numeric_limits<int>::max());
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), fits)) {
    reject(key, "a list of integers from 0 up");
  }
  return list.get<std::vector<int>>();
}

std::vector<std::string> Config::texts(std::string_view key) const {
  const Json& list = at(key);
  const auto is_string = [](const Json& value) { return value.is_string(); };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_string)) {
    reject(key, "a list of strings");
  }
  return list.get<std::vector<std::string>>();
}

void Config::allow_only(std::string_view key,
                        std::initializer_list<std::string_view> values) const {
  if (!has(key)) return;
  const std::string value = at(key).is_string() ? text(key) : dump_json(at(key));
  if (std::find(values.begin(), values.end(), value) != values.end()) return;
  reject(key, values.size() == 0 ? "none" : fmt::to_string(fmt::join(values, " or ")),
         ErrorKind::unsupported);
}

void Config::allow_keys(std::initializer_list<std::string_view> known) const {
  for (const std::string& key : keys()) {
    if (std::ranges::count(known, key) == 0 && !is_absent_or(key, "{}")) allow_only(key, {});
  }
}

void Config::reject(std::string_view key, std::string_view expected, ErrorKind kind) const {
  fail(kind, "{}{} is {:.200}{}; expected {}", place_, key,
       has(key) ? dump_json(at(key)) : "missing",
       kind == ErrorKind::unsupported ? ", which is not supported" : "", expected);
}

}  // namespace lockstep::model
