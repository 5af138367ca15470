#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/loop/job.h"
#include "sampling/ban_queue.h"
#include "sampling/sampler.h"

namespace lockstep::engine {

/// One choice's way from rows of logits to its stream: sampling, banned strings, text and limits.
/// It takes one row at a time and cannot tell how the row was computed, which is why drafts,
/// batches and caches leave it unchanged.
class Answer {
 public:
  struct Step {
    Token token = 0;
    int discarded = 0;  // for a banned string: this token and `discarded - 1` before it
  };

  Answer(const Job& job, int index, sampling::Sampler sampler);

  /// Starts the clock, the first time.
  void start();
  void count_prompt(int cached, int total);
  PromptProgress progress(int processed) const;
  /// The logits for the first token are there. A request for no tokens ends here.
  void end_prompt();

  /// `guess` is the draft's token for this row. It is only reported, and never sways the choice.
  Step extend(std::span<const float> logits, std::span<const float> negative_logits,
              std::optional<Token> guess, sampling::Workspace& workspace);
  /// Lets out all that is held. A stop string in it takes the place of `reason`.
  void stop(StopReason reason);
  /// Stops without letting anything out, for a request that has failed.
  void abort() { stop_reason_ = StopReason::cancelled; }

  bool stopped() const { return stop_reason_.has_value(); }
  const sampling::Sampler& sampler() const { return sampler_; }
  const Timings& timings() const { return timings_; }
  int length() const { return length_; }
  /// How many of the newest tokens a banned string may yet discard.
  int held() const { return static_cast<int>(held_.size()); }
  /// How many more tokens `n_predict` allows.
  int remaining() const;
  /// The rest of the request's known tokens, if the answer has kept to them.
  std::span<const Token> expected() const;

  /// All of the completion but its output and what the caller knows.
  Completion ending() const;

 private:
  struct Held {
    Token token;
    Transcript::Stops stops;
    TokenProbabilities probabilities;
    bool drafted;
  };

  void follow_reader();
  TokenProbabilities probabilities(Token token, std::span<const float> logits,
                                   sampling::Workspace& workspace) const;
  void count_sample(Token token);
  void discard(int count);
  void release(std::size_t count);
  void stop_at_string(std::size_t index);

  const Job& job_;
  int index_;
  sampling::Sampler sampler_;
  sampling::BanQueue bans_;
  std::vector<Held> held_;
  Transcript transcript_;
  Output unsent_;

  int length_ = 0;
  int known_matched_ = 0;
  unsigned reasoning_ends_ = 0;
  bool closing_reasoning_ = false;
  std::optional<StopReason> stop_reason_;
  std::string stopping_word_;

  Timings timings_;
  std::optional<Clock::time_point> started_;
  std::optional<Clock::time_point> first_sampled_;
};

/// The log-softmax of `logits` at `token` and at the `top_count` most likely tokens.
TokenProbabilities raw_probabilities(std::span<const float> logits, Token token, int top_count,
                                     sampling::Workspace& workspace);

}  // namespace lockstep::engine
