// The output side of one choice: it samples from rows of logits, and applies banned strings, stop
// strings and limits on the way to the stream.
#pragma once

#include <cstddef>
#include <exception>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/loop/job.h"
#include "engine/loop/line_limits.h"
#include "lockstep/params.h"
#include "lockstep/result.h"
#include "model/runner.h"
#include "sampling/ban_queue.h"
#include "sampling/sampler.h"
#include "text/stop_matcher.h"
#include "text/utf8_gate.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::engine {

/// Turns one choice's tokens into the text that may be shown: whole characters, whole markers, and
/// nothing that could still become a stop string.
class Transcript {
 public:
  enum class Stops { apply, ignore };

  /// The initial capacity of the buffers for one token's text.
  static constexpr std::size_t kUsualPieceBytes = 256;

  explicit Transcript(text::StopMatcher stops);

  /// Appends the text and markers that are safe to show after `token`. If that completes a stop
  /// string, the text ends and the string's index is returned.
  std::optional<std::size_t> push(Token token, const TokenRenderer& renderer, Stops stops,
                                  Output& out);
  /// Appends all the text that was held back. Returns the same as push().
  std::optional<std::size_t> finish(Output& out);

 private:
  enum class Ending { no, yes };

  std::optional<std::size_t> match_gated(Stops stops);
  void hand_over(Ending ending, Output& out);

  text::Utf8Gate gate_;
  text::StopMatcher stops_;
  std::string gated_;            // between the gate and the matcher
  std::string matched_;          // past the matcher, but waiting for the rest of a marker
  std::vector<Marker> markers_;  // not handed over; offsets count from the start of `matched_`
};

/// The rows of logits that one step gives a choice: one for its newest token, and then one for each
/// token of its draft. With guidance, as many rows of the negative prompt follow them.
struct Round {
  const model::StepOutput* output;
  std::size_t first_row;
  std::span<const Token> draft;
  bool guided;

  std::size_t size() const { return draft.size() + 1; }
  std::span<const float> logits(std::size_t i) const { return output->logits(first_row + i); }
  std::span<const float> hidden(std::size_t i) const { return output->hidden(first_row + i); }
  std::span<const float> negative_logits(std::size_t i) const {
    return guided ? logits(size() + i) : std::span<const float>();
  }
  std::optional<Token> draft_token(std::size_t i) const {
    return i < draft.size() ? std::optional(draft[i]) : std::nullopt;
  }
};

/// An answer takes one row of logits at a time and cannot tell how the row was computed. That is
/// why drafts, batches and caches leave the output unchanged.
class Answer {
 public:
  struct Sampled {
    Token token = 0;
    int discarded = 0;  // how many tokens a banned string took back, including this one
  };

  Answer(const Job& job, int index, sampling::Sampler sampler);

  /// Starts the clock, the first time.
  void start();
  void count_prompt(int cached, int total);
  PromptProgress progress(int processed) const;
  /// Called once the whole prompt has been evaluated. A request for no tokens ends here.
  void end_prompt();

  /// Samples the next token, from the round's row `i`. The draft is only reported, and never
  /// affects the sample.
  Sampled extend(const Round& round, std::size_t i, sampling::Workspace& workspace);

  // A sample is a function of the sampler and the logits, so other threads can compute a round's
  // samples ahead, on copies of the sampler that have accepted the draft. extend() then takes them
  // for as long as the real sampler is in that same state. All that a reader can see still happens
  // in extend(), and in order.

  /// Makes room for the samples. They last until forget_ahead().
  void expect_ahead(const Round& round) { ahead_.resize(round.size()); }
  /// Samples the rows from `begin` until `end` or until one departs from the draft. Several threads
  /// may call it at once, for different rows. An error is kept until extend() reaches its row.
  void sample_ahead(const Round& round, std::size_t begin, std::size_t end,
                    sampling::Workspace& workspace);
  void forget_ahead() { ahead_.clear(); }

  /// Sends all the output that was held back. If that has a stop string, it overrides `reason`.
  void stop(StopReason reason);
  /// Stops without sending anything more, for a request that has failed.
  void abort() { stop_reason_ = StopReason::cancelled; }

  bool stopped() const { return stop_reason_.has_value(); }
  const sampling::Sampler& sampler() const { return sampler_; }
  const Timings& timings() const { return timings_; }
  int length() const { return length_; }
  /// How many of the newest tokens a banned string may yet discard.
  int held() const { return static_cast<int>(held_.size()); }
  /// How many more tokens `n_predict` allows.
  int remaining() const;
  /// The remaining known tokens of the request. Empty once the answer has departed from them.
  std::span<const Token> expected() const;

  /// The stop reason and the timings. The channel already has the output.
  Completion ending() const;

 private:
  struct Held {
    Token token;
    Transcript::Stops stops;
    TokenProbabilities probabilities;
    bool drafted;
    std::vector<float> hidden_state;
  };

  struct Sample {
    sampling::Pick pick;
    TokenProbabilities probabilities;
  };

  /// It has neither if the row was not reached.
  struct Ahead {
    std::optional<Sample> sample;
    std::exception_ptr error;
  };

  Sample sample(const sampling::Sampler& sampler, const Round& round, std::size_t i,
                sampling::Workspace& workspace) const;
  Sample next_sample(const Round& round, std::size_t i, sampling::Workspace& workspace);
  void end_reasoning_if_asked();
  TokenProbabilities probabilities(Token token, std::span<const float> logits,
                                   sampling::Workspace& workspace) const;
  void count_sample(Token token);
  void discard(int count);
  void release(std::size_t count);
  bool stops_at_line(std::size_t checked_bytes);
  void stop_at_string(std::size_t index);

  const Job& job_;
  int index_;
  sampling::Sampler sampler_;
  sampling::BanQueue bans_;
  std::vector<Held> held_;
  std::vector<Ahead> ahead_;  // for each row of the round, or empty
  Transcript transcript_;
  LineLimits line_limits_;
  Output unsent_;

  int length_ = 0;
  int known_matched_ = 0;
  unsigned reasoning_ends_ = 0;
  bool closing_reasoning_ = false;
  std::optional<StopReason> stop_reason_;
  std::string stopping_word_;
  bool timed_out_ = false;

  Timings timings_;
  std::optional<Clock::time_point> started_;
  std::optional<Clock::time_point> first_sampled_;
};

/// The log-softmax of `logits` at `token` and at the `top_count` most likely tokens.
TokenProbabilities raw_probabilities(std::span<const float> logits, Token token, int top_count,
                                     sampling::Workspace& workspace);

/// Returns `state`. A runner that leaves it empty is an unsupported error.
std::span<const float> required_hidden_state(std::span<const float> state);

}  // namespace lockstep::engine
