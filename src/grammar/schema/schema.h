// Compiles a JSON Schema to grammar rules.
//
// 1. reader.h turns the schema into a Boolean formula (formula.h).
// 2. evaluator.h pushes negation to the leaves and evaluates the formula for each type. Strings and
//    numbers become regular languages (scalars.h), and objects and arrays become unions of shapes
//    (shapes.h).
// 3. schema.cpp writes rules for the result. It may leave valid values out, but lets no invalid one
//    in.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "grammar/compiler.h"
#include "grammar/rules.h"
#include "grammar/schema/keywords.h"

namespace lockstep::grammar {

/// A Notation whose GBNF has been read. compose.h describes the fields.
struct Syntax {
  struct Raw {
    NodeId before, after;
    std::string prefix, suffix;
    bool cdata = false;
  };

  struct Members {
    NodeId before_name, before_value, after_value, separator;
    std::optional<Raw> raw;
    std::optional<NodeId> after_name_again;
    std::string array_item;
  };

  SchemaOptions options;
  bool any_order = false;
  bool closed = false;
  bool python = false;
  bool multiline = false;
  bool bare_keys = false;
  std::optional<NodeId> string_delimiter;
  std::vector<std::string> raw_excludes;
  std::optional<Members> members;
  /// Adds the rules for a string's content, in which each lexeme is held to `permitted`.
  std::function<NodeId(Quoting quoting, Expr permitted)> strings;
};

/// Adds the rules for the values of `schema`. They match no invalid value.
NodeId add_schema(const Json& schema, const Syntax& syntax, Rules& rules);

/// What compiling a schema by itself, as JSON, has shown.
struct SchemaTrial {
  std::optional<Error> error;  ///< The first, if add_schema() would throw.
  bool satisfiable = false;
  std::vector<const Json*> not_unique;  ///< The subschemas whose `uniqueItems` is such an error.
  std::vector<const Json*> empty;       ///< Those of SchemaReading that no value satisfies.
  std::uint64_t load = 0;  ///< Its share of the limits on steps and memory, of kMaxWorkSteps.
};

/// With `objects_only`, no other value counts as satisfying the root.
SchemaTrial try_schema(const Json& schema, const UncheckedLists& unchecked, bool objects_only);

}  // namespace lockstep::grammar
