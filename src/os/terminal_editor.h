// Reads lines from the terminal on standard input, with the system's own editing. Only the program
// links this, so the library needs no libedit.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace lockstep {

class TerminalEditor {
 public:
  /// Whether remember() has any effect. The Windows console keeps a history of its own, to which a
  /// program cannot add.
  static const bool kTakesHistory;

  /// All that came before the Enter key, so a pasted block with its line ends is one.
  struct Line {
    std::string text;
    bool starts_with_block = false;  ///< It starts with several lines that were pasted at once.
    bool ends_with_paste = false;
    bool is_discarded = false;  ///< by Ctrl-C
  };

  explicit TerminalEditor(int history_size);
  ~TerminalEditor();
  TerminalEditor(const TerminalEditor&) = delete;
  TerminalEditor& operator=(const TerminalEditor&) = delete;

  /// Shows the prompt on stderr, and leaves the cursor on a new line. Nothing at the end of the
  /// input.
  std::optional<Line> read_line(const std::string& prompt);

  /// Adds an entry to those that the arrow keys bring back.
  void remember(const std::string& entry);

  /// While this is on, what is typed or pasted waits unseen for the next read_line().
  void hold_input(bool is_on);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
