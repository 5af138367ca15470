#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/result.h"
#include "lockstep/token.h"

namespace lockstep {

/// The first thing in a record that the model does not bear out.
struct Mismatch {
  enum class Kind {
    token,   ///< The model generates another.
    text,    ///< The tokens are right, and the text beside them is not theirs.
    prompt,  ///< The prompt's text is not that of the prompt's tokens.
  };

  Kind kind = Kind::token;
  int choice = 0;
  std::size_t index = 0;           ///< Of the token in the output, or of the byte in the text.
  std::optional<Token> recorded;   ///< Nothing if the record ends there.
  std::optional<Token> generated;  ///< Nothing if the model's answer ends there.
};

struct Verdict {
  std::optional<Mismatch> mismatch;
  std::size_t tokens = 0;  ///< That were found to match, over all the choices.
  /// Each setting of the record that differs from the engine's, in words. It may be the cause.
  std::vector<std::string> other_settings;
  Timings timings;  ///< Of the first choice.
  /// Whether this engine's runner is exact. If not, a match still counts, but rounding alone can
  /// make a true record's token differ.
  bool exact = true;

  bool matches() const { return !mismatch; }
};

}  // namespace lockstep
