#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "lockstep/progress.h"

namespace lockstep {

class Engine;

/// Random tokens through the model, with nothing sampled: a prompt, then steps.
struct BenchTest {
  int prompt_tokens = 0;  ///< For each sequence, with logits for the last.
  int steps = 0;
  int rows = 1;                ///< The tokens of each sequence in a step, with logits for all.
  int parallel = 1;            ///< Sequences.
  int depth = 0;               ///< Tokens that each sequence holds before the clock starts.
  bool shared_prompt = false;  ///< The prompt is read once, and the sequences fork from it.
  bool rewind = false;         ///< Each step is taken back, as a rejected draft is.

  /// The length that a sequence reaches.
  std::int64_t context_length() const {
    return std::int64_t{depth} + prompt_tokens + std::int64_t{rows} * (rewind ? 1 : steps);
  }
};

/// One part of a test. Each figure is over the repeats.
struct BenchTiming {
  std::int64_t tokens = 0;              ///< In one repeat, of all sequences.
  double seconds = 0;                   ///< The mean.
  double tokens_per_second = 0;         ///< The mean of each repeat's rate.
  double tokens_per_second_stddev = 0;  ///< The sample standard deviation of those.
};

struct BenchResult {
  BenchTest test;
  int repeats = 0;       ///< That finished; fewer than were asked for only after a stop.
  int prompt_steps = 0;  ///< The forward passes that the prompt took.
  BenchTiming prompt;
  BenchTiming generation;
  BenchTiming both;
};

struct BenchOptions {
  int repeats = 3;
  std::uint64_t seed = 0;
  /// Asked between steps. After a stop, the results are those of the repeats that finished.
  std::function<bool()> should_stop;
  std::function<void(const BenchResult&)> on_result;
};

struct PerplexityOptions {
  int chunk_tokens = 512;  ///< The second half of each chunk is scored.
  int max_chunks = 0;      ///< 0 is all of them.
  /// Another engine with the same vocabulary, whose distribution counts as the true one.
  const Engine* reference = nullptr;
  ProgressHandler on_progress;
};

/// A mean over tokens, with its standard error.
struct Estimate {
  double value = 0;
  double error = 0;
};

struct Perplexity {
  struct Comparison {
    Estimate reference_perplexity;
    Estimate kl_divergence;     ///< KL(reference || this), in nats for each token.
    double same_top_token = 0;  ///< The share of positions where both favour one token.
  };

  Estimate perplexity;
  int chunks = 0;
  std::size_t scored_tokens = 0;
  std::optional<Comparison> comparison;  ///< With a reference.
};

}  // namespace lockstep
