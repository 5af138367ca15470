#pragma once

#include "jinja/value.h"

namespace lockstep::jinja {

/// Python's format % values.
String percent_format(const String& format, const Value& values);

/// Python's format.format(arguments).
String brace_format(const String& format, const Arguments& arguments);

}  // namespace lockstep::jinja
