#include "cli/terminal/input.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "cli/terminal/output.h"
#include "os/file.h"
#include "os/standard_input.h"

namespace lockstep::cli {
namespace {

constexpr std::chrono::seconds kPipePatience{5};

std::string pipe_advice() {
  return fmt::format("give -f - to wait for it, or {} to go without", kNoInputRedirection);
}

/// Up to and including one of the bytes of `ends`, or else to the end of standard input.
std::string read_stdin_through(std::string_view ends, std::string_view what) {
  std::string bytes;
  while (const std::optional<char> byte = read_stdin_byte(what)) {
    if (bytes.size() == kMaxInputBytes) {
      fail(ErrorKind::limit_exceeded, "{} is larger than the limit of {} bytes", what,
           kMaxInputBytes);
    }
    bytes += *byte;
    if (ends.find(bytes.back()) != std::string_view::npos) break;
  }
  return bytes;
}

}  // namespace

bool names_stdin(std::string_view path) {
  return path == "-" || path == "/dev/stdin" || path == "/dev/fd/0" || path == "/proc/self/fd/0";
}

std::string with_forward_slashes(std::string path) {
  std::ranges::replace(path, static_cast<char>(std::filesystem::path::preferred_separator), '/');
  return path;
}

std::string read_input_bytes(const std::string& path) {
  return names_stdin(path) ? read_stdin_through("", "standard input")
                           : read_file(path, kMaxInputBytes);
}

std::string read_input(const std::string& path) {
  return clean_text(read_input_bytes(path), path == "-" ? "standard input" : path, LoneCr::is_text);
}

std::string read_nonempty_input(const std::string& path) {
  std::string text = read_input(path);
  if (text.empty()) {
    fail(ErrorKind::invalid_file, "{} is empty", path == "-" ? "standard input" : path);
  }
  return text;
}

std::string without_last_newline(std::string text) {
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

void warn_of_unread_input() {
  if (!stdin_has_unread_bytes()) return;
  notify(LogLevel::warning,
         "the text on standard input was not read, because the command line gives the input; "
         "{} silences this",
         kNoInputRedirection);
}

std::optional<std::string> LineReader::next() {
  ++number_;
  std::string bytes = read_stdin_through("\r\n", place());
  // Waiting for the LF of a CRLF would hold up a program that ends its lines with CR alone.
  if (follows_cr_ && bytes == "\n") bytes = read_stdin_through("\r\n", place());
  follows_cr_ = bytes.ends_with('\r');
  if (bytes.empty()) return std::nullopt;
  return without_last_newline(clean_text(bytes, place()));
}

std::string LineReader::place() const { return fmt::format("line {} of standard input", number_); }

void answer_json_lines(const std::function<Json(const JsonReader&)>& answer) {
  LineReader lines;
  while (const std::optional<std::string> line = lines.next()) {
    if (line->find_first_not_of(" \t\r") == std::string::npos) continue;
    const JsonReader question(parse_json(*line, lines.place()), "the line");
    std::string result;
    try {
      result = dump_json(answer(question));
    } catch (const Error& error) {
      fail(error.kind(), "{}: {}", lines.place(), error.what());
    }
    print_line(result);
  }
}

void PipedText::wait() {
  if (!stdin_is_redirected()) return;
  if (!wait_for_stdin(kPipePatience)) {
    is_silent_ = !is_in_typed_pipeline();
    if (is_silent_) return;
    note("Waiting for standard input");
    wait_for_stdin(std::nullopt);
  }
  text_ = read_input("-");
}

bool PipedText::take_if_arrived() {
  if (!is_silent_) return false;
  if (!wait_for_stdin(std::chrono::milliseconds(0))) {
    notify(LogLevel::warning,
           "standard input sent nothing for {} s, so the prompt has no text from it; {}",
           kPipePatience.count(), pipe_advice());
    return false;
  }
  is_silent_ = false;
  text_ = read_input("-");
  return true;
}

void PipedText::check_none_is_late() const {
  if (!is_silent_ || !stdin_has_unread_bytes()) return;
  fail(ErrorKind::io, "standard input sent text after the answer had begun without it; {}",
       pipe_advice());
}

}  // namespace lockstep::cli
