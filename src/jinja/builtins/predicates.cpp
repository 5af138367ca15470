// What can follow `is`.

#include "jinja/access.h"
#include "jinja/builtins/builtins.h"
#include "jinja/builtins/strings.h"
#include "jinja/operators.h"
#include "jinja/printing.h"

namespace lockstep::jinja {
namespace {

template <class Type, bool expected = true>
Value test_type(const Value& subject, const Arguments&) {
  return subject.is<Type>() == expected;
}

template <bool expected>
Value test_flag(const Value& subject, const Arguments&) {
  return subject.is<bool>() && subject.truthy() == expected;
}

template <Operator op>
Value test_compare(const Value& subject, const Arguments& arguments) {
  return compare(op, subject, arguments[0]);
}

template <int remainder>
Value test_parity(const Value& subject, const Arguments&) {
  return equal(calculate(Operator::modulo, subject, 2), remainder);
}

template <bool (*kind)(char32_t)>
Value test_case(const Value& subject, const Arguments&) {
  return all_cased(to_text(subject), kind);
}

template <const Builtin* (*find)(std::string_view)>
Value test_exists(const Value& subject, const Arguments&) {
  return subject.is<String>() && find(subject.string().view()) != nullptr;
}

Value test_number(const Value& subject, const Arguments&) { return subject.is_number(); }

Value test_iterable(const Value& subject, const Arguments&) { return is_iterable(subject); }

// Whatever has a length and takes an index, which a dict and Undefined do too.
Value test_sequence(const Value& subject, const Arguments&) {
  return subject.is<List>() ? subject.get<List>()->is_indexed() : is_iterable(subject);
}

Value test_callable(const Value& subject, const Arguments&) {
  const ObjectPtr* object = subject.get<ObjectPtr>();
  return subject.is<Undefined>() || (object != nullptr && (*object)->is_callable());
}

Value test_divisibleby(const Value& subject, const Arguments& arguments) {
  return equal(calculate(Operator::modulo, subject, arguments[0]), 0);
}

Value test_escaped(const Value& subject, const Arguments&) {
  return subject.is<String>() && subject.string().is_markup();
}

// Immutable values have no identity here, so equal ones of one type are the same.
Value test_sameas(const Value& subject, const Arguments& arguments) {
  if (subject.is<Dict>() && arguments[0].is<Dict>()) {
    return &subject.dict().entries() == &arguments[0].dict().entries();
  }
  return !subject.is<Undefined>() && subject.type_name() == arguments[0].type_name() &&
         equal(subject, arguments[0]);
}

}  // namespace

std::span<const Builtin> test_functions() {
  static constexpr Builtin kTests[] = {
      {"defined", "", test_type<Undefined, false>},
      {"undefined", "", test_type<Undefined>},
      {"none", "", test_type<None>},
      {"string", "", test_type<String>},
      {"mapping", "", test_type<Dict>},
      {"boolean", "", test_type<bool>},
      {"integer", "", test_type<Integer>},
      {"float", "", test_type<double>},
      {"true", "", test_flag<true>},
      {"false", "", test_flag<false>},
      {"number", "", test_number},
      {"iterable", "", test_iterable},
      {"sequence", "", test_sequence},
      {"callable", "", test_callable},
      {"escaped", "", test_escaped},
      {"odd", "", test_parity<1>},
      {"even", "", test_parity<0>},
      {"divisibleby", "num", test_divisibleby},
      {"lower", "", test_case<is_lower>},
      {"upper", "", test_case<is_upper>},
      {"filter", "", test_exists<find_filter>},
      {"test", "", test_exists<find_test>},
      {"sameas", "other", test_sameas},
      {"in", "seq", test_compare<Operator::in>},
      {"==", "other", test_compare<Operator::equal>},
      {"eq", "other", test_compare<Operator::equal>},
      {"equalto", "other", test_compare<Operator::equal>},
      {"!=", "other", test_compare<Operator::not_equal>},
      {"ne", "other", test_compare<Operator::not_equal>},
      {"<", "other", test_compare<Operator::less>},
      {"lt", "other", test_compare<Operator::less>},
      {"lessthan", "other", test_compare<Operator::less>},
      {"<=", "other", test_compare<Operator::less_equal>},
      {"le", "other", test_compare<Operator::less_equal>},
      {">", "other", test_compare<Operator::greater>},
      {"gt", "other", test_compare<Operator::greater>},
      {"greaterthan", "other", test_compare<Operator::greater>},
      {">=", "other", test_compare<Operator::greater_equal>},
      {"ge", "other", test_compare<Operator::greater_equal>},
  };
  return kTests;
}

}  // namespace lockstep::jinja
