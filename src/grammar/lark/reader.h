// Reads a grammar in llguidance's dialect of Lark, which OpenAI's custom tools use too.
//
// syntax.h parses the text, and this file turns the tree into rules. Each terminal, string and
// regex of a rule becomes one lexeme, as in llguidance. They are never joined as GBNF's are,
// because they are matched greedily (parser/greedy.cpp), and so their bounds are part of the
// meaning.
#pragma once

#include <string_view>

#include "grammar/gbnf/reader.h"
#include "lockstep/chat.h"

namespace lockstep::grammar {

/// Adds the rules of a whole grammar, and returns the one named `root`. GBNF's default for that,
/// "root", stands for Lark's "start".
NodeId read_lark(std::string_view text, std::string_view root, const GbnfTarget& target);

/// Adds the rules for the content of a string that is spelled with `quoting`. Each lexeme is held
/// to `permitted`. A grammar for a string can have no special tokens and no %json.
NodeId read_text_input(const TextInput& input, Quoting quoting, Expr permitted, Rules& rules);

}  // namespace lockstep::grammar
