#include "jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <compare>

#include "jinja/builtins/builtins.h"
#include "jinja/builtins/strings.h"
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

class BoundMethod final : public Object {
 public:
  BoundMethod(Value self, const Builtin& method) : self_(std::move(self)), method_(method) {}

  std::string_view type_name() const override { return "method"; }
  bool is_callable() const override { return true; }
  Value call(Arguments& arguments) override { return method_.call(self_, arguments); }
  int depth() const override { return self_.depth() + 1; }

 private:
  Value self_;
  const Builtin& method_;
};

bool would_modify(const Value& object, std::string_view method) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), method) != names.end();
  };
  if (object.is<Dict>()) return among({"clear", "pop", "popitem", "setdefault", "update"});
  return object.is<List>() &&
         among({"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"});
}

std::optional<Value> find_character(const String& text, Integer index) {
  const std::size_t begin = character_offset(text, index);
  if (begin == text.size()) return std::nullopt;
  // An index before the start is clamped to it, as the next one is.
  if (index < -1 && character_offset(text, index + 1) == 0) return std::nullopt;
  std::size_t end = begin;
  next_character(text.view(), end);
  return text.slice(begin, end);
}

std::optional<Value> find_item(const Value& object, const Value& key) {
  if (const Dict* dict = object.get<Dict>()) {
    const List* list = key.get<List>();
    if (key.is<Dict>() || (list != nullptr && !list->is_tuple())) return std::nullopt;
    const Value* found = dict->find(key);
    return found != nullptr ? std::optional(*found) : std::nullopt;
  }
  if (!key.is_integer()) return std::nullopt;
  if (const String* text = object.get<String>()) return find_character(*text, key.integer());
  const List* list = object.get<List>();
  if (list == nullptr || !list->is_indexed()) return std::nullopt;
  const Integer size = list->size();
  const Integer index = key.integer() + (key.integer() < 0 ? size : 0);
  return index >= 0 && index < size ? std::optional((*list)[index]) : std::nullopt;
}

List slice_list(const List& list, const Value& start, const Value& stop, Integer step) {
  const Integer size = list.size();
  const Integer lowest = step > 0 ? 0 : -1;
  const Integer highest = lowest + size;
  const auto bound = [&](const Value& given, Integer fallback) {
    if (given.is<None>()) return fallback;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), lowest, highest);
  };
  const Integer first = bound(start, step > 0 ? lowest : highest);
  const Integer end = bound(stop, step > 0 ? highest : lowest);
  if (step == 1) return list.slice(first, std::max(first, end));
  List result(list.kind());
  for (Integer i = first; step > 0 ? i < end : i > end; i += step) result.push(list[i]);
  return result;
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

std::optional<Value> find_attribute(const Value& object, const String& name) {
  if (const ObjectPtr* held = object.defined().get<ObjectPtr>()) return (*held)->attribute(name);
  if (const Builtin* method = find_method(object, name.view())) {
    return ObjectPtr(std::make_shared<BoundMethod>(object, *method));
  }
  if (would_modify(object, name.view())) {
    return Undefined{name, "is not allowed: a template cannot modify a list or dict"};
  }
  const List* group = object.get<List>();
  if (group != nullptr && group->kind() == List::Kind::group && group->size() == 2) {
    if (name.view() == "grouper") return (*group)[0];
    if (name.view() == "list") return (*group)[1];
  }
  return std::nullopt;
}

Value get_attribute(const Value& object, const String& name) {
  if (auto found = find_attribute(object, name)) return *std::move(found);
  if (auto found = find_item(object, name)) return *std::move(found);
  return Undefined{name, "is not a member of the value"};
}

Value get_item(const Value& object, const Value& key) {
  if (auto found = find_item(object.defined(), key)) return *std::move(found);
  if (const String* name = key.get<String>()) return get_attribute(object, *name);
  return Undefined{
      key.is_integer() ? String(integer_text(key.integer()), Origin::trusted) : String(),
      "is not an index of the value"};
}

Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  const Integer stride = step.is<None>() ? 1 : step.integer();
  if (stride == 0) fault("the step of a slice cannot be zero");
  if (const String* text = object.defined().get<String>()) {
    if (stride != 1) {
      return join(slice_list(iterate(object), start, stop, stride), {})
          .as_markup(text->is_markup());
    }
    const std::size_t begin = start.is<None>() ? 0 : character_offset(*text, start.integer());
    const std::size_t end =
        stop.is<None>() ? text->size() : character_offset(*text, stop.integer());
    return text->slice(begin, std::max(begin, end));
  }
  const List* list = object.get<List>();
  if (list == nullptr || !list->is_indexed()) fault("a {} cannot be sliced", object.type_name());
  return slice_list(*list, start, stop, stride);
}

bool is_iterable(const Value& value) {
  return value.is<List>() || value.is<Dict>() || value.is<String>() || value.is<Undefined>();
}

List iterate(const Value& value) {
  if (!is_iterable(value)) fault("a {} cannot be iterated", value.type_name());
  if (const List* list = value.get<List>()) return list->take();
  if (const Dict* dict = value.get<Dict>()) return dict->keys().as(List::Kind::list);
  List characters;
  if (const String* text = value.get<String>()) {
    for (std::size_t begin = 0, end = 0; begin < text->size(); begin = end) {
      next_character(text->view(), end);
      characters.push(text->slice(begin, end).as_markup(false));
    }
  }
  return characters;
}

std::size_t length_of(const Value& value) {
  if (const String* text = value.get<String>()) return character_count(*text);
  if (const Dict* dict = value.get<Dict>()) return dict->size();
  const List* list = value.get<List>();
  if (list != nullptr && list->kind() != List::Kind::generator) return list->size();
  if (!value.is<Undefined>()) fault("a {} has no length", value.type_name());
  return 0;
}

}  // namespace lockstep::jinja
