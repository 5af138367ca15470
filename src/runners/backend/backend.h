#pragma once

#include <functional>
#include <memory>

#include "lockstep/info.h"
#include "model/media.h"
#include "runners/backend/llama_source.h"
#include "runners/backend/source.h"

namespace lockstep::runners {

struct Runners {
  std::unique_ptr<model::Runner> target;
  std::unique_ptr<model::Runner> draft;               // of the draft model, if there is one
  int max_sequences = kMaxBatchSize;                  // that the target runs well in one step
  std::shared_ptr<const model::Projector> projector;  // for the target, if `mmproj` names one
  std::uint64_t digest = 0;                           // of the target's weights and settings
  /// Throws if the target's files no longer hold what it reads from them. Any thread may call it.
  /// It is empty for a runner that has no more use for its files.
  std::function<void()> check_files;
};

/// A model and its draft model, checked and planned for the runner that will execute them. This is
/// the last place that knows which runner that is.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual const ModelInfo& info() const = 0;
  /// Until load(), which frees this second copy of the vocabulary.
  virtual const formats::Metadata& metadata() const = 0;
  virtual tokenizer::Tokenizer read_tokenizer() const = 0;
  /// Reads the weights, once.
  virtual Runners load() = 0;
};

std::unique_ptr<Backend> make_backend(Source source, const EngineOptions& options);
std::unique_ptr<Backend> make_backend(LlamaSource source, const EngineOptions& options);

}  // namespace lockstep::runners
