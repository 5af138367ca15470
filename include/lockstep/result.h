#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/token.h"

namespace lockstep {

/// Why a choice ended. When several apply, the first of these is given.
enum class StopReason {
  end_token,     ///< The model ended its answer.
  stop_string,   ///< See Completion::stopping_word.
  token_limit,   ///< `n_predict`, `n_indent` or `t_max_predict_ms` ended it.
  context_full,  ///< The prompt and the answer fill the context.
  cancelled,
};

struct TokenScore {
  Token token = 0;
  /// The log-softmax of the raw logits, with the lowest finite float for log 0. For a generated
  /// token under `post_sampling_probs`, its probability among the final candidates.
  float value = 0;

  bool operator==(const TokenScore&) const = default;
};

struct TokenProbabilities {
  TokenScore chosen;
  std::vector<TokenScore> top;  ///< The most likely first.

  bool operator==(const TokenProbabilities&) const = default;
};

/// A special token in the text, as opposed to ordinary tokens that spell the same characters.
struct Marker {
  Token token = 0;
  std::size_t offset = 0;  ///< In bytes, into the `text` beside it.
  std::size_t size = 0;

  bool operator==(const Marker&) const = default;
};

struct Timings {
  int cache_n = 0;          ///< Prompt tokens reused.
  int prompt_n = 0;         ///< Prompt tokens evaluated.
  int predicted_n = 0;      ///< Tokens sampled, with a final end token.
  double queue_ms = 0;      ///< From submission to the start of work.
  double prompt_ms = 0;     ///< From the start of work to the first sampled token.
  double predicted_ms = 0;  ///< From the first sampled token to the last.

  double prompt_per_token_ms() const { return ratio(prompt_ms, prompt_n); }
  double prompt_per_second() const { return ratio(1000.0 * prompt_n, prompt_ms); }
  double predicted_per_token_ms() const { return ratio(predicted_ms, predicted_n); }
  double predicted_per_second() const { return ratio(1000.0 * predicted_n, predicted_ms); }

 private:
  static double ratio(double a, double b) { return b > 0 ? a / b : 0; }
};

/// Counts the drafters' tokens only, never the one that the model adds to each round.
struct DraftStatistics {
  int drafted = 0;
  int accepted = 0;
  int rounds = 0;                      ///< Steps that checked a draft.
  std::vector<int> accepted_at_depth;  ///< Entry `i` counts the rounds that accepted token `i`.
  double draft_ms = 0;                 ///< This choice's share of the time spent drafting.

  double acceptance() const { return drafted > 0 ? static_cast<double>(accepted) / drafted : 0; }
  double mean_yield() const { return rounds > 0 ? 1 + static_cast<double>(accepted) / rounds : 1; }
};

/// Generated output: all of one choice's, or the part that an event adds.
struct Output {
  std::string text;  ///< Valid UTF-8, without any stop string.
  /// With a final end token, and with the tokens of a stop string. In a stream, a token may
  /// arrive before its text, which waits while it could be the start of a stop string.
  std::vector<Token> tokens;
  std::vector<TokenProbabilities> probabilities;  ///< One for each token if `n_probs` is set.
  std::vector<Marker> markers;                    ///< In order; never split between events.
  /// For each token, whether a draft had it. Like the timings, this may differ between runs.
  std::vector<bool> drafted;
  /// One for each token if `return_hidden_states` is set: the state after the final norm that gave
  /// the logits from which the token was picked.
  std::vector<std::vector<float>> hidden_states;
};

/// One finished choice.
struct Completion : Output {
  StopReason stop_reason = StopReason::cancelled;
  std::string stopping_word;
  /// The prompt was trimmed or the context shifted, as the request allowed.
  bool truncated = false;
  Timings timings;
  DraftStatistics draft;
  /// `t_max_predict_ms` ended it, so another run may end at another line.
  bool timed_out = false;
};

/// A finished request. The same model, request, `seed` and `context_length` repeat it.
struct Result {
  std::vector<Completion> choices;
  std::vector<Token> prompt;  ///< As evaluated, after any trimming.
  /// On request, one for each prompt token but the first, which nothing predicts.
  std::vector<TokenProbabilities> prompt_probabilities;
  std::int64_t seed = 0;
  int context_length = 0;
  bool exact = false;  ///< Whether the runner keeps the promise of the same tokens.
  /// What the caller should know about the request, such as characters that have no token.
  std::vector<std::string> warnings;
};

struct PromptProgress {
  int total = 0;
  int cached = 0;
  int processed = 0;  ///< With the cached tokens.
  double elapsed_ms = 0;
};

/// One step in a request's life. A choice's outputs join to exactly its Completion's.
struct Event : Output {
  enum class Kind {
    progress,  ///< More of the prompt has been evaluated; see `progress`.
    output,    ///< The choice has new tokens or text.
    finished,  ///< The choice has ended, and Stream::completion() describes it.
  };

  Kind kind = Kind::output;
  int choice = 0;
  PromptProgress progress;
  Timings timings;  ///< So far.
};

}  // namespace lockstep
