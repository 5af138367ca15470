#include "cli/terminal/line_editor.h"

#include <histedit.h>

#include <clocale>

#include "cli/terminal/output.h"
#include "os/console.h"

namespace lockstep::cli {

class LineEditor::Terminal {
 public:
  Terminal() {
    // libedit drops whatever the locale cannot decode, and the model takes UTF-8 in any locale.
    std::setlocale(LC_CTYPE, "C.UTF-8");
    editor_.reset(el_init("lockstep", stdin, stderr, stderr));
    if (!editor_ || !history_) throw std::bad_alloc();
    HistEvent event{};
    history(history_.get(), &event, H_SETSIZE, 1000);
    el_set(editor_.get(), EL_HIST, history, history_.get());
    el_set(editor_.get(), EL_EDITOR, "emacs");
    el_set(editor_.get(), EL_SIGNAL, 1);
    el_set(editor_.get(), EL_CLIENTDATA, this);
    el_set(editor_.get(), EL_PROMPT, current_prompt);
  }

  std::optional<std::string> read_line(const std::string& prompt) {
    prompt_ = prompt;
    int count = 0;
    const char* typed = el_gets(editor_.get(), &count);
    if (typed == nullptr) {
      note("");
      return std::nullopt;
    }
    std::string line = without_last_newline(typed);
    HistEvent event{};
    if (!line.empty()) history(history_.get(), &event, H_ENTER, line.c_str());
    return line;
  }

 private:
  static const char* current_prompt(EditLine* editor) {
    void* terminal = nullptr;
    el_get(editor, EL_CLIENTDATA, &terminal);
    return static_cast<Terminal*>(terminal)->prompt_.c_str();
  }

  std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
  std::string prompt_;
};

LineEditor::LineEditor() : terminal_(is_terminal(stdin) ? std::make_unique<Terminal>() : nullptr) {}

LineEditor::~LineEditor() = default;

std::optional<std::string> LineEditor::read(const std::string& prompt) {
  std::string entry;
  while (true) {
    std::optional<InterruptGuard> interrupts;
    if (terminal_) interrupts.emplace();
    const std::optional<std::string> line =
        terminal_ ? terminal_->read_line(entry.empty() ? prompt : "... ") : lines_.next();
    if (interrupts && interrupts->interrupted()) {
      entry.clear();
      continue;
    }
    if (!line) return entry.empty() ? std::nullopt : std::optional(entry);
    entry += *line;
    if (!line->ends_with('\\')) return entry;
    entry.back() = '\n';
  }
}

}  // namespace lockstep::cli
