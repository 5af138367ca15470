// The input line of `chat`.

#pragma once

#include <optional>
#include <string>

#include "cli/terminal/history.h"
#include "cli/terminal/input.h"
#include "os/terminal_editor.h"

namespace lockstep::cli {

struct Entry {
  std::string text;
  bool is_pasted_block = false;  // It starts with several lines that were pasted at once.
};

/// Reads what a person types, with editing and history. From a pipe or file it just reads lines.
class LineEditor {
 public:
  /// With `keeps_history`, a terminal's entries last between runs, where its editor can recall
  /// them.
  explicit LineEditor(bool keeps_history);

  /// One entry, in which a line that ends with a backslash goes on to the next, and so do the lines
  /// of a paste. Ctrl-C discards what has been typed. Nothing at the end of the input. The prompt
  /// shows on a terminal only.
  std::optional<Entry> read(const std::string& prompt);

  /// While one lives, what is typed or pasted waits unseen for the next read(). In its usual mode,
  /// a terminal would echo that into the answer, and cut a long line.
  class Pause {
   public:
    explicit Pause(LineEditor& editor);
    ~Pause();
    Pause(const Pause&) = delete;
    Pause& operator=(const Pause&) = delete;

   private:
    LineEditor& editor_;
  };

 private:
  std::optional<TerminalEditor> terminal_;
  HistoryFile history_;
  LineReader lines_;
};

}  // namespace lockstep::cli
