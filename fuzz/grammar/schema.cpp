#include "walk.h"

namespace lockstep::grammar {
namespace {

bool accepts_text(Constraint& constraint, std::string_view text) {
  for (const Token token : fuzz_tokenizer().encode_continuation(text)) {
    if (!constraint.allows(token)) return false;
    constraint.accept(token);
  }
  return constraint.can_end();
}

}  // namespace

// What a schema gives must be JSON, and must be in the language of its GBNF.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const std::string_view source(reinterpret_cast<const char*>(data), size);
  const Compiler& compiler = fuzz_compiler();
  try {
    const auto text = random_walk(*compiler.json_schema(source, {1}), source);
    if (!text) return 0;
    if (!accepts_text(*compiler.json_schema("true", SchemaOptions::standard()), *text))
      std::abort();
    if (!accepts_text(*compiler.gbnf(schema_to_gbnf(source, {1})), *text)) std::abort();
  } catch (const Error&) {
  }
  return 0;
}

}  // namespace lockstep::grammar
