// Renders a template by walking its syntax tree.
#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "jinja/objects.h"
#include "jinja/syntax.h"

namespace lockstep::jinja {

/// One rendering. It needs a Budget that outlives it.
class Interpreter {
 public:
  Interpreter(const Program& program, const RenderOptions& options);

  MarkedText run(const Json& context);

  /// Where the template is, or was when it failed. 0 before it starts.
  int line() const { return line_; }

 private:
  /// The variables of a loop, macro or block. A null scope is the top level.
  struct Scope;
  using ScopePtr = std::shared_ptr<Scope>;
  struct Scope {
    ScopePtr parent;
    std::vector<std::pair<Symbol, Value>> variables;
    MemoryCharge charge;
  };

  enum class Flow { next, break_loop, continue_loop };

  static ScopePtr inner_scope(ScopePtr parent);
  Value* find_variable(Symbol symbol, Scope* scope);
  void define(Symbol symbol, Value value, Scope* scope);
  void assign(const Expression& target, Value value, const ScopePtr& scope);

  Flow execute(const Block& block, const ScopePtr& scope, String& out);
  Flow execute(const Statement& statement, const ScopePtr& scope, String& out);
  Flow execute_branch(const Statement& branch, const ScopePtr& scope, String& out);
  Flow execute_loop(const Statement& loop, const Value& sequence, int level, const ScopePtr& scope,
                    String& out);
  Flow execute_capture(const Statement& block, const ScopePtr& scope, String& out);
  Flow execute_scope(const Statement& block, const ScopePtr& scope, String& out);
  void execute_call_block(const Statement& block, const ScopePtr& scope, String& out);

  Value make_macro(const Statement& macro, const ScopePtr& scope);
  void bind_parameters(const Statement& macro, Arguments& arguments, const ScopePtr& scope);

  Value evaluate(const Expression& expression, const ScopePtr& scope);
  Value evaluate_node(const Expression& expression, const ScopePtr& scope);
  Value evaluate_variable(const Expression& variable, const ScopePtr& scope);
  Value evaluate_collection(const Expression& collection, const ScopePtr& scope);
  Value evaluate_access(const Expression& access, const ScopePtr& scope);
  Value evaluate_unary(const Expression& unary, const ScopePtr& scope);
  Value evaluate_logical(const Expression& chain, const ScopePtr& scope);
  Value evaluate_chain(const Expression& chain, const ScopePtr& scope);
  Value evaluate_conditional(const Expression& conditional, const ScopePtr& scope);
  Value evaluate_builtin(const Expression& call, const ScopePtr& scope);
  Value evaluate_call(const Expression& call, const ScopePtr& scope, const Value* caller = nullptr);
  Arguments evaluate_arguments(const Expression& call, const ScopePtr& scope);

  const Program& program_;
  const RenderOptions& options_;
  Globals globals_;
  std::vector<Value> top_level_;  // By symbol.
  String captured_;               // What a `captured` expression stands for.
  int line_ = 0;
};

}  // namespace lockstep::jinja
