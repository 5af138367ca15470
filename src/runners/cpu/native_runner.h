// The native runner, which executes a blueprint on the CPU with exact arithmetic.
//
// runner.cpp keeps the sequences and checks each step. network.h is the forward pass, blocks/ has
// one file for each kind of block, and state/ holds the KV pages and the recurrent state.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "model/blueprint.h"
#include "model/passage_reader.h"
#include "model/runner.h"
#include "os/thread_pool.h"

namespace lockstep::kernels {
struct Kernels;
}

namespace lockstep::cpu {

struct NativeOptions {
  int context_length = 0;  // 0 is the model's own
  int max_step_tokens = 512;
  int max_step_outputs = 64;
  formats::TensorType key_type = formats::TensorType::f16;  // F16, Q8_0 or Q4_0
  formats::TensorType value_type = formats::TensorType::f16;
  std::string isa;  // see kernels::find_kernels(); empty is the best that this processor has
  const kernels::Kernels* kernels = nullptr;  // in place of `isa`
  /// Told the share of the weights loaded so far, on the calling thread. It may throw to cancel.
  std::function<void(double)> on_progress;
  /// If it is set, a mixture's experts stay in the file, and this much memory holds some of them.
  /// There is always room for one. Those of an MTP head stay in memory.
  std::optional<std::size_t> expert_cache_bytes;
  bool reads_experts_uncached = false;  // see UncachedReads
  /// Told, on any thread, how many bytes release_memory() has taken from that cache and it has yet
  /// to take again. It must not throw, or call the runner.
  std::function<void(std::size_t)> on_experts_released;
};

/// Reads and repacks the weights of a decoder. Models may share a pool, and take turns by the step.
std::unique_ptr<model::Runner> make_native_runner(const model::Blueprint& blueprint,
                                                  const NativeOptions& options,
                                                  std::shared_ptr<ThreadPool> pool);

/// The same for embeddings, with an encoder or a decoder. Give a decoder no head, or each hidden
/// state costs a row of logits.
std::unique_ptr<model::PassageReader> make_native_reader(const model::Blueprint& blueprint,
                                                         const NativeOptions& options,
                                                         std::shared_ptr<ThreadPool> pool);

/// Reads a reranker's scoring head.
model::PooledLayers make_scorer(const model::ScoringHead& head, std::string_view isa);
/// Reads an embedder's Dense modules.
model::PooledLayers make_dense_modules(std::span<const model::Dense> modules, std::string_view isa);

/// The experts that stay in the file, in bytes.
struct ExpertSizes {
  std::size_t all = 0;
  std::size_t largest = 0;
  std::size_t per_token = 0;  // of those that one token uses
};

/// What a native runner would hold, in bytes, worked out without reading any weights.
struct NativeFootprint {
  std::size_t weights = 0;
  std::size_t scratch = 0;     // for the largest step
  std::size_t kv = 0;          // of one sequence of the context length
  std::size_t recurrent = 0;   // of one sequence
  std::size_t checkpoint = 0;  // what an earlier fork holds alone: recurrent state and windows
  ExpertSizes experts;         // neither they nor their cache are among the weights
};

NativeFootprint native_footprint(const model::Blueprint& blueprint, const NativeOptions& options);

}  // namespace lockstep::cpu
