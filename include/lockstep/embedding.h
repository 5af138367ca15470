#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lockstep/info.h"
#include "lockstep/pooling.h"
#include "lockstep/progress.h"
#include "lockstep/rope.h"
#include "lockstep/tokenizer.h"

namespace lockstep {

inline constexpr std::string_view kDefaultEmbeddingModel = "sentence-transformers/all-MiniLM-L6-v2";
inline constexpr std::string_view kDefaultRerankModel = "cross-encoder/ms-marco-MiniLM-L6-v2";

struct EmbedderOptions {
  // These decide the results, together with the request.

  /// A GGUF file, a Hugging Face folder, or `owner/name[:quant]`: an encoder, or any model that
  /// an Engine runs.
  std::string model{kDefaultEmbeddingModel};
  std::string quant;   ///< As EngineOptions::quant.
  std::string runner;  ///< As EngineOptions::runner.
  Offload offload;
  /// Unset is the model's own. `rank` refuses, at load, a model that has no scoring head.
  std::optional<Pooling> pooling;

  // These change only the limits, the speed and the memory.

  int context_length = 0;  ///< The most tokens in one input, up to the model's limit. 0 is that.
  int threads = 0;         ///< 0 is every core that the process may use.
  std::string isa;         ///< As EngineOptions::isa.
  int batch_size = 512;    ///< Tokens in one pass. A longer input is still read whole.

  ProgressHandler on_progress;       ///< For the download and the load.
  std::shared_ptr<Runtime> runtime;  ///< As EngineOptions::runtime.

  RopeOptions rope;  ///< These decide the results too.
};

/// A text, which gets the prompt before it and the model's special tokens around it. Or tokens,
/// which get nothing, and must have those special tokens already.
using EmbedInput = std::variant<std::string, std::vector<Token>>;

struct EmbedOptions {
  std::optional<Pooling> pooling;  ///< Unset is Embedder::pooling().
  /// What each vector is divided by, as llama.cpp's `embd_normalize`: -1 nothing, 0 its largest
  /// magnitude over 32760, and p >= 1 its p-norm. Unset is 2, or -1 under `none` and `rank`.
  std::optional<int> normalize;
  /// Keeps this many leading values, before dividing. 0 is the model's default, which is usually
  /// all.
  int dimensions = 0;
  bool truncate = false;  ///< Cut an input that is too long, instead of refusing the call.
  /// Called on the calling thread between passes, in tokens. Returning false cancels the call.
  ProgressHandler on_progress;
  /// Goes before each text, in place of the model's default prompt. It may be empty.
  std::optional<std::string> prompt;
  /// Chooses one of the model's own prompts instead, such as "query". Give at most one of the two.
  std::optional<std::string> prompt_name;
};

struct Embedding {
  std::vector<float> values;  ///< [rows()][width]: one row, or under `none` one for each token.
  std::size_t width = 0;
  int tokens = 0;                     ///< That the model read, special ones included.
  bool truncated = false;             ///< Only with EmbedOptions::truncate.
  std::vector<std::string> warnings;  ///< Such as characters that the tokenizer left out.

  std::size_t rows() const { return width == 0 ? 0 : values.size() / width; }
  std::span<const float> row(std::size_t index) const {
    return std::span(values).subspan(index * width, width);
  }
};

struct RerankOptions {
  /// For a yes/no reranker such as Qwen3's, the task in place of its default one.
  std::optional<std::string> instruction;
  bool truncate = false;        ///< Cut a document that is too long, instead of refusing the call.
  ProgressHandler on_progress;  ///< As in EmbedOptions.
};

struct RankedDocument {
  std::size_t index = 0;  ///< Its place among the documents given.
  float score = 0;        ///< A classifier's logit, or a yes/no reranker's probability of yes.
  int tokens = 0;         ///< Of the pair, as the model read it.
  bool truncated = false;
  std::vector<std::string> warnings;  ///< About the query or this document.
  float probability = 0;  ///< The score from 0 to 1: a logit's sigmoid, or the probability itself.
};

/// A model loaded for embeddings or for reranking. It shares threads and memory with other models
/// as Runtime describes. Any threads may share one: their inputs run in the same passes, taking
/// turns, and a result's bits depend on its own input alone. Every failure is an Error, after which
/// it goes on working.
///
/// A call checks all of its inputs before it computes any. An input longer than context_length()
/// is a `limit_exceeded` error that gives its index and both sizes. Text that spells a control
/// token stays text.
class Embedder {
 public:
  /// Downloads the model if need be, and loads the weights.
  explicit Embedder(const EmbedderOptions& options = {});
  ~Embedder();
  Embedder(Embedder&&) noexcept;
  Embedder& operator=(Embedder&&) noexcept;

  /// One result for each input, in their order.
  std::vector<Embedding> embed(std::span<const EmbedInput> inputs,
                               const EmbedOptions& options = {}) const;
  Embedding embed(std::string_view text, const EmbedOptions& options = {}) const;

  /// How many tokens the model would read of an input. It throws as embed() would for that input,
  /// with `name` in the message, and computes nothing.
  int count_tokens(const EmbedInput& input, const EmbedOptions& options = {},
                   std::string_view name = "the input") const;

  /// Every document, by descending score; of equal scores the earlier is first. It is an
  /// `unsupported` error unless pooling() is `rank`.
  std::vector<RankedDocument> rerank(std::string_view query, std::span<const std::string> documents,
                                     const RerankOptions& options = {}) const;

  /// The one in the options, or else the model's own: `rank` for a reranker. A model that states
  /// none has `mean` if it is an encoder and `last` otherwise.
  Pooling pooling() const;
  int context_length() const;
  const Tokenizer& tokenizer() const;
  /// `width` is the length of a pooled embedding. Under `none`, rows skip any Dense modules.
  const ModelFacts& facts() const;
  /// A hash of the weights and of the model's settings, its default prompt among them.
  std::uint64_t digest() const;
  /// As Engine::check_model().
  void check_model() const;
  /// As Engine::release_memory(). It waits for the current pass.
  std::uint64_t release_memory();

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lockstep
