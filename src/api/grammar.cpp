#include "lockstep/grammar.h"

#include "grammar/compiler.h"

namespace lockstep {

std::string json_schema_to_gbnf(std::string_view schema, int max_whitespace) {
  return grammar::schema_to_gbnf(schema, {.max_whitespace = max_whitespace});
}

}  // namespace lockstep
