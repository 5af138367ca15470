#pragma once

// Numbers to and from text, as Python does it and whatever the locale.

#include <optional>
#include <string>
#include <string_view>

#include "jinja/value.h"

namespace lockstep::jinja {

/// int(text, base). Base 0 follows the prefix.
std::optional<Integer> parse_integer(std::string_view text, int base);

/// float(text).
std::optional<double> parse_float(std::string_view text);

/// repr(number): the shortest text that reads back the same.
std::string float_text(double number);
std::string integer_text(Integer number);

/// Fails if a result of about this size cannot be an Integer.
void check_integer_range(double estimate);

/// int(number).
Integer truncate_float(double number);

}  // namespace lockstep::jinja
