// Helpers for a command's list of flags. Those of the library's options come from its tables, and
// the rest of this file is for the few that belong to one command.

#pragma once

#include <algorithm>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/spelling.h"
#include "cli/command.h"
#include "cli/terminal/input.h"
#include "options/tables.h"

namespace lockstep::cli {

using Apply = decltype(Flag::apply);

/// Above any count of tokens in use, and low enough for sums of a few to fit an int.
constexpr int kMaxCount = 1 << 27;

inline Flags operator+(Flags first, Flags second) {
  std::ranges::move(second, std::back_inserter(first));
  return first;
}

inline std::vector<std::string_view> names_of(const Flag& flag) { return words(flag.names, ","); }
inline bool is_positional(const Flag& flag) { return !flag.names.starts_with('-'); }

/// The flags of a struct's options: all of them, or those with these names or in these groups.
template <class Struct>
Flags flags_for(Struct& object, std::initializer_list<std::string_view> only = {}) {
  const options::Table<Struct>& all = options::table<Struct>();
  return (only.size() == 0 ? all : all.only(only)).flags(object, read_input_bytes);
}

/// The model, and all that decides its memory and its arithmetic.
inline Flags model_flags(EngineOptions& options) {
  return flags_for(options, {"Model"}) + flags_for(options, {"Runner"}) +
         flags_for(options, {"RoPE"}) + flags_for(options, {"LoRA"});
}

template <class Text>
Apply store(Text& target) {
  return [&target](const std::string& value) { target = value; };
}

template <class Target, class Value>
Apply assign(Target& target, Value value) {
  return [&target, value](const std::string&) { target = value; };
}

inline Apply store_integer(int& target, int least) {
  return [&target, least](const std::string& value) {
    target = static_cast<int>(parse_integer(value, least, kMaxCount));
  };
}

/// `flags`, under one heading of the help.
inline Flags in_group(const std::string& group, Flags flags) {
  for (Flag& flag : flags) flag.group = group;
  return flags;
}

/// `flags`, which now also call `note` with each use.
inline Flags watched(Flags flags,
                     const std::function<void(const Flag&, const std::string& value)>& note) {
  for (Flag& flag : flags) {
    flag.apply = [note, plain = std::make_shared<const Flag>(flag)](const std::string& value) {
      note(*plain, value);
      plain->apply(value);
    };
  }
  return flags;
}

/// `flags`, after a positional argument that does what their -m does. Both at once are an error,
/// since the argument may then be a stray one.
inline Flags with_positional_model(Flags flags) {
  Flag& named = *std::ranges::find(flags, "model", &Flag::option);
  const auto first_form = std::make_shared<std::string>();
  const auto as_form = [first_form, apply = named.apply](const std::string& form) {
    return [=](const std::string& value) {
      if (first_form->empty()) *first_form = form;
      if (*first_form != form) {
        throw UsageError(fmt::format("the model is given twice, once as {}", value));
      }
      apply(value);
    };
  };
  named.apply = as_form("flag");
  return Flags{{"MODEL", "MODEL", "The same as -m", as_form("argument")}} + std::move(flags);
}

}  // namespace lockstep::cli
