#pragma once

#include <string>
#include <string_view>

namespace lockstep {

/// A JSON Schema as plain GBNF, which llama.cpp reads too. Its start rule is `root`, and a gap
/// holds at most `max_whitespace` bytes. A request needs no such step: it takes the schema itself.
std::string json_schema_to_gbnf(std::string_view schema, int max_whitespace = 12);

}  // namespace lockstep
