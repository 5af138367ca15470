#pragma once

#include <stdexcept>
#include <string>

namespace lockstep {

enum class ErrorKind {
  invalid_argument,  ///< The caller's request, option or text is wrong.
  invalid_file,      ///< A file is damaged, or is not what its name says.
  unsupported,       ///< The input is valid, but Lockstep does not implement it.
  not_found,         ///< A file, model or handle does not exist.
  limit_exceeded,    ///< The input is past a stated limit, such as the context size.
  out_of_memory,     ///< Memory, or the budget set for it, has run out.
  io,                ///< The operating system or the network failed.
  cancelled,         ///< A progress callback asked to stop.
};

/// The one exception that the library throws. The message names the cause and the values.
class Error : public std::runtime_error {
 public:
  Error(ErrorKind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}
  ErrorKind kind() const noexcept { return kind_; }

 private:
  ErrorKind kind_;
};

}  // namespace lockstep
