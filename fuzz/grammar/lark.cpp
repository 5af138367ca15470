// Reads each input as a Lark grammar: alone, and for the string that a custom tool takes.

#include <nlohmann/json.hpp>

#include "grammar/compose.h"
#include "walk.h"

namespace lockstep::grammar {

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string source(reinterpret_cast<const char*>(data), size);
  try {
    random_walk(*fuzz_compiler().gbnf("%llguidance {}\n" + source), source);
    const Notation notation{.strings = TextInput{TextInput::Syntax::lark, source}};
    const std::string call = "root ::= " + schema_term(Json{{"type", "string"}}, notation);
    const std::optional<std::string> text = random_walk(*fuzz_compiler().gbnf(call), source);
    if (text && !Json::accept(*text)) std::abort();
  } catch (const Error&) {
  }
  return 0;
}

}  // namespace lockstep::grammar
