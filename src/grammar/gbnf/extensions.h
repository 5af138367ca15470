#pragma once

// Terms that Lockstep adds to GBNF. Each is a percent sign, a keyword and one JSON value:
//   %json SCHEMA    %regex "PATTERN"    %text ["EXCLUDED", ...]
//   %grammar {"text": GBNF, "root": NAME}    %schema {"schema": SCHEMA, fields of a Notation}

#include <string_view>

#include "grammar/gbnf/reader.h"

namespace lockstep::grammar {

/// The length of the JSON value that starts `text`, going by its brackets and quotes. Zero if it is
/// not an object, array or string, or is not closed.
std::size_t json_value_length(std::string_view text);

NodeId read_extension(std::string_view keyword, std::string_view json, const GbnfTarget& target);

}  // namespace lockstep::grammar
