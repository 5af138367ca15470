// A table of the options in one struct. Each row names a member and describes it, and all else
// follows from the rows: the JSON field, the flags and their help, the range check, the reference
// pages, Python's types, and whether results record the option.
//
// To add an option, add the member and its row, and build the target `generate` to refresh the
// pages and the types. options/tables.h lists the tables.

#pragma once

#include <algorithm>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "options/option.h"

namespace lockstep::options {

/// A flag of the command line, whether it comes from a row or belongs to one command.
struct Flag {
  std::string names;  ///< Such as "-c,--ctx-size". Without a dash, a positional argument.
  /// Empty for a switch, and in brackets if the value may be left out. A positional argument
  /// repeats if it ends in "...".
  std::string value_name;
  std::string help;
  /// Called for each use, in the order of the command line. An invalid_argument Error from it is
  /// wrong usage.
  std::function<void(const std::string& value)> apply;
  std::string group = "Options";
  bool required = false;
  std::string_view option;  ///< The name of its row, if it has one.
};
using Flags = std::vector<Flag>;
/// Gives the bytes of the file that a flag names.
using ReadFile = std::string (*)(const std::string& path);

/// Sets an option from the text of its value, or adds the items of a list.
using SetFromText = std::function<void(std::span<const std::string> texts)>;

/// An option's flags, whose help shows `initial` as the default.
Flags flags_of(const Option& option, ConstValue initial, ReadFile read_file,
               const SetFromText& set);

/// The member that holds an option: a plain one, a Setting, or a member of a member.
template <class Struct>
struct Field {
  template <class T>
  Field(T Struct::*member)
      : edit([=](Struct& object) -> Value { return &(object.*member); }),
        view([=](const Struct& object) -> ConstValue { return &(object.*member); }) {}
  template <class T>
  Field(Setting<T> Struct::*member)
      : edit([=](Struct& object) -> Value { return &(object.*member).edit(); }),
        view([=](const Struct& object) -> ConstValue { return &*(object.*member); }),
        was_set([=](const Struct& object) { return (object.*member).is_set(); }) {}
  template <class Part, class T>
  Field(Part Struct::*part, T Part::*member)
      : edit([=](Struct& object) -> Value { return &(object.*part.*member); }),
        view([=](const Struct& object) -> ConstValue { return &(object.*part.*member); }) {}

  std::function<Value(Struct&)> edit;
  std::function<ConstValue(const Struct&)> view;
  std::function<bool(const Struct&)> was_set;  ///< Only for a Setting.
};

/// For the few options that their type does not describe fully. Each replaces the usual step.
template <class Struct>
struct Hooks {
  void (*read)(const JsonReader& value, Struct& object) = nullptr;
  Json (*write)(const Struct& object) = nullptr;
  void (*parse)(std::string_view text, Struct& object) = nullptr;
};

template <class Struct>
struct Row : Option {
  Row(std::string_view own_name, Field<Struct> member, std::string_view meaning,
      Details details = {}, Hooks<Struct> own_hooks = {})
      : Option{std::move(details), own_name, meaning}, field(std::move(member)), hooks(own_hooks) {}

  void read(const JsonReader& value, Struct& object) const {
    hooks.read ? hooks.read(value, object) : read_value(*this, value.json(), field.edit(object));
    check(object);
  }
  Json write(const Struct& object) const {
    return hooks.write ? hooks.write(object) : write_value(*this, field.view(object));
  }
  /// Applies one use of its flag. The first use for a list replaces the default.
  void parse(std::string_view text, Struct& object) const {
    if (field.was_set && !field.was_set(object)) clear_value(field.edit(object));
    hooks.parse ? hooks.parse(text, object) : parse_value(*this, text, field.edit(object));
  }
  void check(const Struct& object) const { check_value(*this, field.view(object)); }
  void copy(const Struct& from, Struct& to) const { copy_value(field.view(from), field.edit(to)); }
  /// Whether someone chose the value. A plain member counts as set if it is not the default.
  bool is_set(const Struct& object) const {
    return field.was_set ? field.was_set(object) : write(object) != write(Struct());
  }

  Field<Struct> field;
  Hooks<Struct> hooks;
};

enum class Fields {
  all,
  set,
  deciding,  ///< Those that are set, without the ones that change no token.
};

template <class Struct>
class Table {
 public:
  using Names = std::initializer_list<std::string_view>;

  /// Adds rows under one heading of the help and the reference page.
  void add(std::string_view group, Effect effect, std::vector<Row<Struct>> rows) {
    for (Row<Struct>& row : rows) {
      row.group = group;
      if (!row.effect) row.effect = effect;
      rows_.push_back(std::move(row));
    }
  }

  auto begin() const { return rows_.begin(); }
  auto end() const { return rows_.end(); }
  /// By name or alias. Null if there is none.
  const Row<Struct>* find(std::string_view name) const {
    const auto found = std::find_if(begin(), end(), [&](const Option& row) {
      return row.name == name || std::ranges::count(words(row.aliases), name) > 0;
    });
    return found != end() ? &*found : nullptr;
  }
  /// The rows with these names or in these groups, and all the others.
  Table only(Names names) const {
    return where([&](const Option& row) { return is_among(row, names); });
  }
  Table without(Names names) const {
    return where([&](const Option& row) { return !is_among(row, names); });
  }
  Table where(const std::function<bool(const Option&)>& holds) const {
    Table kept;
    std::copy_if(begin(), end(), std::back_inserter(kept.rows_), std::cref(holds));
    return kept;
  }

  /// Sets the options that a JSON object has, and leaves its other members unread.
  void read(const JsonReader& json, Struct& object) const {
    for (const Row<Struct>& row : rows_) {
      JsonReader value = json[row.name];
      for (const std::string_view alias : words(row.aliases)) {
        if (JsonReader other = json[alias]; !value) value = std::move(other);
      }
      if (value) row.read(value, object);
    }
  }
  Json write(const Struct& object, Fields fields) const {
    Json json = Json::object();
    for (const Row<Struct>& row : rows_) {
      if (row.is_shorthand || (fields == Fields::deciding && row.effect == Effect::speed)) continue;
      if (fields == Fields::all || row.is_set(object)) json[row.name] = row.write(object);
    }
    return json;
  }
  /// Throws if a value is outside its range.
  void check(const Struct& object) const {
    for (const Row<Struct>& row : rows_) row.check(object);
  }
  /// Flags that write to `object`, whose present values they show as the defaults.
  Flags flags(Struct& object, ReadFile read_file) const {
    Flags all;
    for (const Row<Struct>& row : rows_) {
      const auto set = [row, &object](std::span<const std::string> texts) {
        for (const std::string& text : texts) row.parse(text, object);
        row.check(object);
      };
      for (Flag& flag : flags_of(row, row.field.view(object), read_file, set)) {
        all.push_back(std::move(flag));
      }
    }
    return all;
  }

 private:
  static bool is_among(const Option& row, Names names) {
    return std::ranges::count(names, row.name) + std::ranges::count(names, row.group) > 0;
  }

  std::vector<Row<Struct>> rows_;
};

/// The table that `make` returns. It is never destroyed, because the host's exit handlers may still
/// call the library.
template <auto make>
const auto& made_once() {
  static const auto* const rows = new auto(make());
  return *rows;
}

}  // namespace lockstep::options
