// The console and its control events on Windows. Text goes to and from the console as UTF-16, so
// its code pages are neither used nor changed.

#include "os/console.h"

#include <fcntl.h>
#include <io.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <memory>

#include "base/error.h"
#include "os/windows/console_input.h"
#include "os/windows/win32.h"

// The C library splits the command line for a wmain() with this. It declares it in no header.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the name is the C runtime's.
extern "C" int __wgetmainargs(int* count, wchar_t*** arguments, wchar_t*** environment,
                              int expands_wildcards, int* new_mode);

namespace lockstep {
namespace {

constexpr std::array kStandardStreams{STD_INPUT_HANDLE, STD_OUTPUT_HANDLE, STD_ERROR_HANDLE};

std::array<std::optional<DWORD>, kStandardStreams.size()> inherited_modes;
std::atomic<unsigned> interrupt_count{0};
std::atomic<int> live_guards{0};
std::atomic<bool> relays_shutdown{false};
std::atomic<bool> awaits_line{false};

HANDLE stream_handle(std::FILE* stream) {
  return GetStdHandle(kStandardStreams[stream == stdin ? 0 : stream == stdout ? 1 : 2]);
}

std::optional<DWORD> console_mode(HANDLE handle) {
  DWORD mode = 0;
  return GetConsoleMode(handle, &mode) ? std::optional(mode) : std::nullopt;
}

void restore_console_modes() {
  for (std::size_t i = 0; i < kStandardStreams.size(); ++i) {
    if (inherited_modes[i]) SetConsoleMode(GetStdHandle(kStandardStreams[i]), *inherited_modes[i]);
  }
}

// The key Ctrl-C ends a read on Windows, but an event from another process does not.
void press_enter() {
  INPUT_RECORD event{.EventType = KEY_EVENT};
  event.Event.KeyEvent = {.bKeyDown = TRUE, .wRepeatCount = 1, .wVirtualKeyCode = VK_RETURN};
  event.Event.KeyEvent.uChar.UnicodeChar = L'\r';
  DWORD count = 0;
  WriteConsoleInputW(stream_handle(stdin), &event, 1, &count);
}

// This runs on a thread of its own. FALSE passes the event on to those that end the process.
BOOL WINAPI handle_control_event(DWORD event) {
  // Only a service hears of this, and it is about somebody else's session.
  if (event == CTRL_LOGOFF_EVENT) return TRUE;
  const bool is_key = event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT;
  if (relays_shutdown) {
    std::raise(SIGTERM);
    // The process would end when this returns. The system ends it anyway after a few seconds.
    if (!is_key) Sleep(INFINITE);
    return TRUE;
  }
  if (is_key && live_guards > 0) {
    ++interrupt_count;
    if (awaits_line) press_enter();
    awaits_line = false;
    return TRUE;
  }
  restore_console_modes();
  return FALSE;
}

/// For a console with "Use legacy console" set, which would show them.
std::wstring without_escape_sequences(std::wstring text) {
  for (std::size_t at = 0; (at = text.find(L"\x1b[", at)) != text.npos;) {
    text.erase(at, text.find_first_not_of(L"0123456789;?", at + 2) - at + 1);
  }
  return text;
}

bool write_console(HANDLE console, DWORD mode, std::string_view bytes) {
  const bool interprets = (mode & ENABLE_VIRTUAL_TERMINAL_PROCESSING) != 0;
  const std::wstring text = interprets ? widen(bytes) : without_escape_sequences(widen(bytes));
  for (DWORD at = 0, count = 0; at < text.size(); at += count) {
    if (!WriteConsoleW(console, &text[at], text.size() - at, &count, nullptr)) return false;
  }
  return true;
}

bool write_file(HANDLE file, std::string_view bytes) {
  for (DWORD count = 0; !bytes.empty(); bytes.remove_prefix(count)) {
    const DWORD size = std::min<std::size_t>(bytes.size(), 1 << 20);
    if (!WriteFile(file, bytes.data(), size, &count, nullptr)) return false;
  }
  return true;
}

}  // namespace

const char* const kEndOfInputKeys = "Ctrl-Z then Enter";

ConsoleSetup::ConsoleSetup() {
  for (std::FILE* stream : {stdin, stdout, stderr}) _setmode(_fileno(stream), _O_BINARY);
  // The two outputs may be one screen, so every mode is read before any is set.
  std::ranges::transform(kStandardStreams, inherited_modes.begin(),
                         [](DWORD stream) { return console_mode(GetStdHandle(stream)); });
  if (const std::optional<DWORD> mode = inherited_modes[0]) {
    const DWORD editing = ENABLE_LINE_INPUT | ENABLE_ECHO_INPUT | ENABLE_PROCESSED_INPUT;
    SetConsoleMode(stream_handle(stdin), (*mode | editing) & ~ENABLE_VIRTUAL_TERMINAL_INPUT);
  }
  for (std::FILE* stream : {stdout, stderr}) {
    if (const std::optional<DWORD> mode = console_mode(stream_handle(stream))) {
      const DWORD escapes = ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING;
      SetConsoleMode(stream_handle(stream), (*mode | escapes) & ~DISABLE_NEWLINE_AUTO_RETURN);
    }
  }
  // It is never removed, since that would wait for a call of it that is sleeping.
  SetConsoleCtrlHandler(handle_control_event, TRUE);
}

ConsoleSetup::~ConsoleSetup() { restore_console_modes(); }

// Those of main() are in the code page, and may have had the ? of a prompt taken for a wildcard.
std::vector<std::string> program_arguments(int /*count*/, char** /*arguments*/) {
  int count = 0, new_mode = 0;
  wchar_t **wide = nullptr, **environment = nullptr;
  if (__wgetmainargs(&count, &wide, &environment, 0, &new_mode) < 0) throw std::bad_alloc();
  std::vector<std::string> arguments;
  for (int i = 1; i < count; ++i) arguments.push_back(narrow(wide[i]));
  return arguments;
}

// The C library's isatty() would take NUL for a terminal.
bool is_terminal(std::FILE* stream) { return console_mode(stream_handle(stream)).has_value(); }

int terminal_columns(std::FILE* stream) {
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  if (!GetConsoleScreenBufferInfo(stream_handle(stream), &screen)) return 80;
  return screen.srWindow.Right - screen.srWindow.Left + 1;
}

bool write_all(std::FILE* stream, std::string_view bytes) {
  HANDLE handle = stream_handle(stream);
  const std::optional<DWORD> mode = console_mode(handle);
  if (mode ? write_console(handle, *mode, bytes) : write_file(handle, bytes)) return true;
  switch (GetLastError()) {
    case ERROR_BROKEN_PIPE:
    case ERROR_NO_DATA:
    case ERROR_PIPE_NOT_CONNECTED: errno = EPIPE; break;
    case ERROR_DISK_FULL: errno = ENOSPC; break;
    case ERROR_INVALID_HANDLE: errno = EBADF; break;
    default: errno = EIO;
  }
  return false;
}

std::optional<std::string> read_console_line() {
  // The console lets a line grow as long as the buffer that it is read into.
  constexpr DWORD kLongestLine = 1 << 20;
  const auto buffer = std::make_unique_for_overwrite<wchar_t[]>(kLongestLine);
  const unsigned earlier_interrupts = interrupt_count;
  DWORD count = 0;
  awaits_line = true;
  SetLastError(ERROR_SUCCESS);
  const bool has_read =
      ReadConsoleW(stream_handle(stdin), buffer.get(), kLongestLine, &count, nullptr);
  const bool is_aborted = GetLastError() == ERROR_OPERATION_ABORTED;
  if (is_aborted || interrupt_count != earlier_interrupts) {
    // The event's thread may not have run yet. A process that ignores Ctrl-C never gets one.
    for (int waits = 0; awaits_line && waits < 100; ++waits) Sleep(10);
    FlushConsoleInputBuffer(stream_handle(stdin));
    if (count == 0) write_all(stderr, "\n");
  }
  awaits_line = false;
  if (is_aborted) return "";

  const std::wstring_view line(buffer.get(), has_read ? count : 0);
  if (line.empty() || line[0] == L'\x1a' || line[0] == L'\x04') return std::nullopt;
  if (count == kLongestLine) {
    fail(ErrorKind::limit_exceeded, "a line on the console is longer than {} characters",
         kLongestLine - 3);
  }
  return narrow(line.substr(0, line.find_last_not_of(L"\r\n") + 1));
}

void relay_shutdown_requests(const std::function<void(int)>& handle_signal) {
  handle_signal(SIGTERM);
  relays_shutdown = true;
}

InterruptGuard::InterruptGuard() : earlier_interrupts_(interrupt_count) { ++live_guards; }

InterruptGuard::~InterruptGuard() { --live_guards; }

bool InterruptGuard::interrupted() const { return interrupt_count != earlier_interrupts_; }

}  // namespace lockstep
