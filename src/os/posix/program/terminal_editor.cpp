// Line editing by libedit.
//
// A terminal in bracketed paste mode puts pasted text between ESC[200~ and ESC[201~, which is the
// only sure way to tell its line ends from the Enter key. The mode stays on between entries, so
// that a block that is pasted during an answer is one message too.

#include "os/terminal_editor.h"

#include <histedit.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <clocale>
#include <cstdio>
#include <filesystem>
#include <thread>

#include "base/utf8.h"
#include "os/console.h"
#include "os/environment.h"

namespace lockstep {
namespace {

// A path's conversions are the standard library's only ones that need no locale.
std::wstring to_characters(const std::string& text) {
  const std::u32string codes = std::filesystem::path(text).u32string();
  return {codes.begin(), codes.end()};
}

std::string to_bytes(std::wstring_view text) {
  return std::filesystem::path(std::u32string(text.begin(), text.end())).string();
}

// The model takes UTF-8 whatever the user's locale is. macOS before 15 has only the second of
// these, and a static program may find neither.
bool use_utf8_locale() {
  return std::setlocale(LC_CTYPE, "C.UTF-8") != nullptr ||
         std::setlocale(LC_CTYPE, "en_US.UTF-8") != nullptr;
}

void send_mode(const char* sequence) {
  if (is_terminal(stderr) && environment_variable("TERM").value_or("dumb") != "dumb") {
    std::fputs(sequence, stderr);
  }
}

}  // namespace

class TerminalEditor::State {
 public:
  explicit State(int history_size) {
    const bool has_locale = use_utf8_locale();
    editor_.reset(el_init("lockstep", stdin, stderr, stderr));
    if (!editor_ || !history_) throw std::bad_alloc();
    HistEventW event{};
    history_w(history_.get(), &event, H_SETSIZE, history_size);
    history_w(history_.get(), &event, H_SETUNIQUE, 1);
    el_wset(editor_.get(), EL_HIST, history_w, history_.get());
    el_set(editor_.get(), EL_EDITOR, "emacs");
    el_set(editor_.get(), EL_SIGNAL, 1);
    el_set(editor_.get(), EL_CLIENTDATA, this);
    el_set(editor_.get(), EL_PROMPT, current_prompt);
    el_wset(editor_.get(), EL_ADDFN, L"paste", L"Insert pasted text", insert_paste);
    el_wset(editor_.get(), EL_BIND, L"\033[200~", L"paste", nullptr);
    if (!has_locale) decode_without_locale();
  }

  ~State() { send_mode("\x1b[?2004l"); }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  std::optional<Line> read_line(const std::string& prompt) {
    prompt_ = prompt;
    starts_with_block_ = false;
    paste_end_ = 0;
    const InterruptGuard interrupts;
    interrupts_ = &interrupts;
    // A shell turns the mode off while the chat is suspended. No colour should reach the prompt.
    send_mode("\x1b[?2004h\x1b[0m");
    int count = 0;
    const wchar_t* typed = el_wgets(editor_.get(), &count);
    if (count < 0) await_interrupt();
    interrupts_ = nullptr;
    if (typed == nullptr) std::fputs("\n", stderr);
    if (interrupts.interrupted()) return Line{.is_discarded = true};
    if (typed == nullptr) return std::nullopt;

    std::wstring_view text = typed;
    if (text.ends_with(L'\n')) text.remove_suffix(1);
    Line line{.starts_with_block = starts_with_block_ && text.find(L'\n') != text.npos,
              .ends_with_paste = paste_end_ == text.size()};
    // A selection of whole lines brings its last line end along.
    if (line.ends_with_paste && text.ends_with(L'\n')) text.remove_suffix(1);
    line.text = to_bytes(text);
    return line;
  }

  void remember(const std::string& entry) {
    HistEventW event{};
    history_w(history_.get(), &event, H_ENTER, to_characters(entry).c_str());
  }

