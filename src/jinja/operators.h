// Python's operators on values: arithmetic, comparison, attributes, indexing, slicing and
// iteration.
#pragma once

#include <optional>

#include "jinja/value.h"

namespace lockstep::jinja {

enum class Operator {
  add,
  subtract,
  multiply,
  divide,
  floor_divide,
  modulo,
  power,
  concatenate,
  equal,
  not_equal,
  less,
  less_equal,
  greater,
  greater_equal,
  in,
  not_in,
};

/// For the operators up to `concatenate`.
Value calculate(Operator op, const Value& left, const Value& right);

/// For the operators from `equal` on.
bool compare(Operator op, const Value& left, const Value& right);

Value negated(const Value& value);

/// object.name: a method or attribute, or else an item, or else Undefined.
Value get_attribute(const Value& object, const String& name);

/// object[key]: an item, or else a method or attribute, or else Undefined.
Value get_item(const Value& object, const Value& key);

/// Python's getattr alone, as far as the sandbox allows it.
std::optional<Value> find_attribute(const Value& object, const String& name);

/// object[start:stop:step], with None for a bound that is left out.
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

bool is_iterable(const Value& value);

/// What a loop over the value sees.
List iterate(const Value& value);

std::size_t length_of(const Value& value);

}  // namespace lockstep::jinja
