// What standard input is on Windows.

#include "os/standard_input.h"

#include <array>
#include <cstdio>

#include "base/strings.h"
#include "os/console.h"
#include "os/windows/console_input.h"
#include "os/windows/win32.h"

namespace lockstep {
namespace {

std::string stdin_buffer;
std::size_t stdin_buffer_used = 0;

HANDLE stdin_handle() { return GetStdHandle(STD_INPUT_HANDLE); }

bool stdin_is_pipe() { return GetFileType(stdin_handle()) == FILE_TYPE_PIPE; }

// The terminal of Git Bash and Cygwin gives a program pipes with names such as
// \msys-1888ae32e00d56aa-pty0-from-master.
bool stdin_is_emulated_terminal() {
  struct {
    DWORD bytes;
    std::array<wchar_t, MAX_PATH> text;
  } name{};
  if (!GetFileInformationByHandleEx(stdin_handle(), FileNameInfo, &name, sizeof name)) return false;
  const std::string text = narrow({name.text.data(), name.bytes / sizeof(wchar_t)});
  return (text.starts_with("\\msys-") || text.starts_with("\\cygwin-")) && contains(text, "-pty");
}

/// Nothing if the pipe has ended, or cannot be asked.
std::optional<DWORD> bytes_in_stdin_pipe() {
  DWORD count = 0;
  if (!PeekNamedPipe(stdin_handle(), nullptr, 0, nullptr, &count, nullptr)) return std::nullopt;
  return count;
}

/// It is empty only at the end.
std::string read_stdin_piece(std::string_view what) {
  if (is_terminal(stdin)) {
    const std::optional<std::string> line = read_console_line();
    return line ? *line + '\n' : "";
  }
  std::string bytes(std::size_t{16} << 10, '\0');
  DWORD count = 0;
  // A writer can send no bytes at all through a pipe, which does not end it. Only a pipe that is
  // still open can be asked what it holds.
  while (ReadFile(stdin_handle(), bytes.data(), bytes.size(), &count, nullptr)) {
    if (count > 0 || !bytes_in_stdin_pipe()) return bytes.erase(count);
  }
  if (GetLastError() == ERROR_BROKEN_PIPE || GetLastError() == ERROR_HANDLE_EOF) return "";
  fail_with_last_error("read", what);
}

}  // namespace

const char* const kNoInputRedirection = "<NUL";

std::optional<char> read_stdin_byte(std::string_view what) {
  if (stdin_buffer_used == stdin_buffer.size()) {
    stdin_buffer = read_stdin_piece(what);
    stdin_buffer_used = 0;
  }
  if (stdin_buffer.empty()) return std::nullopt;
  return stdin_buffer[stdin_buffer_used++];
}

bool stdin_is_redirected() {
  if (stdin_is_pipe()) return !stdin_is_emulated_terminal();
  return GetFileType(stdin_handle()) == FILE_TYPE_DISK;
}

// A pipeline leaves no mark on its processes here. But whoever has the console sees that the
// program is waiting, and a caller that leaves a pipe open takes the output as well.
bool is_in_typed_pipeline() { return is_terminal(stderr); }

// A pipe's handle cannot be waited on.
bool wait_for_stdin(std::optional<std::chrono::milliseconds> timeout) {
  const auto start = std::chrono::steady_clock::now();
  while (stdin_is_pipe() && bytes_in_stdin_pipe() == DWORD{0}) {
    if (timeout && std::chrono::steady_clock::now() - start >= *timeout) return false;
    Sleep(10);
  }
  return true;
}

bool stdin_has_unread_bytes() {
  if (!stdin_is_redirected()) return false;
  if (stdin_is_pipe()) return bytes_in_stdin_pipe().value_or(0) > 0;
  LARGE_INTEGER size{}, position{};
  return GetFileSizeEx(stdin_handle(), &size) &&
         SetFilePointerEx(stdin_handle(), {}, &position, FILE_CURRENT) &&
         position.QuadPart < size.QuadPart;
}

}  // namespace lockstep
