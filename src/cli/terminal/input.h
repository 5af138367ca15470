#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"

namespace lockstep::cli {

/// For a whole text, and for one line of a JSON Lines stream.
constexpr std::size_t kMaxInputBytes = std::size_t{256} << 20;

/// Whether `path` is "-", or one of the system's names for standard input.
bool names_stdin(std::string_view path);

/// A file as it is. "-" is standard input.
std::string read_input_bytes(const std::string& path);

/// A text file as clean_text() gives it. "-" is standard input.
std::string read_input(const std::string& path);

/// The same, for a file that is of no use if it is empty, as a failed export leaves it.
std::string read_nonempty_input(const std::string& path);

/// Without the line end that an editor or `echo` puts last.
std::string without_last_newline(std::string text);

/// For a command that took its input from elsewhere: warns if text is waiting on standard input. It
/// reads none of that, since it may be meant for the loop that runs the command.
void warn_of_unread_input();

/// Reads standard input a line at a time, so that another program can take turns with this one.
class LineReader {
 public:
  /// As clean_text() gives it, without its line end. Nothing at the end of the input.
  std::optional<std::string> next();

  /// Such as "line 3 of standard input", for the last line read.
  std::string place() const;

 private:
  std::size_t number_ = 0;
  bool follows_cr_ = false;
};

/// Prints `answer(line)` for each JSON object on a line of standard input, skipping blank lines.
/// The first that fails ends the run with an error that gives its number.
void answer_json_lines(const std::function<Json(const Json&)>& answer);

}  // namespace lockstep::cli
