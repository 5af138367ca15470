#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/params.h"
#include "lockstep/result.h"
#include "text/stop_matcher.h"
#include "text/utf8_gate.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::engine {

/// What a request's tokens look like in its text.
class TokenRenderer {
 public:
  TokenRenderer(const tokenizer::Tokenizer& tokenizer, const Params& params);

  /// Empty for an end token, and for a control token that the request has not asked to see.
  std::string_view piece(Token token) const;
  bool is_marker(Token token) const;

 private:
  bool preserved(Token token) const;

  const tokenizer::Tokenizer& tokenizer_;
  bool show_control_;
  std::vector<Token> preserved_;  // ascending
};

/// Turns one choice's tokens into the text that may be shown: whole characters, whole markers, and
/// nothing that could still become a stop string.
class Transcript {
 public:
  enum class Stops { apply, ignore };

  /// What buffers for one token's text start with, so that they seldom grow.
  static constexpr std::size_t kUsualPieceBytes = 256;

  explicit Transcript(text::StopMatcher stops);

  /// Appends the text and markers that `token` lets out. Returns the index of a stop string that it
  /// completes, which ends the text.
  std::optional<std::size_t> push(Token token, const TokenRenderer& renderer, Stops stops,
                                  Output& out);
  /// Appends all that is held, likewise.
  std::optional<std::size_t> finish(Output& out);

 private:
  enum class Ending { no, yes };

  std::optional<std::size_t> match_gated(Stops stops);
  void hand_over(Ending ending, Output& out);

  text::Utf8Gate gate_;
  text::StopMatcher stops_;
  std::string gated_;            // between the gate and the matcher
  std::string matched_;          // past the matcher, but part of a marker that is not
  std::vector<Marker> markers_;  // not handed over; offsets count from the start of `matched_`
};

}  // namespace lockstep::engine
