// Refuses every grammar, so that the layers above link until the compiler replaces this file.

#include "base/error.h"
#include "grammar/compiler.h"

namespace lockstep::grammar {
namespace {

[[noreturn]] void refuse() { fail(ErrorKind::unsupported, "grammars are not implemented yet"); }

}  // namespace

class Compiler::Impl {};

Compiler::Compiler(const text::Tokenizer&, const CompilerOptions&) {}
Compiler::~Compiler() = default;

std::unique_ptr<Constraint> Compiler::for_request(const Params& params) const {
  if (params.grammar->empty() && params.json_schema->empty() && params.regex->empty() &&
      params.choices->empty()) {
    return nullptr;
  }
  refuse();
}

std::unique_ptr<Constraint> Compiler::gbnf(std::string_view, std::string_view) const { refuse(); }
std::unique_ptr<Constraint> Compiler::json_schema(std::string_view, int) const { refuse(); }
std::unique_ptr<Constraint> Compiler::regex(std::string_view) const { refuse(); }
void Compiler::add_engine(std::string, ConstraintEngine) { refuse(); }
std::string schema_to_gbnf(std::string_view, int) { refuse(); }

}  // namespace lockstep::grammar
