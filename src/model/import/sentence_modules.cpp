#include "model/import/sentence_modules.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/json_file.h"
#include "model/import/bounds.h"
#include "model/import/scoring.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kPromptKey = "lockstep.embedding.prompt";
constexpr std::string_view kPoolsPromptKey = "lockstep.embedding.pools_prompt";
constexpr std::string_view kDimensionsKey = "lockstep.embedding.dimensions";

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

void import_pooling_module(const std::filesystem::path& path, const Importer& model) {
  const Config config(path);
  config.allow_keys({"word_embedding_dimension", "embedding_dimension", "include_prompt",
                     "pooling_mode", "pooling_mode_cls_token", "pooling_mode_mean_tokens",
                     "pooling_mode_max_tokens", "pooling_mode_lasttoken",
                     "pooling_mode_mean_sqrt_len_tokens", "pooling_mode_weightedmean_tokens"});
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
  model.set_count(kPoolingKey, static_cast<int>(*found));
  if (!config.flag("include_prompt", true)) model.metadata().set(kPoolsPromptKey, false);
}

// The tokenizer's reader applies do_lower_case. A text longer than max_seq_length is read whole.
void check_transformer_module(const std::filesystem::path& path) {
  if (!exists(path)) return;
  const Config config(path);
  config.allow_keys({"max_seq_length", "do_lower_case", "transformer_task", "modality_config",
                     "module_output_name", "unpad_inputs"});
  config.allow_only("module_output_name", {"token_embeddings"});
  // This puts each text through the chat template.
  config.child("modality_config").allow_only("message", {});
}

void import_encode_defaults(const std::filesystem::path& path, formats::Metadata& metadata) {
  if (!exists(path)) return;
  const Config config(path);
  if (config.has("default_prompt_name")) {
    const std::string prompt = config.child("prompts").text(config.text("default_prompt_name"));
    if (!prompt.empty()) metadata.set(kPromptKey, prompt);
  }
  if (config.has("truncate_dim")) {
    metadata.set<std::uint32_t>(kDimensionsKey, config.count("truncate_dim", kMaxWidth));
  }
}

}  // namespace

void import_sentence_modules(const std::filesystem::path& folder, const Importer& model) {
  const std::filesystem::path path = folder / "modules.json";
  if (!exists(path)) {
    if (!exists(folder / "1_Pooling/config.json")) return;
    fail(ErrorKind::not_found,
         "{} has 1_Pooling/config.json but no modules.json, which says how the model embeds",
         folder.string());
  }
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
      import_pooling_module(folder / field(module, "path") / "config.json", model);
      check_transformer_module(folder / "sentence_bert_config.json");
    } else if (type.ends_with(".Transformer") && !field(module, "path").empty()) {
      fail(ErrorKind::unsupported,
           "{}: the Transformer module is in {:.200}; expected it beside this file", path.string(),
           field(module, "path"));
    } else if (!type.ends_with(".Transformer") && !type.ends_with(".Normalize") &&
               !type.ends_with(".LogitScore")) {  // which reads a language model's own head
      fail(ErrorKind::unsupported,
           "{}: the module {:.200} is not supported; expected Transformer, Pooling or Normalize",
           path.string(), type);
    }
  }
  import_encode_defaults(folder / "config_sentence_transformers.json", model.metadata());
}

SentenceSettings read_sentence_settings(const formats::Metadata& metadata) {
  return {.prompt = metadata.find<std::string>(kPromptKey).value_or(""),
          .pools_prompt = metadata.find<bool>(kPoolsPromptKey).value_or(true),
          .dimensions = metadata.find<std::int32_t>(kDimensionsKey).value_or(0)};
}

}  // namespace lockstep::model
