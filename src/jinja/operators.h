#pragma once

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

}  // namespace lockstep::jinja
