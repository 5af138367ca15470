#include "model/import/folder.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/strings.h"
#include "formats/json_file.h"
#include "formats/stored_tensor.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

struct GenerationKey {
  std::string_view name;
  std::string_view value;
};

/// Each with its key under `general.sampling.`.
constexpr GenerationKey kSamplerNumbers[] = {{"temperature", "temp"},
                                             {"top_p", "top_p"},
                                             {"min_p", "min_p"},
                                             {"repetition_penalty", "penalty_repeat"},
                                             {"typical_p", "typical_p"},
                                             {"presence_penalty", "penalty_present"},
                                             {"frequency_penalty", "penalty_freq"}};

/// What changes the tokens in transformers and is not applied, each with the value that is off.
constexpr GenerationKey kUnappliedSettings[] = {{"num_beams", "1"},
                                                {"no_repeat_ngram_size", "0"},
                                                {"min_length", "0"},
                                                {"min_new_tokens", "0"},
                                                {"epsilon_cutoff", "0"},
                                                {"eta_cutoff", "0"},
                                                {"guidance_scale", "1"},
                                                {"penalty_alpha", "0"},
                                                {"top_h", "null"},
                                                {"token_healing", "false"},
                                                {"bad_words_ids", "[]"},
                                                {"begin_suppress_tokens", "[]"},
                                                {"sequence_bias", "[]"},
                                                {"stop_strings", "[]"},
                                                {"forced_bos_token_id", "null"},
                                                {"forced_eos_token_id", "null"},
                                                {"watermarking_config", "null"},
                                                {"exponential_decay_length_penalty", "null"}};

constexpr std::string_view kPromptKey = "lockstep.embedding.prompt";
constexpr std::string_view kNamedPromptKeys = "lockstep.embedding.prompts.";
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
  const Config prompts = config.child("prompts");
  for (const std::string& name : prompts.keys()) {
    metadata.set(std::string(kNamedPromptKeys) + name, prompts.text(name));
  }
  if (config.has("truncate_dim")) {
    metadata.set<std::uint32_t>(kDimensionsKey, config.count("truncate_dim", kMaxWidth));
  }
}

}  // namespace

void refuse_weight_changes(const std::filesystem::path& folder) {
  for (const char* name :
       {"adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"}) {
    if (!exists(folder / name)) continue;
    fail(ErrorKind::unsupported,
         "{} has a LoRA adapter ({}); give it to --lora, and as the model give a folder that has "
         "the base's files alone",
         folder.string(), name);
  }
  if (exists(folder / "hadamard_packing.json")) {
    fail(ErrorKind::unsupported,
         "{} has weights that hadamard_packing.json rotates, which is not supported",
         folder.string());
  }
}

void refuse_foreign_settings(const Config& config, std::span<const std::string_view> own) {
  const auto is_foreign = [&](std::string_view key) { return std::ranges::count(own, key) == 0; };
  for (const char* key :
       {"quantization", "compression_config", "attn_logit_softcapping", "final_logit_softcapping",
        "clip_qkv", "attention_multiplier", "attention_chunk_size", "no_rope_layers",
        "no_rope_layer_interval", "scale_depth", "dim_model_base"}) {
    if (is_foreign(key)) config.allow_only(key, {});
  }
  for (const char* key : {"logit_scale", "logits_scaling", "embedding_multiplier", "scale_emb",
                          "residual_multiplier", "rotary_pct", "rope_pct"}) {
    if (is_foreign(key)) config.allow_only(key, {"1", "1.0"});
  }
  for (const char* key : {"alibi", "use_alibi", "parallel_attn", "use_parallel_residual"}) {
    config.allow_only(key, {"false"});
  }
  if (!is_foreign("auto_map")) return;
  // Such a model needs trust_remote_code, and often attends in both directions.
  const Config classes = config.child("auto_map");
  for (const std::string& name : classes.keys()) {
    if (name.starts_with("AutoModel")) {
      classes.reject(name, "a model without code of its own", ErrorKind::unsupported);
    }
  }
}

