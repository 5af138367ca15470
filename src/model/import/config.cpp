#include "model/import/config.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "formats/json_file.h"

namespace lockstep::model {
namespace {

Json read_config_object(const std::filesystem::path& path) {
  Json whole = read_json_file(path);
  if (!whole.is_object()) fail(ErrorKind::invalid_file, "{} is not a JSON object", path.string());
  return whole;
}

Json text_part(const std::filesystem::path& path) {
  Json whole = read_config_object(path);
  // Qwen's own folders for speech have one more level.
  if (whole.contains("thinker_config") && whole["thinker_config"].contains("text_config")) {
    whole["text_config"] = Json(whole["thinker_config"]["text_config"]);
  }
  // The speculators library keeps a drafter's network apart from its other settings.
  if (whole.contains("transformer_layer_config")) {
    whole["text_config"] = Json(whole["transformer_layer_config"]);
  }
  if (!whole.contains("text_config") || !whole["text_config"].is_object()) return whole;
  Json text = whole["text_config"];
  if (text.contains("model_type")) text["text_model_type"] = Json(text["model_type"]);
  for (const char* key :
       {"model_type", "vision_config", "tie_word_embeddings", "quantization_config", "quantization",
        "compression_config", "auto_map", "text_model_id"}) {
    if (whole.contains(key)) text[key] = whole[key];
  }
  return text;
}

}  // namespace

Config::Config(const std::filesystem::path& path)
    : object_(JsonReader::of_file(text_part(path), path.string())) {}

Config Config::whole(const std::filesystem::path& path) {
  return Config(JsonReader::of_file(read_config_object(path), path.string()));
}

void Config::set_defaults(std::string_view json_object) {
  Json merged = object_.json();
  const Json defaults = parse_json(json_object, "an architecture's defaults");
  for (const auto& entry : defaults.items()) {
    if (!merged.contains(entry.key())) merged[entry.key()] = entry.value();
  }
  object_ = JsonReader::of_file(std::move(merged), object_.path());
}

bool Config::is_absent_or(std::string_view key, std::string_view json) const {
  return !has(key) || object_[key].json() == parse_json(json, "a setting's neutral value");
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (const auto& entry : object_->items()) {
    if (!entry.value().is_null()) names.push_back(entry.key());
  }
  return names;
}

Config Config::child(std::string_view key) const {
  if (has(key)) object_[key].object();
  return Config(object_[key]);
}

std::vector<int> Config::integers(std::string_view key) const {
  object_[key].array();
  return object_[key].map([](const JsonReader& item) { return item.integer(0); });
}

void Config::allow_only(std::string_view key, Names values) const {
  const JsonReader value = object_[key];
  if (!value) return;
  if (std::ranges::count(values, value->is_string() ? value.text() : dump_json(value.json())) > 0)
    return;
  value.reject(values.size() == 0
                   ? "none, since it is not supported"
                   : fmt::format("{}, since nothing else is supported", fmt::join(values, " or ")),
               ErrorKind::unsupported);
}

void Config::allow_keys(Names known) const {
  for (const std::string& key : keys()) {
    if (std::ranges::count(known, key) == 0 && !is_absent_or(key, "{}")) allow_only(key, {});
  }
}

}  // namespace lockstep::model
