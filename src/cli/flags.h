#pragma once

#include <charconv>
#include <chrono>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "cli/command.h"

/// Makers of Flag::apply for the common kinds of value.
namespace lockstep::cli {

using Apply = decltype(Flag::apply);

template <class Integer>
Integer parse_integer(std::string_view text, Integer least, Integer most) {
  Integer value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least || value > most) {
    fail(ErrorKind::invalid_argument, "the value is '{}'; expected an integer from {} to {}", text,
         least, most);
  }
  return value;
}

/// Above any count of tokens in use, and low enough for sums of a few to fit an int.
constexpr int kMaxCount = 1 << 27;

template <class Text>
Apply store(Text& target) {
  return [&target](const std::string& value) { target = value; };
}

template <class Target, class Value>
Apply assign(Target& target, Value value) {
  return [&target, value](const std::string&) { target = value; };
}

Apply store_integer(int& target, int least, int most = kMaxCount);

/// Adds the integers of a list such as "128,512".
Apply append_integers(std::vector<int>& target, int least);

Apply store_seconds(std::chrono::seconds& target, int least);

/// Adds the items of a list such as "a, b". A list without any is an error.
Apply append_names(std::vector<std::string>& target);

/// The one of `choices` that `text` spells, in any letter case.
std::string_view parse_choice(std::string_view text, const std::vector<std::string_view>& choices);

Apply store_choice(std::string& target, std::vector<std::string_view> choices);

template <class Bytes>
Apply store_mebibytes(Bytes& target) {
  return [&target](const std::string& value) {
    target = parse_integer<std::uint64_t>(value, 0, std::uint64_t{1} << 40) << 20;
  };
}

/// `flags`, under one heading of the help.
Flags in_group(const std::string& group, Flags flags);

Flags operator+(Flags first, const Flags& second);

}  // namespace lockstep::cli
