// The input line of `chat`.

#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/terminal/input.h"

namespace lockstep::cli {

/// Reads what a person types, with editing and history. From a pipe or file it just reads lines.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();

  /// One entry, in which a line that ends with a backslash goes on to the next. Ctrl-C discards
  /// what has been typed. Nothing at the end of the input. The prompt shows on a terminal only.
  std::optional<std::string> read(const std::string& prompt);

 private:
  class Terminal;

  std::unique_ptr<Terminal> terminal_;
  LineReader lines_;
};

}  // namespace lockstep::cli
