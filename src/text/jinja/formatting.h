#pragma once

#include "text/jinja/value.h"

namespace lockstep::text::jinja {

/// Python's format % values.
String percent_format(const String& format, const Value& values);

/// Python's format.format(arguments).
String brace_format(const String& format, const Arguments& arguments);

}  // namespace lockstep::text::jinja
