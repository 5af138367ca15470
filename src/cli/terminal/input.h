// Reading what a command is given: files, standard input, and lines of JSON.

#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "base/json_reader.h"

namespace lockstep::cli {

/// For a whole text, and for one line of a JSON Lines stream.
constexpr std::size_t kMaxInputBytes = std::size_t{256} << 20;

/// Whether `path` is "-", or one of the system's names for standard input.
bool names_stdin(std::string_view path);

/// With a slash for each backslash, on a system where that is a separator.
std::string with_forward_slashes(std::string path);

/// A file as it is. "-" is standard input.
std::string read_input_bytes(const std::string& path);

/// A text file as clean_text() gives it, in which a carriage return alone is text.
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
void answer_json_lines(const std::function<Json(const JsonReader&)>& answer);

/// Text that may be on its way to a command that was also given a prompt in another way.
///
/// A silent pipe is either a slow producer or one that a script left open and will never write to,
/// and nothing tells the two apart. So a script's pipe gets a limited time to send its first byte,
/// after which it is read to its end however long that takes. Going on without it is a warning, and
/// text that comes after that is an error. A pipe that a person typed is waited for without limit.
class PipedText {
 public:
  /// Waits for the text, if standard input is redirected.
  void wait();

  /// Looks once more at a pipe that was silent during wait(), and returns whether text has come.
  bool take_if_arrived();

  /// Throws if text has come since take_if_arrived() gave up on it.
  void check_none_is_late() const;

  /// As read_input() gives it. Empty if there is none.
  const std::string& text() const { return text_; }

 private:
  std::string text_;
  bool is_silent_ = false;  // The pipe is open, and has sent nothing.
};

}  // namespace lockstep::cli
