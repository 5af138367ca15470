#include "jinja/access.h"
#include "jinja/interpreter.h"

namespace lockstep::jinja {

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
