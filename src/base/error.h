// How the library fails: fail() throws a typed Error with a formatted message.
#pragma once

#include <fmt/format.h>

#include "lockstep/error.h"

namespace lockstep {

[[noreturn]] void throw_error(ErrorKind kind, fmt::string_view format, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(ErrorKind kind, fmt::format_string<Args...> format, Args&&... args) {
  throw_error(kind, format, fmt::make_format_args(args...));
}

}  // namespace lockstep
