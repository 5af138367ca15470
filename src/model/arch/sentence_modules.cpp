#include "model/arch/sentence_modules.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "model/arch/scoring.h"

namespace lockstep::model {
namespace {

struct PoolingMode {
  std::string_view flag;  // in older files
  std::string_view name;  // the value of pooling_mode in newer ones
  std::optional<Pooling> pooling;
};

constexpr PoolingMode kPoolingModes[] = {
    {"pooling_mode_cls_token", "cls", Pooling::cls},
    {"pooling_mode_mean_tokens", "mean", Pooling::mean},
    {"pooling_mode_max_tokens", "max", Pooling::max},
    {"pooling_mode_lasttoken", "lasttoken", Pooling::last},
    {"pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens", std::nullopt},
    {"pooling_mode_weightedmean_tokens", "weightedmean", std::nullopt},
};

Pooling read_pooling_module(const std::filesystem::path& path) {
  const Config config(path);
  config.allow_only("pooling_mode", {"cls", "mean", "max", "lasttoken"});
  std::optional<Pooling> found;
  for (const PoolingMode& mode : kPoolingModes) {
    const bool chosen = config.has("pooling_mode") ? config.text("pooling_mode") == mode.name
                                                   : config.flag(mode.flag);
    if (!chosen) continue;
    if (found || !mode.pooling) {
      config.reject(mode.flag, "exactly one of the modes cls, mean, max and lasttoken",
                    ErrorKind::unsupported);
    }
    found = mode.pooling;
  }
  if (!found) fail(ErrorKind::invalid_file, "{} chooses no pooling mode", path.string());
  return *found;
}

// sentence-transformers puts this text before every input unless it is told otherwise.
void warn_of_default_prompt(const std::filesystem::path& path) {
  if (std::error_code absent; !std::filesystem::exists(path, absent)) return;
  const Config config(path);
  if (!config.has("default_prompt_name")) return;
  const std::string prompt = config.child("prompts").text(config.text("default_prompt_name"));
  if (prompt.empty()) return;
  notify(LogLevel::warning,
         "{}: the default prompt \"{:.200}\" is not added; start each text with it", path.string(),
         prompt);
}

}  // namespace

void import_sentence_modules(const std::filesystem::path& folder, const Importer& model) {
  const std::filesystem::path path = folder / "modules.json";
  if (std::error_code absent; !std::filesystem::exists(path, absent)) return;
  const Json modules = read_json_file(path);
  const auto field = [&](const Json& module, const char* key) {
    if (!modules.is_array() || !module.contains(key) || !module[key].is_string()) {
      fail(ErrorKind::invalid_file, "{} is not a list of modules that each have a type and a path",
           path.string());
    }
    return module[key].get<std::string>();
  };
  for (const Json& module : modules) {
    const std::string type = field(module, "type");
    if (type.ends_with(".Pooling")) {
      const Pooling pooling = read_pooling_module(folder / field(module, "path") / "config.json");
      model.set_count(kPoolingKey, static_cast<int>(pooling));
      warn_of_default_prompt(folder / "config_sentence_transformers.json");
    } else if (!type.ends_with(".Transformer") && !type.ends_with(".Normalize") &&
               !type.ends_with(".LogitScore")) {  // which reads a language model's own head
      fail(ErrorKind::unsupported,
           "{}: the module {:.200} is not supported; expected Transformer, Pooling or Normalize",
           path.string(), type);
    }
  }
}

}  // namespace lockstep::model
