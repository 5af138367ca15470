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
    field,   ///< Another field of the result is not what the replay gives.
  };

  Kind kind = Kind::token;
  int choice = 0;
  std::size_t index = 0;           ///< Of the token in the output, or of the byte in the text.
  std::optional<Token> recorded;   ///< Nothing if the record ends there.
  std::optional<Token> generated;  ///< Nothing if the model's answer ends there.

  // For Kind::field.
  std::string field;            ///< A JSON pointer into the choice, such as "/message/content".
  std::string recorded_value;   ///< As JSON, or empty if the field is absent.
  std::string generated_value;  ///< Likewise.
};

struct Verdict {
  std::optional<Mismatch> mismatch;
  std::size_t tokens = 0;  ///< That were found to match, over all the choices.
  /// Each setting of the record that differs from the engine's, in words. It may be the cause.
  std::vector<std::string> other_settings;
  /// The fields of the result that could not be derived again, as JSON pointers. The measurements
  /// of speed and the warnings are never checked, and are not listed.
  std::vector<std::string> unchecked;
  Timings timings;  ///< Of the first choice.
  /// Whether this engine's runner is exact. If not, a match still counts, but rounding alone can
  /// make a true record's token differ.
  bool exact = true;

  bool matches() const { return !mismatch; }
};

}  // namespace lockstep
