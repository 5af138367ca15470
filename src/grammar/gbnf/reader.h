// Reads GBNF. Lockstep adds these terms, each a percent sign, a keyword and one JSON value:
//
//   %json SCHEMA    %regex "PATTERN"    %text ["EXCLUDED", ...]
//   %grammar {"text": GBNF or Lark, "root": NAME}    %schema {"schema": SCHEMA, fields of a
//   Notation}
#pragma once

#include <string_view>

#include "grammar/compiler.h"
#include "grammar/rules.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::grammar {

/// Where GBNF is read into. Its texts nest, since an extension term can hold more GBNF.
struct GbnfTarget {
  Rules& rules;
  const tokenizer::Tokenizer& tokenizer;
  SchemaOptions schema_options;  ///< For the %json and %schema terms.
  int depth = 0;                 ///< Of the groups and extension terms around the text.
};

/// Adds the rules of a whole grammar in GBNF or Lark, and returns the one named `root`.
NodeId read_grammar(std::string_view text, std::string_view root, const GbnfTarget& target);

/// Reads what could stand on the right of `::=`, with no rules to refer to.
NodeId read_gbnf_term(std::string_view text, const GbnfTarget& target);

/// The length of the JSON value that starts `text`, going by its brackets and quotes. Zero if it is
/// not an object, array or string, or is not closed.
std::size_t json_value_length(std::string_view text);

NodeId read_extension(std::string_view keyword, std::string_view json, const GbnfTarget& target);

}  // namespace lockstep::grammar
