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
