#pragma once

#include <optional>

#include "base/json.h"
#include "jinja/value.h"

namespace lockstep::jinja {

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
