#include "cli/terminal/line_editor.h"

#include "base/strings.h"
#include "os/console.h"

namespace lockstep::cli {

LineEditor::LineEditor(bool keeps_history)
    : history_(keeps_history && TerminalEditor::kTakesHistory) {
  if (!is_terminal(stdin)) return;
  terminal_.emplace(HistoryFile::kMaxEntries);
  for (const std::string& entry : history_.read()) terminal_->remember(entry);
}

LineEditor::Pause::Pause(LineEditor& editor) : editor_(editor) {
  if (editor_.terminal_) editor_.terminal_->hold_input(true);
}

LineEditor::Pause::~Pause() {
  if (editor_.terminal_) editor_.terminal_->hold_input(false);
}

std::optional<Entry> LineEditor::read(const std::string& prompt) {
  Entry entry;
  while (true) {
    std::optional<TerminalEditor::Line> line;
    if (terminal_) {
      line = terminal_->read_line(entry.text.empty() ? prompt : "... ");
    } else if (std::optional<std::string> text = lines_.next()) {
      line = TerminalEditor::Line{std::move(*text)};
    }
    if (!line) return entry.text.empty() ? std::nullopt : std::optional(entry);
    if (line->is_discarded) {
      entry = {};
      continue;
    }
    if (entry.text.empty()) entry.is_pasted_block = line->starts_with_block;
    entry.text += line->text;
    if (!line->text.ends_with('\\') || line->ends_with_paste) break;
    entry.text.back() = '\n';
  }
  if (terminal_ && !trim(entry.text).empty()) {
    terminal_->remember(entry.text);
    history_.add(entry.text);
  }
  return entry;
}

}  // namespace lockstep::cli
