// From a path to a blueprint: open_model_file() reads a model's header, and describe() checks it.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/gguf.h"
#include "lockstep/lora.h"
#include "lockstep/rope.h"
#include "lockstep/token.h"
#include "model/blueprint.h"
#include "model/lora/adapter.h"

namespace lockstep::model {

/// A model as a GGUF file holds it, wherever it came from: its keys, its tensors, and the files
/// that they are read from. Pass it to formats::write_gguf() to convert a model.
using ModelFile = formats::Gguf;

/// Opens a GGUF file (any shard) or a Hugging Face folder, and reads no large tensor.
///
/// A folder is imported: its configuration becomes GGUF keys, `general.sampling.*` included, and
/// its tensors take the names and layout that llama.cpp expects. So a folder gives the same bits
/// as the file converted from it. The `tokenizer.*` keys are the tokenizer's to add.
///
/// `quant` is one of quant_names(), in any letter case, and applies to a GGUF file too. Left empty
/// it is `none` for a GGUF file and Q8_0 for a folder.
///
/// `merged` are adapters, by their paths on this machine, to add to the weights before that.
ModelFile open_model_file(const std::filesystem::path& path, std::string_view quant = {},
                          std::span<const LoraAdapter> merged = {});

/// Checks every hyperparameter and shape, and reads no large tensor. A tensor or setting that
/// would change the result and is not implemented is an unsupported error that names it.
/// Unless `rope` names LongRoPE's factors, they are those for the trained context.
Blueprint describe(const ModelFile& file, const RopeOptions& rope = {},
                   std::span<const Adapter> adapters = {});

/// Whether it holds an MTP head without the model's layers. llama.cpp's converter can write such a
/// file, with the keys of the whole, the last block, and copies of the embedding and output head.
bool is_lone_draft_head(const ModelFile& file);

/// Gives a model such a head, in place of any that it has. describe() then checks its shapes.
void attach_draft_head(const ModelFile& head, ModelFile& model);

/// The key, under the architecture's name, of a model's own pooling.
constexpr std::string_view kPoolingKey = "pooling_type";
/// The key of the template that joins a query and a document.
constexpr std::string_view kRerankTemplateKey = "tokenizer.chat_template.rerank";

/// What a family may need to know beyond the file to recognise one of its rerankers.
struct RerankerContext {
  std::filesystem::path path;  // of the folder or the GGUF file
  bool has_template = false;   // the tokenizer has one named `rerank`
  std::function<std::optional<Token>(std::string_view)> find_token;
};

/// Some rerankers are published as plain language models. This gives such a model what a GGUF
/// reranker has: a scoring head, rank pooling and a template. Any other model is left as it is.
void complete_reranker(ModelFile& file, Blueprint& blueprint, const RerankerContext& context);

/// "none", "F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M", "Q4_0".
std::vector<std::string_view> quant_names();

/// The mix of types that the weights have, as llama.cpp names it: "Q4_K_M", say.
std::string quant_name(const ModelFile& file);

}  // namespace lockstep::model
