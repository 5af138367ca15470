// The table of model families. Each family's file has two functions. import_X gives a Hugging Face
// folder GGUF's keys and tensor names, and describe_X turns a file that has them into a Blueprint.
#pragma once

#include <string_view>

#include "model/import/importer.h"
#include "model/import/reader.h"

namespace lockstep::model {

void import_bert(const Importer& model);
void import_distilbert(const Importer& model);
void import_roberta(const Importer& model);
Blueprint describe_bert(const Reader& model);

void import_gemma3(const Importer& model);
Blueprint describe_gemma3(const Reader& model);

void import_gpt2(const Importer& model);
Blueprint describe_gpt2(const Reader& model);

void import_lfm2(const Importer& model);
Blueprint describe_lfm2(const Reader& model);

void import_llama(const Importer& model);
void import_mistral(const Importer& model);
Blueprint describe_llama(const Reader& model);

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

struct Architecture {
  std::string_view model_type;  // in config.json
  std::string_view name;        // GGUF's general.architecture
  void (*import_folder)(const Importer& model);
  Blueprint (*describe)(const Reader& model);
  /// See complete_reranker() in model_file.h. Most families need none.
  void (*complete_reranker)(ModelFile&, Blueprint&, const RerankerContext&) = nullptr;
};

inline constexpr Architecture kArchitectures[] = {
    {"bert", "bert", import_bert, describe_bert},
    {"distilbert", "bert", import_distilbert, describe_bert},
    {"gemma3", "gemma3", import_gemma3, describe_gemma3},
    {"gemma3_text", "gemma3", import_gemma3, describe_gemma3},
    {"gpt2", "gpt2", import_gpt2, describe_gpt2},
    {"lfm2", "lfm2", import_lfm2, describe_lfm2},
    {"llama", "llama", import_llama, describe_llama},
    {"mistral", "llama", import_mistral, describe_llama},
    {"qwen2", "qwen2", import_qwen2, describe_qwen2},
    {"qwen3", "qwen3", import_qwen3, describe_qwen3, complete_qwen3_reranker},
    {"qwen3_moe", "qwen3moe", import_qwen3_moe, describe_qwen3},
    {"qwen3_5", "qwen35", import_qwen35, describe_qwen35},
    {"qwen3_5_text", "qwen35", import_qwen35, describe_qwen35},
    {"qwen3_5_moe", "qwen35moe", import_qwen35, describe_qwen35},
    {"qwen3_5_moe_text", "qwen35moe", import_qwen35, describe_qwen35},
    {"roberta", "bert", import_roberta, describe_bert},
};

}  // namespace lockstep::model
