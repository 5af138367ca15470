#include "cli/terminal/output.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <mutex>
#include <utility>

#include "base/strings.h"
#include "os/console.h"
#include "os/file.h"
#include "text/utf8_gate.h"

namespace lockstep::cli {
namespace {

// The library logs from its own threads.
std::recursive_mutex output_mutex;
bool line_is_open = false;
bool status_is_shown = false;

/// Spells out every control character but tab and newline, and drops carriage returns.
std::string without_controls(std::string_view bytes) {
  const std::string valid = text::to_valid_utf8(bytes);
  std::string shown;
  for (std::size_t at = 0; at < valid.size(); ++at) {
    const auto byte = static_cast<unsigned char>(valid[at]);
    if (byte == 0xC2 && static_cast<unsigned char>(valid[at + 1]) < 0xA0) {
      shown += fmt::format("\\u{:04x}", static_cast<unsigned char>(valid[++at]));
    } else if ((byte >= 0x20 && byte != 0x7F) || byte == '\n' || byte == '\t') {
      shown += valid[at];
    } else if (byte != '\r') {
      shown += fmt::format("\\u{:04x}", byte);
    }
  }
  return shown;
}

void erase_status() {
  if (status_is_shown) write_all(stderr, "\r\x1b[K");
  status_is_shown = false;
}

}  // namespace

void print(std::string_view text) {
  static const bool to_terminal = is_terminal(stdout);
  const std::lock_guard lock(output_mutex);
  if (text.empty()) return;
  erase_status();
  line_is_open = !text.ends_with('\n');
  if (write_all(stdout, to_terminal ? without_controls(text) : text)) return;
  if (errno == EPIPE) throw OutputClosed();
  fail_with_errno("write", "standard output");
}

void print_line(std::string_view text) { print(std::string(text) + '\n'); }

void print_table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) line += fmt::format("{:<{}}  ", row[i], widths[i]);
    print_line(trim_end(line));
  }
}

void end_line() {
  const std::lock_guard lock(output_mutex);
  erase_status();
  if (line_is_open) write_all(stderr, "\n");
  line_is_open = false;
}

void note(std::string_view text) {
  const std::lock_guard lock(output_mutex);
  end_line();
  write_all(stderr, without_controls(text) + '\n');
}

void print_aside(std::string_view text) {
  const std::lock_guard lock(output_mutex);
  if (text.empty()) return;
  erase_status();
  line_is_open = !text.ends_with('\n');
  const std::string shown = without_controls(text);
  write_all(stderr, is_terminal(stderr) ? "\x1b[2m" + shown + "\x1b[0m" : shown);
}

void show_status(std::string_view text) {
  const std::lock_guard lock(output_mutex);
  if (line_is_open) end_line();
  // A line that wrapped could not be erased.
  const std::string shown = without_controls(text).substr(0, terminal_columns(stderr) - 1);
  write_all(stderr, "\r" + text::to_valid_utf8(shown) + "\x1b[K");
  status_is_shown = true;
}

void show_log(LogLevel least) {
  set_log_handler([least, last = std::string()](LogLevel level, std::string_view message) mutable {
    if (level < least) return;
    // A client tends to make the same mistake in every request.
    if (level == LogLevel::warning && std::exchange(last, message) == message) return;
    note(level == LogLevel::warning ? fmt::format("warning: {}", message) : message);
  });
}

std::string format_bytes(std::uint64_t bytes) {
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB"};
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, units[unit]);
}

}  // namespace lockstep::cli
