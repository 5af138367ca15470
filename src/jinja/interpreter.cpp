#include "jinja/interpreter.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "jinja/operators.h"
#include "jinja/printing.h"

namespace lockstep::jinja {
namespace {

// Detaches a loop from its statement, however that ends.
class LoopGuard {
 public:
  explicit LoopGuard(Loop& loop) : loop_(loop) {}
  ~LoopGuard() { loop_.detach(); }

 private:
  Loop& loop_;
};

std::optional<Value> take_keyword(Arguments& arguments, std::string_view name) {
  Budget::spend(arguments.named.size());
  const auto found = std::find_if(arguments.named.begin(), arguments.named.end(),
                                  [&](const auto& named) { return named.first.view() == name; });
  if (found == arguments.named.end()) return std::nullopt;
  Value value = std::move(found->second);
  arguments.named.erase(found);
  return value;
}

}  // namespace

Interpreter::Interpreter(const Program& program, const RenderOptions& options)
    : program_(program),
      options_(options),
      globals_(options.time),
      top_level_(program.symbols.size()) {}

MarkedText Interpreter::run(const Json& context) {
  if (!context.is_object()) fault("the context is {}; expected an object", context.type_name());
  for (const auto& [name, symbol] : program_.symbols) {
    if (auto global = globals_.find(name)) top_level_[symbol] = *std::move(global);
  }
  for (const auto& [name, value] : context.get_ref<const Json::object_t&>()) {
    const auto symbol = program_.symbols.find(name);
    if (symbol == program_.symbols.end()) continue;
    top_level_[symbol->second] = from_json(value, options_, name);
  }
  String out;
  execute(program_.body, nullptr, out);
  return out.marked();
}

Interpreter::ScopePtr Interpreter::inner_scope(ScopePtr parent) {
  auto scope = std::make_shared<Scope>();
  scope->parent = std::move(parent);
  return scope;
}

Value* Interpreter::find_variable(Symbol symbol, Scope* scope) {
  if (scope == nullptr) return &top_level_[symbol];
  if (scope->variables.size() > 16) Budget::spend(scope->variables.size() / 16);
  for (auto& [name, value] : scope->variables) {
    if (name == symbol) return &value;
  }
  return nullptr;
}

void Interpreter::define(Symbol symbol, Value value, Scope* scope) {
  if (Value* slot = find_variable(symbol, scope)) {
    *slot = std::move(value);
    return;
  }
  const std::size_t capacity = scope->variables.capacity();
  scope->variables.emplace_back(symbol, std::move(value));
  scope->charge.add((scope->variables.capacity() - capacity) * sizeof(scope->variables[0]));
}

void Interpreter::assign(const Expression& target, Value value, const ScopePtr& scope) {
  if (target.kind == Expression::Kind::variable) {
    return define(target.symbol, std::move(value), scope.get());
  }
  if (target.kind == Expression::Kind::attribute) {
    const Value owner = evaluate(target.operands[0], scope);
    if (options_.assigns_into_dicts && owner.is<Dict>()) {
      Budget::spend(owner.dict().size());
      Dict changed;
      for (const auto& [key, old] : owner.dict().entries()) changed.set(key, old);
      changed.set(target.value, std::move(value));
      return assign(target.operands[0], std::move(changed), scope);
    }
    const ObjectPtr* object = owner.get<ObjectPtr>();
    auto* space = object != nullptr ? dynamic_cast<Namespace*>(object->get()) : nullptr;
    if (space == nullptr)
      fault("only a namespace can be assigned into, not a {}", owner.type_name());
    return space->set(target.value.string(), std::move(value));
  }
  const List items = iterate(value);
  if (items.size() != target.operands.size()) {
    fault("expected {} values to unpack, got {}", target.operands.size(), items.size());
  }
  Budget::spend(items.size());
  for (std::size_t i = 0; i < items.size(); ++i) assign(target.operands[i], items[i], scope);
}

Interpreter::Flow Interpreter::execute(const Block& block, const ScopePtr& scope, String& out) {
  const Nesting nesting;
  for (const Statement& statement : block) {
    Budget::spend();
    line_ = statement.line;
    if (const Flow flow = execute(statement, scope, out); flow != Flow::next) return flow;
  }
  return Flow::next;
}

Interpreter::Flow Interpreter::execute(const Statement& statement, const ScopePtr& scope,
                                       String& out) {
  const std::vector<Expression>& expressions = statement.expressions;
  switch (statement.kind) {
    case Statement::Kind::print:
      for (const Expression& printed : expressions) out.append(to_text(evaluate(printed, scope)));
      break;
    case Statement::Kind::assign:
      assign(expressions[0], evaluate(expressions[1], scope), scope);
      break;
    case Statement::Kind::macro: assign(expressions[0], make_macro(statement, scope), scope); break;
    case Statement::Kind::call_block: execute_call_block(statement, scope, out); break;
    case Statement::Kind::branch: return execute_branch(statement, scope, out);
    case Statement::Kind::loop:
      return execute_loop(statement, evaluate(expressions[1], scope), 0, scope, out);
    case Statement::Kind::capture:
    case Statement::Kind::filter: return execute_capture(statement, scope, out);
    case Statement::Kind::scope: return execute_scope(statement, scope, out);
    case Statement::Kind::break_loop: return Flow::break_loop;
    case Statement::Kind::continue_loop: return Flow::continue_loop;
  }
  return Flow::next;
}

Interpreter::Flow Interpreter::execute_branch(const Statement& branch, const ScopePtr& scope,
                                              String& out) {
  for (std::size_t i = 0; i < branch.blocks.size(); ++i) {
    if (i == branch.expressions.size() || evaluate(branch.expressions[i], scope).truthy()) {
      return execute(branch.blocks[i], scope, out);
    }
  }
  return Flow::next;
}

Interpreter::Flow Interpreter::execute_loop(const Statement& loop, const Value& sequence, int level,
                                            const ScopePtr& scope, String& out) {
  const Nesting nesting;
  const Expression& target = loop.expressions[0];
  Loop::Statement hooks;
  if (loop.expressions.size() > 2) {
    hooks.condition = [&, trial = inner_scope(scope)](const Value& item) {
      assign(target, item, trial);
      return evaluate(loop.expressions[2], trial).truthy();
    };
  }
  if (loop.recursive) {
    hooks.recurse = [&](const Value& children) {
      String text;
      execute_loop(loop, children, level + 1, scope, text);
      return text;
    };
  }
  const auto state = std::make_shared<Loop>(iterate(sequence), level, hooks);
  const LoopGuard guard(*state);
  const ScopePtr body = inner_scope(scope);
  bool completed = false;  // Jinja runs `else` unless some pass reached the end of the body.
  while (auto item = state->advance()) {
    body->variables.clear();
    define(kLoopSymbol, ObjectPtr(state), body.get());
    assign(target, *std::move(item), body);
    const Flow flow = execute(loop.blocks[0], body, out);
    if (flow == Flow::break_loop) break;
    completed = completed || flow == Flow::next;
  }
  if (completed || loop.blocks.size() == 1) return Flow::next;
  return execute(loop.blocks[1], inner_scope(scope), out);
}

Interpreter::Flow Interpreter::execute_capture(const Statement& block, const ScopePtr& scope,
                                               String& out) {
  const ScopePtr body = inner_scope(scope);
  String text;
  if (const Flow flow = execute(block.blocks[0], body, text); flow != Flow::next) return flow;
  captured_ = std::move(text);
  Value result = evaluate(block.expressions.back(), body);
  if (block.kind == Statement::Kind::filter) {
    out.append(to_text(result));
  } else {
    assign(block.expressions[0], std::move(result), scope);
  }
  return Flow::next;
}

Interpreter::Flow Interpreter::execute_scope(const Statement& block, const ScopePtr& scope,
                                             String& out) {
  const ScopePtr body = inner_scope(scope);
  for (std::size_t i = 0; i < block.expressions.size(); i += 2) {
    assign(block.expressions[i], evaluate(block.expressions[i + 1], scope), body);
  }
  return execute(block.blocks[0], body, out);
}

void Interpreter::execute_call_block(const Statement& block, const ScopePtr& scope, String& out) {
  const Value caller = make_macro(block, scope);
  out.append(to_text(evaluate_call(block.expressions[0], scope, &caller)));
}

Value Interpreter::make_macro(const Statement& macro, const ScopePtr& scope) {
  // The scope holds the macro, so this link is weak. A macro that outlives it sees the top level.
  return make_function([this, &macro, home = std::weak_ptr(scope)](Arguments& arguments) {
    const ScopePtr body = inner_scope(home.lock());
    bind_parameters(macro, arguments, body);
    String text;
    execute(macro.blocks[0], body, text);
    return text;
  });
}

void Interpreter::bind_parameters(const Statement& macro, Arguments& arguments,
                                  const ScopePtr& scope) {
  const std::size_t count = macro.parameters.size();
  std::vector<const Parameter*> defaulted;
  for (std::size_t i = 0; i < count; ++i) {
    const Parameter& parameter = macro.parameters[i];
    auto value = arguments.has(i) ? arguments[i] : take_keyword(arguments, parameter.name.view());
    if (!value) defaulted.push_back(&parameter);
    define(parameter.symbol, value.value_or(Value()), scope.get());
  }
  if (macro.reads_caller) {
    define(kCallerSymbol, take_keyword(arguments, "caller").value_or(Value()), scope.get());
  }
  Arguments extra = arguments.from(count);
  if (macro.reads_varargs) {
    define(kVarargsSymbol, extra.positional_tuple(), scope.get());
  } else if (!extra.positional.empty()) {
    fault("the macro takes {} arguments, not {}", count, arguments.positional.size());
  }
  extra.positional.clear();
  if (macro.reads_kwargs) {
    define(kKwargsSymbol, extra.to_dict(), scope.get());
  } else if (!extra.named.empty()) {
    fault("the macro takes no argument '{:.100}' here", extra.named[0].first.view());
  }
  for (const Parameter* parameter : defaulted) {
    if (!parameter->fallback) continue;
    define(parameter->symbol, evaluate(*parameter->fallback, scope), scope.get());
  }
}

Value Interpreter::evaluate(const Expression& expression, const ScopePtr& scope) {
  const Nesting nesting;
  // An error skips the restoring, and so leaves the line of the innermost expression.
  const int outer_line = std::exchange(line_, expression.line);
  Value value = evaluate_node(expression, scope);
  line_ = outer_line;
  return value;
}

Value Interpreter::evaluate_node(const Expression& expression, const ScopePtr& scope) {
  using Kind = Expression::Kind;
  switch (expression.kind) {
    case Kind::constant: return expression.value;
    case Kind::captured: return std::exchange(captured_, {});
    case Kind::variable: return evaluate_variable(expression, scope);
    case Kind::list:
    case Kind::tuple:
    case Kind::dict: return evaluate_collection(expression, scope);
    case Kind::attribute:
    case Kind::item:
    case Kind::slice: return evaluate_access(expression, scope);
    case Kind::call: return evaluate_call(expression, scope);
    case Kind::filter:
    case Kind::test: return evaluate_builtin(expression, scope);
    case Kind::keyword:
    case Kind::unpack:
    case Kind::unpack_dict: return evaluate(expression.operands[0], scope);
    case Kind::negate:
    case Kind::plus:
    case Kind::logical_not: return evaluate_unary(expression, scope);
    case Kind::logical_and:
    case Kind::logical_or: return evaluate_logical(expression, scope);
    case Kind::arithmetic:
    case Kind::comparison: return evaluate_chain(expression, scope);
    case Kind::conditional: break;
  }
  return evaluate_conditional(expression, scope);
}

Value Interpreter::evaluate_variable(const Expression& variable, const ScopePtr& scope) {
  Scope* searched = scope.get();
  const Value* value = nullptr;
  while ((value = find_variable(variable.symbol, searched)) == nullptr) {
    searched = searched->parent.get();
  }
  if (value->is<Undefined>()) return Undefined{variable.value.string()};
  return *value;
}

Value Interpreter::evaluate_collection(const Expression& collection, const ScopePtr& scope) {
  const std::vector<Expression>& items = collection.operands;
  if (collection.kind == Expression::Kind::dict) {
    Dict dict;
    for (std::size_t i = 0; i < items.size(); i += 2) {
      Value key = evaluate(items[i], scope);
      dict.set(std::move(key), evaluate(items[i + 1], scope));
    }
    return dict;
  }
  List list(collection.kind == Expression::Kind::tuple ? List::Kind::tuple : List::Kind::list);
  for (const Expression& item : items) list.push(evaluate(item, scope));
  return list;
}

Value Interpreter::evaluate_access(const Expression& access, const ScopePtr& scope) {
  const Value object = evaluate(access.operands[0], scope);
  if (access.kind == Expression::Kind::attribute) {
    return get_attribute(object, access.value.string());
  }
  const Value first = evaluate(access.operands[1], scope);
  if (access.kind == Expression::Kind::item) return get_item(object, first);
  const Value stop = evaluate(access.operands[2], scope);
  return get_slice(object, first, stop, evaluate(access.operands[3], scope));
}

Value Interpreter::evaluate_unary(const Expression& unary, const ScopePtr& scope) {
  const Value operand = evaluate(unary.operands[0], scope);
  if (unary.kind == Expression::Kind::logical_not) return !operand.truthy();
  return unary.kind == Expression::Kind::negate ? negated(operand) : negated(negated(operand));
}

Value Interpreter::evaluate_logical(const Expression& chain, const ScopePtr& scope) {
  Value value;
  for (const Expression& operand : chain.operands) {
    value = evaluate(operand, scope);
    if (value.truthy() == (chain.kind == Expression::Kind::logical_or)) break;
  }
  return value;
}

Value Interpreter::evaluate_chain(const Expression& chain, const ScopePtr& scope) {
  const bool compares = chain.kind == Expression::Kind::comparison;
  Value left = evaluate(chain.operands[0], scope);
  for (std::size_t i = 0; i < chain.operators.size(); ++i) {
    Value right = evaluate(chain.operands[i + 1], scope);
    if (compares && !compare(chain.operators[i], left, right)) return false;
    left = compares ? std::move(right) : calculate(chain.operators[i], left, right);
  }
  return compares ? true : std::move(left);
}

Value Interpreter::evaluate_conditional(const Expression& conditional, const ScopePtr& scope) {
  const std::size_t chosen = evaluate(conditional.operands[0], scope).truthy() ? 1 : 2;
  if (chosen == conditional.operands.size()) return Undefined{{}, "is missing: `if` has no `else`"};
  return evaluate(conditional.operands[chosen], scope);
}

Value Interpreter::evaluate_builtin(const Expression& call, const ScopePtr& scope) {
  if (call.builtin == nullptr) {
    fault("there is no {} '{:.100}'", call.kind == Expression::Kind::test ? "test" : "filter",
          call.value.string().view());
  }
  const Value subject = evaluate(call.operands[0], scope);
  Arguments arguments = evaluate_arguments(call, scope);
  return call.builtin->call(subject, arguments);
}

Value Interpreter::evaluate_call(const Expression& call, const ScopePtr& scope,
                                 const Value* caller) {
  const Value callee = evaluate(call.operands[0], scope);
  Arguments arguments = evaluate_arguments(call, scope);
  if (caller != nullptr) arguments.named.emplace_back(String("caller", Origin::trusted), *caller);
  const ObjectPtr* object = callee.defined().get<ObjectPtr>();
  if (object == nullptr) fault("a {} cannot be called", callee.type_name());
  return (*object)->call(arguments);
}

Arguments Interpreter::evaluate_arguments(const Expression& call, const ScopePtr& scope) {
  Arguments arguments;
  for (const Expression& argument : std::span(call.operands).subspan(1)) {
    Value value = evaluate(argument, scope);
    if (argument.kind == Expression::Kind::keyword) {
      arguments.named.emplace_back(argument.value.string(), std::move(value));
    } else if (argument.kind == Expression::Kind::unpack) {
      arguments.add_positional(iterate(value));
    } else if (argument.kind == Expression::Kind::unpack_dict) {
      arguments.add_named(value.dict());
    } else {
      arguments.positional.push_back(std::move(value));
    }
  }
  return arguments;
}

}  // namespace lockstep::jinja
