// The table of model families. Each family's file has two functions. import_X gives a Hugging Face
// folder GGUF's keys and tensor names, and describe_X turns a file that has them into a Blueprint.
#pragma once

#include <span>
#include <string_view>

#include "model/import/importer.h"
#include "model/import/reader.h"
#include "model/parts/parts.h"

namespace lockstep::model {

void import_bert(const Importer& model);
void import_distilbert(const Importer& model);
void import_roberta(const Importer& model);
Blueprint describe_bert(const Reader& model);

void import_gemma3(const Importer& model);
Blueprint describe_gemma3(const Reader& model);

void import_gpt2(const Importer& model);
Blueprint describe_gpt2(const Reader& model);

void import_granite(const Importer& model);
void import_granite_moe(const Importer& model);
void import_granite_hybrid(const Importer& model);
std::string_view granite_hybrid_name(const Config& config);
Blueprint describe_granite(const Reader& model);
inline constexpr std::string_view kGraniteSettings[] = {
    "attention_multiplier", "embedding_multiplier", "residual_multiplier", "logits_scaling"};

void import_lfm2(const Importer& model);
Blueprint describe_lfm2(const Reader& model);

void import_llama(const Importer& model);
void import_mistral(const Importer& model);
void import_mixtral(const Importer& model);
Blueprint describe_llama(const Reader& model);
/// For the families that build on Llama: imports all of it, with their own feed-forward network.
using FeedForwardImporter = void (*)(const Importer& layer, int width);
Dimensions import_llama_layers(const Importer& model, FeedForwardImporter import_network);
void import_llama_network(const Importer& layer, int width);

void import_phi3(const Importer& model);
Blueprint describe_phi3(const Reader& model);
inline constexpr std::string_view kPhi3Settings[] = {"auto_map"};

void import_qwen2(const Importer& model);
Blueprint describe_qwen2(const Reader& model);
/// Qwen3 sets its windows in the same way.
void import_qwen_windows(const Importer& model, int layers);

void import_qwen3(const Importer& model);
void import_qwen3_moe(const Importer& model);
Blueprint describe_qwen3(const Reader& model);
void complete_qwen3_reranker(ModelFile& file, Blueprint& blueprint, const RerankerContext& context);

void import_qwen35(const Importer& model);
Blueprint describe_qwen35(const Reader& model);

void import_smollm3(const Importer& model);
Blueprint describe_smollm3(const Reader& model);
inline constexpr std::string_view kSmolLm3Settings[] = {"no_rope_layers", "no_rope_layer_interval"};

struct Architecture {
  std::string_view model_type;  // in config.json
  std::string_view name;        // GGUF's general.architecture
  void (*import_folder)(const Importer& model);
  Blueprint (*describe)(const Reader& model);
  /// The keys of config.json that this family checks itself, and that others refuse.
  std::span<const std::string_view> own_settings = {};
  /// Replaces `name` for a folder, if that depends on its configuration.
  std::string_view (*name_for)(const Config& config) = nullptr;
  /// See complete_reranker() in model_file.h. Most families need none.
  void (*complete_reranker)(ModelFile&, Blueprint&, const RerankerContext&) = nullptr;
};

inline constexpr Architecture kArchitectures[] = {
    {"bert", "bert", import_bert, describe_bert},
    {"distilbert", "bert", import_distilbert, describe_bert},
    {"gemma3", "gemma3", import_gemma3, describe_gemma3},
    {"gemma3_text", "gemma3", import_gemma3, describe_gemma3},
    {"gpt2", "gpt2", import_gpt2, describe_gpt2},
    {"granite", "granite", import_granite, describe_granite, kGraniteSettings},
    {"granitemoe", "granitemoe", import_granite_moe, describe_granite, kGraniteSettings},
    {"granitemoehybrid", "granite", import_granite_hybrid, describe_granite, kGraniteSettings,
     granite_hybrid_name},
    {"granitemoeshared", "granitemoe", import_granite_moe, describe_granite, kGraniteSettings},
    {"lfm2", "lfm2", import_lfm2, describe_lfm2},
    {"llama", "llama", import_llama, describe_llama},
    {"mistral", "llama", import_mistral, describe_llama},
    {"mixtral", "llama", import_mixtral, describe_llama},
    {"phi3", "phi3", import_phi3, describe_phi3, kPhi3Settings},
    {"qwen2", "qwen2", import_qwen2, describe_qwen2},
    {"qwen3", "qwen3", import_qwen3, describe_qwen3, {}, nullptr, complete_qwen3_reranker},
    {"qwen3_moe", "qwen3moe", import_qwen3_moe, describe_qwen3},
    {"qwen3_5", "qwen35", import_qwen35, describe_qwen35},
    {"qwen3_5_text", "qwen35", import_qwen35, describe_qwen35},
    {"qwen3_5_moe", "qwen35moe", import_qwen35, describe_qwen35},
    {"qwen3_5_moe_text", "qwen35moe", import_qwen35, describe_qwen35},
    {"roberta", "bert", import_roberta, describe_bert},
    {"smollm3", "smollm3", import_smollm3, describe_smollm3, kSmolLm3Settings},
};

}  // namespace lockstep::model
