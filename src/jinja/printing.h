// Converts values to and from text and JSON, as Python does it and whatever the locale.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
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

/// Python's str().
String to_text(const Value& value);

/// Python's repr(), or its ascii().
String to_repr(const Value& value, bool ascii_only = false);

/// The arguments of Python's json.dumps().
struct JsonStyle {
  bool ascii_only = false;
  bool sort_keys = false;
  std::optional<String> indent;
  String item_separator;
  String key_separator;
};

String to_json_text(const Value& value, const JsonStyle& style);

/// Strings are the caller's, but for those that `options` trusts. `key` names the variable.
Value from_json(const Json& json, const RenderOptions& options = {}, std::string_view key = "",
                int depth = 0);

}  // namespace lockstep::jinja
