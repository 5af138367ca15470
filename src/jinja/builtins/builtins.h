// Filters, tests and methods, and the binding of their arguments.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "jinja/value.h"

namespace lockstep::jinja {

class Arguments {
 public:
  std::vector<Value> positional;
  std::vector<std::pair<String, Value>> named;

  /// Python's *items and **members.
  void add_positional(const List& items);
  void add_named(const Dict& members);

  /// Moves the named arguments to their places among `parameters`, which are separated by spaces.
  void bind(std::string_view parameters);

  bool has(std::size_t index) const;

  /// Whether it is there and is not None.
  bool given(std::size_t index) const { return has(index) && !positional[index].is<None>(); }

  /// These fail if it is not there.
  const Value& operator[](std::size_t index) const;
  const Value& keyword(std::string_view name) const;

  const Value* find_keyword(std::string_view name) const;
  Value get(std::size_t index, const Value& fallback = None{}) const;
  bool flag(std::size_t index, bool fallback = false) const;
  Integer integer(std::size_t index, Integer fallback) const;

  /// The positional arguments from `first` on, and all the named ones.
  Arguments from(std::size_t first) const;

  List positional_tuple() const;

  /// What Python's dict() makes of these arguments.
  Dict to_dict() const;

 private:
  std::uint32_t skipped_ = 0;  // A bit for each place that bind() left empty.
};

struct Builtin {
  /// For `parameters`: the function reads any number of arguments itself.
  static constexpr std::string_view kVariadic = "*";

  std::string_view name;
  std::string_view parameters;  ///< After the subject, separated by spaces.
  Value (*function)(const Value& subject, const Arguments& arguments);

  Value call(const Value& subject, Arguments& arguments) const;
};

/// Null if there is none.
const Builtin* find_filter(std::string_view name);
const Builtin* find_test(std::string_view name);
const Builtin* find_method(const Value& object, std::string_view name);

// The tables that those search.
std::span<const Builtin> scalar_filters();
std::span<const Builtin> sequence_filters();
std::span<const Builtin> test_functions();
std::span<const Builtin> string_methods();
std::span<const Builtin> list_methods();
std::span<const Builtin> dict_methods();

/// A stable sort of (key, item) pairs.
void sort_by_first(std::vector<Dict::Entry>& entries, bool descending);

}  // namespace lockstep::jinja
