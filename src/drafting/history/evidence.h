#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "drafting/guess.h"

namespace lockstep::drafting {

/// The kinds of context that rankings are kept for.
enum Context : std::uint8_t {
  any_token,
  same_shape,
  token_before_last,
  last_token,
  last_two,
  last_three,
  kContexts,
};

/// What a token's text is like.
enum Shape : std::uint8_t {
  short_word,
  long_word,
  capitalised,
  word_part,
  digits,
  whitespace,
  punctuation,
  kShapes,
};

/// What speaks for one token. Each is 0 where its source says nothing, and rarely above 1.
namespace clue {
enum : std::uint8_t {
  // From matches in the choice's own text, and then the same from earlier requests.
  match_length,
  match_votes,
  match_count,
  match_is_best,
  match_likeness,  // of the text before it, past the first difference
  kPerText,
  earlier_match = kPerText,

  match_in_output = 2 * kPerText,
  match_recency,
  match_near_cursor,
  at_cursor,
  waiting_at_cursor,                          // the copy would resume after an insertion
  past_cursor,                                // or after a replacement of the same length
  ranked_after,                               // one for each Context
  runner_up = ranked_after + int{kContexts},  // for the last token's own place
  after_runner_up,  // ranked after tokens that the model took for alternatives to the last
  after_rejected,   // ranked for this very place, but after a wrong draft token
  newest_leaning,
  lasting_leaning,
  uses_in_prompt,
  uses_in_output,
  noise,
  rarity,
  repeats_last,
  shape,  // one for each Shape
  kCount = shape + int{kShapes},
};
}  // namespace clue

/// What holds for all the tokens at one position.
namespace circumstance {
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
  last_shape = rankings_seen + int{kContexts},  // one for each Shape
  kCount = last_shape + int{kShapes},
};
}  // namespace circumstance

/// All that history knows about the next token.
class Evidence {
 public:
  struct Candidate {
    Token token = 0;
    std::array<float, clue::kCount> clues{};
  };

  std::array<float, circumstance::kCount> circumstances{};
  std::vector<Candidate> candidates;

  void clear();
  /// Adds the candidate if it is new. The reference lasts until the next call.
  Candidate& about(Token token);

  /// The likeliest candidate, of which there is at least one. A small network scores each from its
  /// clues and the circumstances, and a softmax with "none of them" gives the confidence.
  /// scripts/fit_drafter.py fits its weights.
  Guess weigh() const;

 private:
  std::vector<Token> tokens_;  // those of the candidates, for a quick search
};

}  // namespace lockstep::drafting
