// Compiles an ECMAScript regular expression to an expression over bytes.
#pragma once

#include <string_view>

#include "grammar/lexer/speller.h"

namespace lockstep::grammar {

enum class Anchoring : std::uint8_t {
  whole,     ///< The pattern matches all of the text.
  anywhere,  ///< It matches some part, as JSON Schema's `pattern` does.
};

/// The spellings of the texts that an ECMAScript pattern accepts.
Expr compile_pattern(std::string_view pattern, Anchoring anchoring, Speller& speller);

}  // namespace lockstep::grammar
