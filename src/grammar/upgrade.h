// Rewrites the schemas of results in record format 1, which were read differently in two ways:
//
// - Some references were resolved wrongly. Above all, an `$anchor` beside an `$id` belonged to the
//   enclosing resource. Such a reference is replaced by a pointer to the target that it had.
// - `"unevaluatedProperties": true` was ignored, but now opens a tool's object. It is removed.
#pragma once

#include <string>
#include <string_view>

namespace lockstep::grammar {

/// Rewrites the schema of a result in record format 1 so that it means today what it meant then,
/// given SchemaOptions::standard(). Nearly every schema comes back as it is.
std::string upgrade_format_1_schema(std::string_view json);

/// The same for each schema in a GBNF grammar.
std::string upgrade_format_1_gbnf(std::string_view text);

}  // namespace lockstep::grammar
