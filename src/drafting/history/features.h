// The history drafter's candidates for the next token, their features, and the small fitted network
// that picks one. docs/speculation.md compares it with simpler rules.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "drafting/track_record.h"

namespace lockstep::drafting {

/// The kinds of context that rankings are kept for.
enum Context : std::uint8_t {
  any_token,
  same_class,
  token_before_last,
  last_token,
  last_two,
  last_three,
  kContexts,
};

/// A rough class of a token's text.
enum TokenClass : std::uint8_t {
  short_word,
  long_word,
  capitalised,
  word_part,
  digits,
  whitespace,
  punctuation,
  kTokenClasses,
};

/// The features of one candidate. Each is 0 where its source says nothing, and rarely above 1.
namespace token_feature {
enum : std::uint8_t {
  // From matches in the choice's own text, and then the same from earlier requests.
  match_length,
  match_votes,
  match_count,
  match_is_best,
  match_similarity,  // of the preceding text, even past the first difference
  kPerText,
  earlier_match = kPerText,

  match_in_output = 2 * kPerText,
  match_recency,
  match_near_cursor,
  at_cursor,
  waiting_at_cursor,                          // the copy would resume after an insertion
  past_cursor,                                // or after a replacement of the same length
  ranked_after,                               // one for each Context
  runner_up = ranked_after + int{kContexts},  // ranked highly at the previous position
  after_runner_up,  // ranked after tokens that the model took for alternatives to the last
  after_rejected,   // ranked for this very place, but after a wrong draft token
  newest_closeness,
  average_closeness,
  uses_in_prompt,
  uses_in_output,
  noise,
  rarity,
  repeats_last,
  token_class,  // one for each TokenClass
  kCount = token_class + int{kTokenClasses},
};
}  // namespace token_feature

/// The features that all candidates at one position share.
namespace context_feature {
enum : std::uint8_t {
  always,
  longest_match,
  match_count,
  kPerText = 2,
  longest_earlier_match = longest_match + kPerText,
  earlier_match_count,
  cursor_run,
  cursor_misses,
  first_of_draft,
  last_share,  // the probability that the last token had
  temperature,
  rankings_seen,                                // one for each Context
  last_class = rankings_seen + int{kContexts},  // one for each TokenClass
  kCount = last_class + int{kTokenClasses},
};
}  // namespace context_feature

/// The candidates for one position.
class Features {
 public:
  struct Candidate {
    Token token = 0;
    std::array<float, token_feature::kCount> values{};
  };

  std::array<float, context_feature::kCount> context{};
  std::vector<Candidate> candidates;

  void clear();
  /// Adds the candidate if it is new. The reference lasts until the next call.
  Candidate& candidate_for(Token token);

  /// The likeliest candidate, of which there must be at least one. A network with one hidden layer
  /// scores each from its features and the context's. A softmax that includes "none of them" gives
  /// the confidence. scripts/fit_drafter.py fits the weights.
  DraftToken best() const;

 private:
  std::vector<Token> tokens_;  // those of the candidates, for a quick search
};

}  // namespace lockstep::drafting
