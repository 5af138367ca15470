#pragma once

#include <memory>

#include "engine/embedding/passage_reader.h"
#include "lockstep/options.h"
#include "runners/backend/llama_source.h"

namespace lockstep::runners {

struct LlamaReaders {
  std::unique_ptr<engine::PassageReader> states;
  /// For an encoder with a pooling of its own, since libllama may apply further layers after that.
  /// It gives each passage one row, as if that were the first token's state.
  std::unique_ptr<engine::PassageReader> pooled;
  int context_length = 0;
  std::uint64_t digest = 0;  // of the bytes of the model's files
};

LlamaReaders load_llama_readers(const LlamaSource& source, const EngineOptions& options);

}  // namespace lockstep::runners
