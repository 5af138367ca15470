// The interface between a kind of runner and the library, and what its implementations share.
//
// A Backend is one model, opened for one kind of runner. Nothing above it knows which kind that is.
// It is used once and then dropped, in one of two ways:
//
//   to generate:  open_draft() and open_adapters() if the options have any, info(), load()
//   to embed:     embedding_facts(), load_readers()
//
// Only the loads read weights, so a mistake shows early and inspect_model() stops after info(). To
// add a kind of runner, implement this and add a row to the table in runners/backend/loader.cpp.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/error.h"
#include "lockstep/info.h"
#include "model/media.h"
#include "model/passage_reader.h"
#include "runners/common/resources.h"
#include "runners/common/source.h"

namespace lockstep::runners {

/// What every load gives.
struct LoadedModel {
  std::shared_ptr<MemoryBudget::Reservation> memory;  // keep it as long as the model
  int threads = 0;
  std::shared_ptr<ThreadPool> pool;  // null if the runner has threads of its own
  std::uint64_t digest = 0;          // of the weights and the settings
  /// Throws if the model's files no longer hold what it reads from them. Any thread may call it.
  /// It is empty for a runner that has no more use for its files.
  std::function<void()> check_files;
};

struct Runners : LoadedModel {
  std::unique_ptr<model::Runner> target;
  std::unique_ptr<model::Runner> draft;               // of the draft model, if there is one
  int max_sequences = kMaxBatchSize;                  // that the target runs well in one step
  std::shared_ptr<const model::Projector> projector;  // for the target, if `mmproj` names one
  std::vector<LoadedAdapter> adapters;                // of the target
};

struct EmbeddingFacts {
  ModelFacts facts;
  bool is_encoder = false;
  std::optional<Pooling> pooling;         // if the model states one
  int dense_width = 0;                    // of an embedding after the Dense modules; 0 without any
  bool scores_mean = false;               // its scoring head reads the mean of the states
  bool scores_are_probabilities = false;  // otherwise they are logits
  std::size_t labels = 0;                 // that its scoring head scores
  std::string why_no_scores;              // such as "has no scoring head"; empty if it can score
  std::string pair_template;  // joins a query and a document; empty if special tokens do
};

struct Readers : LoadedModel {
  int context_length = 0;
  std::unique_ptr<model::PassageReader> states;
  model::PooledLayers scorer;         // for a reranker without `pooled`
  model::PooledLayers dense_modules;  // for an embedder that has any, likewise
  /// For a runner that applies the model's own pooling itself, and perhaps further layers after it.
  /// It gives each passage one row of `pooled_width`, as if that were the first token's state.
  std::unique_ptr<model::PassageReader> pooled;
  std::size_t pooled_width = 0;
};

class Backend {
 public:
  virtual ~Backend() = default;

  /// Valid until a load, which frees this second copy of the vocabulary.
  virtual const formats::Metadata& metadata() const = 0;
  virtual tokenizer::Tokenizer read_tokenizer() const = 0;

  /// Opens the options' `draft_model`, and returns its tokenizer unless it becomes part of the
  /// model.
  virtual std::optional<tokenizer::Tokenizer> open_draft() = 0;
  /// Opens the options' LoRA adapters. A runner that cannot apply them keeps this, which refuses.
  virtual void open_adapters();
  /// The first call fits the context to the memory that is available.
  virtual const ModelInfo& info() = 0;
  virtual Runners load() = 0;

  virtual EmbeddingFacts embedding_facts(const tokenizer::Tokenizer& tokenizer) = 0;
  /// `context_length` is the most tokens in one input. A runner that takes the memory for them at
  /// once may fit that number instead, if the options leave it unset.
  virtual Readers load_readers(int context_length) = 0;
};

/// Opening a backend throws this for a model or an option that the next in the table may support.
struct Declined : Error {
  explicit Declined(const std::string& reason) : Error(ErrorKind::unsupported, reason) {}
};

/// What the options say of one step and its cache.
struct StepOptions {
  explicit StepOptions(const EngineOptions& options);

  int max_tokens;
  int max_outputs;
  formats::TensorType key_type;
  formats::TensorType value_type;
};

/// A digest as results show it.
std::string digest_text(std::uint64_t hash);

bool asks_for_gpu(const Offload& offload);
/// Warns if `offload` asks for a GPU, which there is not for this reason.
void warn_of_no_gpu(const Offload& offload, std::string_view reason);

/// An estimate of the memory for the tokenizer, the sampler and the program.
std::uint64_t program_bytes(int vocabulary_size);

/// By bisection, the largest count from 1 to `most` for which something holds, or else 0.
int largest_true(int most, const std::function<bool(int)>& holds);

/// Keeps a context length that is set. Otherwise it takes the trained one if that leaves the margin
/// free, or else the largest multiple of 256 that does, but no less than `fit_min_context`.
MemoryPlan fit_context(int trained, const EngineOptions& options,
                       const std::function<MemoryPlan(int context_length)>& plan_for);

/// For MemoryPlan::largest_context_q4_0. `fit` must plan from `options`, which have Q4_0 as their
/// KV types during that call only.
int largest_four_bit_context(EngineOptions& options, const std::function<MemoryPlan()>& fit);

}  // namespace lockstep::runners
