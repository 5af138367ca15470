// Compiles a regular expression in the dialect of Rust's regex crate, which Lark's literals and
// OpenAI's custom tools use. Unlike ECMAScript's (lexer/pattern.h), its \d, \s and \w cover all of
// Unicode, its classes nest and combine, flags may change anywhere, and it has no lookaround.
#pragma once

#include <string_view>

#include "grammar/lark/cursor.h"
#include "grammar/lexer/speller.h"

namespace lockstep::grammar {

/// The spellings of the texts that the pattern matches as a whole. `flags` are those that it starts
/// with, such as "is".
Expr compile_rust_regex(Cursor pattern, std::string_view flags, Speller& speller);

/// The characters that \s and \w match.
const CharSet& unicode_spaces();
const CharSet& unicode_word_chars();

}  // namespace lockstep::grammar
