#include "cli/terminal/line_editor.h"

#include <histedit.h>

#include <clocale>
#include <cstdio>
#include <cstdlib>

#include "base/strings.h"
#include "cli/terminal/history.h"
#include "cli/terminal/output.h"
#include "os/console.h"

namespace lockstep::cli {

// A terminal in bracketed paste mode puts pasted text between ESC[200~ and ESC[201~, which is the
// only sure way to tell its line ends from the Enter key. The mode stays on between entries, so
// that a block that is pasted during an answer is one message too.
class LineEditor::Terminal {
 public:
  struct Line {
    std::string text;
    bool starts_with_block = false;
    bool ends_with_paste = false;
  };

  explicit Terminal(bool keeps_history) : file_(keeps_history) {
    // libedit drops whatever the locale cannot decode, and the model takes UTF-8 in any locale.
    std::setlocale(LC_CTYPE, "C.UTF-8");
    editor_.reset(el_init("lockstep", stdin, stderr, stderr));
    if (!editor_ || !history_) throw std::bad_alloc();
    HistEvent event{};
    history(history_.get(), &event, H_SETSIZE, HistoryFile::kMaxEntries);
    history(history_.get(), &event, H_SETUNIQUE, 1);
    for (const std::string& entry : file_.read()) {
      history(history_.get(), &event, H_ENTER, entry.c_str());
    }
    el_set(editor_.get(), EL_HIST, history, history_.get());
    el_set(editor_.get(), EL_EDITOR, "emacs");
    el_set(editor_.get(), EL_SIGNAL, 1);
    el_set(editor_.get(), EL_CLIENTDATA, this);
    el_set(editor_.get(), EL_PROMPT, current_prompt);
    el_wset(editor_.get(), EL_ADDFN, L"paste", L"Insert pasted text", insert_paste);
    el_wset(editor_.get(), EL_BIND, L"\033[200~", L"paste", nullptr);
  }

  ~Terminal() { send_mode("\x1b[?2004l"); }
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;

  std::optional<Line> read_line(const std::string& prompt) {
    prompt_ = prompt;
    line_ = {};
    paste_end_ = 0;
    // A shell turns the mode off while the chat is suspended. No colour should reach the prompt.
    send_mode("\x1b[?2004h\x1b[0m");
    int count = 0;
    const char* typed = el_gets(editor_.get(), &count);
    if (typed == nullptr) {
      note("");
      return std::nullopt;
    }
    line_.text = without_last_newline(typed);
    line_.ends_with_paste = paste_end_ == std::mbstowcs(nullptr, line_.text.c_str(), 0);
    line_.starts_with_block &= contains(line_.text, "\n");
    // A selection of whole lines brings its last line end along.
    if (line_.ends_with_paste) line_.text = without_last_newline(std::move(line_.text));
    return line_;
  }

  void set_editing_mode(bool is_on) { el_set(editor_.get(), EL_PREP_TERM, is_on ? 1 : 0); }

  void remember(const std::string& entry) {
    if (trim(entry).empty()) return;
    HistEvent event{};
    history(history_.get(), &event, H_ENTER, entry.c_str());
    file_.add(entry);
  }

 private:
  static void send_mode(const char* sequence) {
    const char* kind = std::getenv("TERM");
    if (is_terminal(stderr) && kind != nullptr && std::string_view(kind) != "dumb") {
      std::fputs(sequence, stderr);
    }
  }

  static Terminal& owner_of(EditLine* editor) {
    void* terminal = nullptr;
    el_get(editor, EL_CLIENTDATA, &terminal);
    return *static_cast<Terminal*>(terminal);
  }

  static const char* current_prompt(EditLine* editor) { return owner_of(editor).prompt_.c_str(); }

  // Up to the closing bracket, with LF for each line end. Nothing if Ctrl-C comes first.
  static std::optional<std::wstring> read_paste(EditLine* editor) {
    constexpr std::wstring_view bracket = L"\033[201~";
    std::wstring text;
    for (wchar_t next = 0, last = 0; !text.ends_with(bracket); last = next) {
      if (el_wgetc(editor, &next) != 1) return std::nullopt;
      // libedit has the terminal swap CR and LF, so a CRLF arrives in the other order.
      if (next == L'\0' || (next == L'\r' && last == L'\n')) continue;
      text += next == L'\r' ? L'\n' : next;
    }
    text.resize(text.size() - bracket.size());
    return text;
  }

  static unsigned char insert_paste(EditLine* editor, wint_t /*key*/) try {
    const std::optional<std::wstring> text = read_paste(editor);
    if (!text) return CC_EOF;
    const bool is_first = el_wline(editor)->cursor == el_wline(editor)->buffer;
    if (el_winsertstr(editor, text->c_str()) != 0) return CC_ERROR;
    Terminal& self = owner_of(editor);
    self.line_.starts_with_block |= is_first && text->find(L'\n') < text->size() - 1;
    self.paste_end_ = el_wline(editor)->cursor - el_wline(editor)->buffer;
    return CC_REFRESH;
  } catch (const std::bad_alloc&) {
    return CC_ERROR;  // No exception may pass through libedit.
  }

  HistoryFile file_;
  std::unique_ptr<History, decltype(&history_end)> history_{history_init(), history_end};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};
  std::string prompt_;
  Line line_;                  // being read
  std::size_t paste_end_ = 0;  // where in it the last paste ended, in characters
};

LineEditor::LineEditor(bool keeps_history)
    : terminal_(is_terminal(stdin) ? std::make_unique<Terminal>(keeps_history) : nullptr) {}

LineEditor::~LineEditor() = default;

LineEditor::Pause::Pause(LineEditor& editor) : editor_(editor) {
  if (editor_.terminal_) editor_.terminal_->set_editing_mode(true);
}

LineEditor::Pause::~Pause() {
  if (editor_.terminal_) editor_.terminal_->set_editing_mode(false);
}

std::optional<Entry> LineEditor::read(const std::string& prompt) {
  Entry entry;
  while (true) {
    std::optional<Terminal::Line> line;
    if (terminal_) {
      const InterruptGuard interrupts;
      line = terminal_->read_line(entry.text.empty() ? prompt : "... ");
      if (interrupts.interrupted()) {
        entry = {};
        continue;
      }
    } else if (std::optional<std::string> text = lines_.next()) {
      line = Terminal::Line{std::move(*text)};
    }
    if (!line) return entry.text.empty() ? std::nullopt : std::optional(entry);
    if (entry.text.empty()) entry.is_pasted_block = line->starts_with_block;
    entry.text += line->text;
    if (!line->text.ends_with('\\') || line->ends_with_paste) break;
    entry.text.back() = '\n';
  }
  if (terminal_) terminal_->remember(entry.text);
  return entry;
}

}  // namespace lockstep::cli
