// Picks the files of a repository that make up a model. The same rules serve the hub and the cache.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace lockstep::hub {

inline constexpr std::string_view kAdapterConfig = "adapter_config.json";

/// The small files that decide a safetensors model's results, or that make Lockstep refuse it.
inline constexpr std::string_view kSettingsFiles[] = {
    // For every model.
    "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
    "special_tokens_map.json", "chat_template.jinja", "chat_template.json",
    // For embedders.
    "modules.json", "sentence_bert_config.json", "config_sentence_transformers.json",
    "1_Pooling/config.json",
    // Refused.
    kAdapterConfig, "hadamard_packing.json"};

/// These decide only how images and sounds are read.
inline constexpr std::string_view kProcessorFiles[] = {"preprocessor_config.json",
                                                       "processor_config.json"};

/// Those of `files` that are kSettingsFiles, kProcessorFiles, further chat templates, other pooling
/// modules or the description of a quantisation.
std::vector<std::string> settings_files(const std::vector<std::string>& files);

/// The last word that names a quantisation, in upper case: Q4_K_M in "model.q4_k_m" or
/// "Q4_K_M/my_model". It may be empty.
std::string quant_in_name(std::string_view stem);
std::string without_quant(std::string_view name);

bool is_projector_file(std::string_view file);

struct GgufModel {
  std::string stem;   // the path without any shard numbers and the extension
  std::string quant;  // as its name gives it, in upper case; may be empty
  std::vector<std::string> files;
};

/// A drafter is published beside its model, in the same quantisations. Only its own name selects
/// it.
bool is_drafter(const GgufModel& model);

/// Those with all their shards, without vision projectors and importance matrices.
std::vector<GgufModel> gguf_models(const std::vector<std::string>& files);

/// Those that `quant` names by their file, their quantisation, or the end of their name as in
/// UD-Q4_K_XL. The closest kind wins.
std::vector<const GgufModel*> matching(const std::vector<GgufModel>& models,
                                       std::string_view quant);

/// The shortest `:quant` that picks `model` from `all`.
std::string selector(const GgufModel& model, const std::vector<GgufModel>& all);

/// The files of a safetensors model but for any shards, which its index names. The weights or the
/// index come last. Empty if config.json, tokenizer.json or the weights are missing.
std::vector<std::string> safetensors_files(const std::vector<std::string>& files);

struct Selection {
  std::vector<std::string> files;  // empty if nothing fits
  bool is_gguf = false;
  std::string problem;  // why nothing fits
};

/// `quant` may be empty. With `is_drafter_folder`, config.json is known to be a drafter's.
Selection select_model(const std::vector<std::string>& files, std::string_view quant,
                       bool is_drafter_folder = false);
/// For a repository that has drafters' GGUF files and no model. It states no problem.
Selection select_lone_drafter(const std::vector<std::string>& files, std::string_view quant);
Selection select_adapter(const std::vector<std::string>& files, std::string_view quant);
Selection select_projector(const std::vector<std::string>& files, std::string_view quant);

}  // namespace lockstep::hub
