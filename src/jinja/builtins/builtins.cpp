#include "jinja/builtins/builtins.h"

#include <algorithm>
#include <map>

#include "jinja/builtins/strings.h"
#include "jinja/operators.h"
#include "jinja/printing.h"

namespace lockstep::jinja {
namespace {

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::find_if(table.begin(), table.end(),
                                  [&](const Builtin& builtin) { return builtin.name == name; });
  return found == table.end() ? nullptr : &*found;
}

std::size_t parameter_index(std::string_view parameters, std::string_view name) {
  for (std::size_t index = 0; !parameters.empty(); ++index) {
    const std::string_view first = parameters.substr(0, parameters.find(' '));
    if (first == name) return index;
    parameters.remove_prefix(std::min(first.size() + 1, parameters.size()));
  }
  fault("there is no parameter '{:.100}'", name);
}

// Arguments are outside the memory budget, and every call under way holds its own.
void check_argument_count(std::size_t count) {
  constexpr std::size_t kMaxArguments = 10'000;
  if (count > kMaxArguments) {
    fail(ErrorKind::limit_exceeded, "a call has {} arguments; the limit is {}", count,
         kMaxArguments);
  }
  Budget::spend(count);
}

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

void Arguments::add_positional(const List& items) {
  check_argument_count(positional.size() + items.size());
  for (Value item : items) positional.push_back(std::move(item));
}

void Arguments::add_named(const Dict& members) {
  check_argument_count(named.size() + members.size());
  for (const auto& [name, value] : members.entries()) named.emplace_back(name.string(), value);
}

void Arguments::bind(std::string_view parameters) {
  const std::size_t count =
      parameters.empty() ? 0 : 1 + std::count(parameters.begin(), parameters.end(), ' ');
  if (positional.size() > count) {
    fault("expected at most {} arguments, got {}", count, positional.size());
  }
  for (auto& [name, value] : named) {
    const std::size_t index = parameter_index(parameters, name.view());
    if (has(index)) fault("the argument '{}' is given twice", name.view());
    for (; positional.size() <= index; positional.emplace_back()) {
      skipped_ |= 1U << positional.size();
    }
    positional[index] = std::move(value);
    skipped_ &= ~(1U << index);
  }
  named.clear();
}

bool Arguments::has(std::size_t index) const {
  return index < positional.size() && (index >= 32 || (skipped_ >> index & 1) == 0);
}

const Value& Arguments::operator[](std::size_t index) const {
  if (!has(index)) fault("argument {} is missing", index + 1);
  return positional[index];
}

const Value* Arguments::find_keyword(std::string_view name) const {
  Budget::spend(named.size());
  for (const auto& [key, value] : named) {
    if (key.view() == name) return &value;
  }
  return nullptr;
}

const Value& Arguments::keyword(std::string_view name) const {
  const Value* value = find_keyword(name);
  if (value == nullptr) fault("the argument '{:.100}' is missing", name);
  return *value;
}

Value Arguments::get(std::size_t index, const Value& fallback) const {
  return has(index) ? positional[index] : fallback;
}

bool Arguments::flag(std::size_t index, bool fallback) const {
  return has(index) ? positional[index].truthy() : fallback;
}

Integer Arguments::integer(std::size_t index, Integer fallback) const {
  return given(index) ? positional[index].integer() : fallback;
}

Arguments Arguments::from(std::size_t first) const {
  Budget::spend(positional.size() + named.size());
  Arguments rest;
  rest.positional.assign(positional.begin() + std::min(first, positional.size()), positional.end());
  rest.named = named;
  return rest;
}

List Arguments::positional_tuple() const {
  List tuple(List::Kind::tuple);
  for (const Value& value : positional) tuple.push(value);
  return tuple;
}

Dict Arguments::to_dict() const {
  if (positional.size() > 1) fault("expected at most 1 argument, got {}", positional.size());
  Dict dict;
  if (has(0)) {
    const Value& source = positional[0];
    for (const Value entry : source.is<Dict>() ? source.dict().items() : iterate(source)) {
      const List pair = iterate(entry);
      if (pair.size() != 2) fault("expected a key and a value, got {} items", pair.size());
      dict.set(pair[0], pair[1]);
    }
  }
  for (const auto& [name, value] : named) dict.set(name, value);
  return dict;
}

Value Builtin::call(const Value& subject, Arguments& arguments) const {
  const Nesting nesting;
  if (parameters != kVariadic) arguments.bind(parameters);
  return function(subject, arguments);
}

const Builtin* find_filter(std::string_view name) {
  for (const auto table : {scalar_filters(), sequence_filters()}) {
    if (const Builtin* filter = find_builtin(table, name)) return filter;
  }
  return nullptr;
}

const Builtin* find_test(std::string_view name) { return find_builtin(test_functions(), name); }

const Builtin* find_method(const Value& object, std::string_view name) {
  if (object.is<Dict>()) return find_builtin(dict_methods(), name);
  if (object.is<String>()) return find_builtin(string_methods(), name);
  const List* list = object.get<List>();
  return list != nullptr && list->is_indexed() ? find_builtin(list_methods(), name) : nullptr;
}

void sort_by_first(std::vector<Dict::Entry>& entries, bool descending) {
  // A tree stays within bounds even where NaN makes the order inconsistent; std::sort may not.
  const auto before = [&](const Value& left, const Value& right) {
    Budget::spend();
    return compare(descending ? Operator::greater : Operator::less, left, right);
  };
  std::multimap<Value, Value, decltype(before)> sorted(before);
  for (Dict::Entry& entry : entries) sorted.insert(std::move(entry));
  entries.assign(sorted.begin(), sorted.end());
}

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
