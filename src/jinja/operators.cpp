#include "jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "jinja/access.h"
#include "jinja/builtins/formatting.h"
#include "jinja/builtins/strings.h"
#include "jinja/numbers.h"
#include "jinja/printing.h"
#include "kernels/elementary.h"

namespace lockstep::jinja {
namespace {

[[noreturn]] void wrong_operands(Operator op, const Value& left, const Value& right) {
  static constexpr std::string_view kSpellings[] = {"+",  "-",  "*", "/",  "//", "%",  "**", "~",
                                                    "==", "!=", "<", "<=", ">",  ">=", "in", "in"};
  fault("'{}' does not work on {} and {}", kSpellings[static_cast<int>(op)],
        left.defined().type_name(), right.defined().type_name());
}

double float_power(double base, double exponent) {
  if (base == 0 && exponent < 0) fault("division by zero");
  if (exponent != std::floor(exponent) || std::abs(exponent) > 0x1p30) {
    if (base < 0) fault("a negative number has no fractional power");
    return exponent == 0.5 ? std::sqrt(base) : exact::pow(base, exponent);
  }
  double result = 1;
  for (auto bits = static_cast<unsigned>(std::abs(exponent)); bits > 0; bits /= 2, base *= base) {
    if (bits % 2 == 1) result *= base;
  }
  return exponent < 0 ? 1 / result : result;
}

double calculate_floats(Operator op, double left, double right) {
  if (op == Operator::add) return left + right;
  if (op == Operator::subtract) return left - right;
  if (op == Operator::multiply) return left * right;
  if (op == Operator::power) return float_power(left, right);
  if (right == 0) fault("division by zero");
  if (op == Operator::divide) return left / right;
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return op == Operator::modulo ? std::copysign(remainder, right)
                                : std::round((left - remainder) / right);
}

Integer integer_power(Integer base, Integer exponent) {
  if (base >= -1 && base <= 1 && exponent > 2) exponent = 2 - exponent % 2;
  Integer result = 1;
  for (; exponent > 0; --exponent) {
    check_integer_range(static_cast<double>(result) * static_cast<double>(base));
    result *= base;
  }
  return result;
}

Value calculate_numbers(Operator op, const Value& a, const Value& b) {
  if (!a.is_integer() || !b.is_integer() || op == Operator::divide ||
      (op == Operator::power && b.integer() < 0)) {
    return calculate_floats(op, a.number(), b.number());
  }
  const Integer left = a.integer();
  const Integer right = b.integer();
  if (op == Operator::power) return integer_power(left, right);
  check_integer_range(calculate_floats(op, a.number(), b.number()));
  if (op == Operator::add) return left + right;
  if (op == Operator::subtract) return left - right;
  if (op == Operator::multiply) return left * right;
  const bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
  if (op == Operator::modulo) return left % right + (rounded_up ? right : 0);
  return left / right - (rounded_up ? 1 : 0);
}

bool is_sequence_literal(const Value& value) {
  const List* list = value.get<List>();
  return list != nullptr && (list->kind() == List::Kind::list || list->is_tuple());
}

bool are_like_sequences(const Value& left, const Value& right) {
  return is_sequence_literal(left) && is_sequence_literal(right) &&
         left.get<List>()->is_tuple() == right.get<List>()->is_tuple();
}

String joined(String left, const String& right) {
  left.append(right);
  return left;
}

Value repeated(const Value& sequence, Integer count) {
  if (const String* text = sequence.get<String>()) {
    String result;
    result.append_repeated(*text, count);
    return result.as_markup(text->is_markup());
  }
  const List& items = *sequence.get<List>();
  List result(items.kind());
  for (; count > 0 && !items.empty(); --count) {
    for (Value item : items) result.push(std::move(item));
  }
  return result;
}

std::partial_ordering order(Operator op, const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer()) return left.integer() <=> right.integer();
  if (left.is_number() && right.is_number()) return left.number() <=> right.number();
  if (left.is<String>() && right.is<String>()) {
    Budget::spend_on_bytes(std::min(left.string().size(), right.string().size()));
    return left.string().view() <=> right.string().view();
  }
  if (!are_like_sequences(left, right)) wrong_operands(op, left, right);
  const List& a = *left.get<List>();
  const List& b = *right.get<List>();
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) {
    if (!equal(a[i], b[i])) return order(op, a[i], b[i]);
  }
  return a.size() <=> b.size();
}

bool contains(const Value& container, const Value& item) {
  if (const String* text = container.get<String>()) {
    return find_text(text->view(), item.string().view()) != std::string_view::npos;
  }
  if (const Dict* dict = container.get<Dict>()) return dict->find(item) != nullptr;
  for (const Value candidate : iterate(container)) {
    Budget::spend();
    if (equal(candidate, item)) return true;
  }
  return false;
}

}  // namespace

Value calculate(Operator op, const Value& left, const Value& right) {
  if (op == Operator::concatenate) return joined(to_text(left).as_markup(false), to_text(right));
  if (left.is_number() && right.is_number()) return calculate_numbers(op, left, right);
  if (op == Operator::add && left.is<String>() && right.is<String>()) {
    if (left.string().is_markup() || right.string().is_markup()) {
      return joined(escape_html(left.string()), escape_html(right.string()));
    }
    return joined(left.string(), right.string());
  }
  if (op == Operator::add && are_like_sequences(left, right)) {
    return left.get<List>()->concatenated(*right.get<List>());
  }
  if (op == Operator::multiply) {
    const Value& sequence = left.is_integer() ? right : left;
    const Value& count = left.is_integer() ? left : right;
    if (count.is_integer() && (sequence.is<String>() || is_sequence_literal(sequence))) {
      return repeated(sequence, count.integer());
    }
  }
  if (op == Operator::modulo && left.is<String>()) return percent_format(left.string(), right);
  wrong_operands(op, left, right);
}

bool compare(Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::equal: return equal(left, right);
    case Operator::not_equal: return !equal(left, right);
    case Operator::less: return std::is_lt(order(op, left, right));
    case Operator::less_equal: return std::is_lteq(order(op, left, right));
    case Operator::greater: return std::is_gt(order(op, left, right));
    case Operator::greater_equal: return std::is_gteq(order(op, left, right));
    default: return contains(right, left) == (op == Operator::in);
  }
}

Value negated(const Value& value) {
  return value.is_integer() ? Value(-value.integer()) : Value(-value.number());
}

}  // namespace lockstep::jinja
