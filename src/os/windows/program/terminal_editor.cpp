// Line editing by the Windows console.
//
// The console hands over a paste as keys, one line at a time. So a line end counts as pasted if
// more text is waiting behind it, or if it was itself waiting behind the line before.

#include "os/terminal_editor.h"

#include <algorithm>
#include <vector>

#include "os/console.h"
#include "os/windows/console_input.h"
#include "os/windows/win32.h"

namespace lockstep {

/// What is known of the keys that wait in the console.
class TerminalEditor::State {
 public:
  enum class Waiting { nothing, text, whole_line };

  /// Call it once after each line that is read.
  Waiting look_ahead() {
    // A terminal sends a long paste in pieces, and nobody types this soon after Enter.
    constexpr DWORD kPauseMs = 30;
    if (line_ends_ == 0 && !count_line_ends()) {
      Sleep(kPauseMs);
      if (!count_line_ends()) return Waiting::nothing;
    }
    if (line_ends_ == 0) return Waiting::text;
    --line_ends_;
    return Waiting::whole_line;
  }

  void forget() { line_ends_ = 0; }

 private:
  /// False if no text is waiting at all.
  bool count_line_ends() {
    HANDLE input = GetStdHandle(STD_INPUT_HANDLE);
    DWORD count = 0;
    if (!GetNumberOfConsoleInputEvents(input, &count) || count == 0) return false;
    std::vector<INPUT_RECORD> events(count);
    if (!PeekConsoleInputW(input, events.data(), count, &count)) return false;
    events.resize(count);
    std::erase_if(events, [](const INPUT_RECORD& event) {
      const KEY_EVENT_RECORD& key = event.Event.KeyEvent;
      return event.EventType != KEY_EVENT || !key.bKeyDown || key.uChar.UnicodeChar == 0;
    });
    line_ends_ = std::ranges::count_if(events, [](const INPUT_RECORD& event) {
      return event.Event.KeyEvent.uChar.UnicodeChar == L'\r';
    });
    return !events.empty();
  }

  std::size_t line_ends_ = 0;  // that were seen, and that look_ahead() has not yet reported
};

const bool TerminalEditor::kTakesHistory = false;

TerminalEditor::TerminalEditor(int /*history_size*/) : state_(std::make_unique<State>()) {}

TerminalEditor::~TerminalEditor() = default;

std::optional<TerminalEditor::Line> TerminalEditor::read_line(const std::string& prompt) {
  using Waiting = State::Waiting;
  const InterruptGuard interrupts;
  state_->forget();
  Line line;
  int rows = 0;
  for (bool ends_in_paste = false;;) {
    write_all(stderr, rows == 0 ? prompt : "... ");
    const std::optional<std::string> row = read_console_line();
    if (interrupts.interrupted()) return Line{.is_discarded = true};
    if (!row && rows == 0) return std::nullopt;
    if (!row) break;
    const Waiting next = state_->look_ahead();
    const bool is_last = next == Waiting::nothing && !ends_in_paste;
    // A selection of whole lines brings its last line end along.
    if (is_last && row->empty() && rows > 0) break;
    line.text += (rows++ > 0 ? "\n" : "") + *row;
    if (is_last) break;
    line.ends_with_paste = true;
    ends_in_paste = next == Waiting::whole_line;
  }
  line.starts_with_block = rows > 1;
  return line;
}

void TerminalEditor::remember(const std::string& /*entry*/) {}

// The console neither shows nor edits keys until they are read.
void TerminalEditor::hold_input(bool /*is_on*/) {}

}  // namespace lockstep
