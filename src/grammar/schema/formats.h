// The patterns of JSON Schema's string formats.
#pragma once

#include <array>
#include <optional>
#include <string_view>

namespace lockstep::grammar {

/// A pattern for whole strings of one of JSON Schema's formats. Other names are annotations.
std::optional<std::string_view> format_pattern(std::string_view name);

/// The formats whose patterns have runs of any number of digits, each written as `\d+`.
constexpr std::array<std::string_view, 3> kFormatsWithNumbers = {"time", "date-time", "duration"};

}  // namespace lockstep::grammar
