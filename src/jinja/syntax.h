// The syntax tree of a parsed template.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "jinja/operators.h"
#include "jinja/value.h"

namespace lockstep::jinja {

struct Builtin;

/// A variable's number within one template.
using Symbol = int;

// Every template has these, whether or not it uses them.
constexpr Symbol kLoopSymbol = 0;
constexpr Symbol kCallerSymbol = 1;
constexpr Symbol kVarargsSymbol = 2;
constexpr Symbol kKwargsSymbol = 3;

struct Expression {
  enum class Kind {
    constant,     ///< value
    variable,     ///< symbol, and its name in value
    list,         ///< items...
    tuple,        ///< items...
    dict,         ///< key, value, key, value...
    attribute,    ///< object; the name in value
    item,         ///< object, key
    slice,        ///< object, start, stop, step
    call,         ///< callee, arguments...
    filter,       ///< subject, arguments...; builtin (null if unknown), and its name in value
    test,         ///< the same
    keyword,      ///< an argument: its value; the name in value
    unpack,       ///< *argument
    unpack_dict,  ///< **argument
    negate,
    plus,
    logical_not,
    logical_and,  ///< operands...
    logical_or,   ///< operands...
    arithmetic,   ///< operands..., with operators between them, from left to right
    comparison,   ///< the same
    conditional,  ///< condition, then, and maybe else
    captured,     ///< the text of the block that a filter is applied to
  };

  Kind kind = Kind::constant;
  int line = 0;
  int height = 1;
  std::vector<Expression> operands;
  std::vector<Operator> operators;
  Value value;
  Symbol symbol = 0;
  const Builtin* builtin = nullptr;
};

struct Statement;
using Block = std::vector<Statement>;

struct Parameter {
  Symbol symbol;
  String name;
  std::optional<Expression> fallback;
};

struct Statement {
  enum class Kind {
    print,       ///< the expressions
    branch,      ///< a condition for each block, but for a last `else` block
    loop,        ///< target, sequence, and maybe a condition; body, else
    assign,      ///< target, value
    capture,     ///< target, filters; body
    filter,      ///< filters; body
    macro,       ///< its variable; body
    call_block,  ///< the call; the body of `caller`
    scope,       ///< target, value, target, value...; body
    break_loop,
    continue_loop,
  };

  Kind kind = Kind::print;
  int line = 0;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;

  bool recursive = false;  ///< Of a loop.

  // Of a macro or call block. It takes extra arguments only if its body reads them.
  std::vector<Parameter> parameters;
  bool reads_varargs = false;
  bool reads_kwargs = false;
  bool reads_caller = false;
};

struct Program {
  std::string name;
  Block body;
  std::map<std::string, Symbol, std::less<>> symbols;
};

/// `source` is valid UTF-8. Errors start with the line.
Program parse_template(std::string_view source);

}  // namespace lockstep::jinja
