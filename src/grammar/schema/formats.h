#pragma once

#include <optional>
#include <string_view>

namespace lockstep::grammar {

/// A pattern for whole strings of one of JSON Schema's formats. Other names are annotations.
std::optional<std::string_view> format_pattern(std::string_view name);

}  // namespace lockstep::grammar
