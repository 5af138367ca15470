// Compiles Lark's `%regex {"substring_words": TEXT}` and its kin, which match any run of a text's
// words, characters or given chunks. They make a model quote from a document.
#pragma once

#include <string_view>

#include "grammar/lexer/speller.h"

namespace lockstep::grammar {

/// `json` is the object after %regex.
Expr compile_substrings(std::string_view json, Speller& speller);

}  // namespace lockstep::grammar