  void hold_input(bool is_on) { el_set(editor_.get(), EL_PREP_TERM, is_on ? 1 : 0); }

 private:
  static State& owner_of(EditLine* editor) {
    void* state = nullptr;
    el_get(editor, EL_CLIENTDATA, &state);
    return *static_cast<State*>(state);
  }

  static const char* current_prompt(EditLine* editor) { return owner_of(editor).prompt_.c_str(); }

  // libedit's handler of Ctrl-C ends the read and sends the signal again. Any thread may get that
  // one, and count it a little later. Until then, the failed read would look like the input's end.
  void await_interrupt() const {
    constexpr int kMostMilliseconds = 5000;
    if (errno != EINTR) return;
    for (int i = 0; i < kMostMilliseconds && !interrupts_->interrupted(); ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  }

  // libedit would drop what its locale cannot decode, and take Latin-1's letters for Meta keys. It
  // still shows such characters by their numbers.
  void decode_without_locale() {
    el_wset(editor_.get(), EL_GETCFN, read_character);
    for (std::array<wchar_t, 2> key{0x80}; key[0] <= 0xFF; ++key[0]) {
      el_wset(editor_.get(), EL_BIND, key.data(), L"ed-insert", nullptr);
    }
  }

  // It returns what read() would for one byte. Bytes that are not UTF-8 are passed over.
  static int read_character(EditLine* editor, wchar_t* character) try {
    std::string bytes;
    while (true) {
      // A Ctrl-C that another thread counts does not end the wait, so that has a limit.
      pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
      const int ready = poll(&input, 1, /*timeout=*/100);
      if (owner_of(editor).interrupts_->interrupted()) return -1;
      if (ready == 0 || (ready < 0 && errno == EINTR)) continue;
      char byte = 0;
      const ssize_t count = read(STDIN_FILENO, &byte, 1);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) return static_cast<int>(count);
      if ((byte & 0xC0) != 0x80) bytes.clear();
      if (valid_utf8_length(bytes += byte) > 0) break;
    }
    *character = to_characters(bytes).front();
    return 1;
  } catch (const std::bad_alloc&) {
    return -1;
  }

  // Up to the closing bracket, with LF for each line end. Nothing if Ctrl-C comes first.
  static std::optional<std::wstring> read_paste(EditLine* editor) {
    constexpr std::wstring_view bracket = L"\033[201~";
    std::wstring text;
    for (wchar_t next = 0, last = 0; !text.ends_with(bracket); last = next) {
      const int count = el_wgetc(editor, &next);
      if (count < 0) owner_of(editor).await_interrupt();
      if (count != 1) return std::nullopt;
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
    State& self = owner_of(editor);
    self.starts_with_block_ |= is_first && text->find(L'\n') < text->size() - 1;
    self.paste_end_ = el_wline(editor)->cursor - el_wline(editor)->buffer;
    return CC_REFRESH;
  } catch (const std::bad_alloc&) {
    return CC_ERROR;  // No exception may pass through libedit.
  }

  std::unique_ptr<HistoryW, decltype(&history_wend)> history_{history_winit(), history_wend};
  std::unique_ptr<EditLine, decltype(&el_end)> editor_{nullptr, el_end};

  // These are about the line that is being read.
  std::string prompt_;
  const InterruptGuard* interrupts_ = nullptr;
  bool starts_with_block_ = false;
  std::size_t paste_end_ = 0;  // where in it the last paste ended, in characters
};

const bool TerminalEditor::kTakesHistory = true;

TerminalEditor::TerminalEditor(int history_size) : state_(std::make_unique<State>(history_size)) {}

TerminalEditor::~TerminalEditor() = default;

std::optional<TerminalEditor::Line> TerminalEditor::read_line(const std::string& prompt) {
  return state_->read_line(prompt);
}

void TerminalEditor::remember(const std::string& entry) { state_->remember(entry); }

void TerminalEditor::hold_input(bool is_on) { state_->hold_input(is_on); }

}  // namespace lockstep