void import_generation_config(const std::filesystem::path& folder, formats::Metadata& metadata) {
  const std::filesystem::path path = folder / "generation_config.json";
  if (!exists(path)) return;
  const Config config(path);
  for (const auto& [name, key] : kSamplerNumbers) {
    if (!config.has(name)) continue;
    metadata.set(fmt::format("general.sampling.{}", key), static_cast<float>(config.number(name)));
  }
  if (config.has("top_k")) {
    metadata.set("general.sampling.top_k",
                 config.integer("top_k", -1, std::numeric_limits<std::int32_t>::max()));
  }
  if (!config.flag("do_sample", true)) metadata.set("general.sampling.temp", 0.0F);
  for (const auto& [name, off] : kUnappliedSettings) {
    if (config.is_absent_or(name, off)) continue;
    notify(LogLevel::warning, "{}: the recommended {} is not applied", path.string(), name);
  }
}

void import_sentence_modules(const std::filesystem::path& folder, const Importer& model) {
  const std::filesystem::path path = folder / "modules.json";
  if (!exists(path)) {
    if (!exists(folder / "1_Pooling/config.json")) return;
    fail(ErrorKind::not_found,
         "{} has 1_Pooling/config.json but no modules.json, which says how the model embeds",
         folder.string());
  }
  const auto module_folder = [&](const JsonReader& module) {
    const std::string name = module["path"].text();
    if (!name.empty() && !formats::is_inner_path(trim_end(name, "/"))) {
      fail(ErrorKind::invalid_file,
           "{}: a module is in {:.200}; expected a folder beside this file", path.string(), name);
    }
    return folder / name;
  };
  std::size_t dense_modules = 0;
  std::string previous;
  JsonReader::of_file(read_json_file(path), path.string()).each([&](const JsonReader& module) {
    const std::string type = module["type"].text();
    if (type.ends_with(".Pooling")) {
      import_pooling_module(module_folder(module) / "config.json", model);
      check_transformer_module(folder / "sentence_bert_config.json");
    } else if (type.starts_with("sentence_transformers.") && type.ends_with(".Dense")) {
      if (!previous.ends_with(".Pooling") && !previous.ends_with(".Dense")) {
        fail(ErrorKind::unsupported,
             "{}: a Dense module is supported only straight after Pooling or another Dense",
             path.string());
      }
      import_dense_module(model, module_folder(module), dense_modules++);
    } else if (type.ends_with(".Transformer") && !module["path"].text().empty()) {
      fail(ErrorKind::unsupported,
           "{}: the Transformer module is in {:.200}; expected it beside this file", path.string(),
           module["path"].text());
    } else if (!type.ends_with(".Transformer") && !type.ends_with(".Normalize") &&
               !type.ends_with(".LogitScore")) {  // which reads a language model's own head
      fail(ErrorKind::unsupported,
           "{}: the module {:.200} is not supported; expected Transformer, Pooling, Dense or "
           "Normalize",
           path.string(), type);
    }
    previous = type;
  });
  import_encode_defaults(folder / "config_sentence_transformers.json", model.metadata());
}

SentenceSettings read_sentence_settings(const formats::Metadata& metadata) {
  std::map<std::string, std::string> named;
  for (const auto& [key, value] : metadata.entries()) {
    if (!key.starts_with(kNamedPromptKeys)) continue;
    named[key.substr(kNamedPromptKeys.size())] = metadata.get<std::string>(key);
  }
  return {.prompt = metadata.find<std::string>(kPromptKey).value_or(""),
          .pools_prompt = metadata.find<bool>(kPoolsPromptKey).value_or(true),
          .dimensions = metadata.find<std::int32_t>(kDimensionsKey).value_or(0),
          .named_prompts = std::move(named)};
}

}  // namespace lockstep::model
