// The program's output. Results go to stdout and the rest to stderr. Text from a model or a file
// reaches a terminal only with its control characters made visible, so it can never act as a
// command.

#pragma once

#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/log.h"

namespace lockstep::cli {

/// Whoever read stdout has gone, as `head` does. That is not a failure.
class OutputClosed : public std::exception {};

/// Writes to stdout at once. A pipe or file gets exactly these bytes.
void print(std::string_view text);
void print_line(std::string_view text);

/// Rows of cells on stdout, in columns that line up.
void print_table(const std::vector<std::vector<std::string>>& rows);

/// Ends the last line shown, unless it has ended. It adds nothing to a pipe or file on stdout.
void end_line();

/// A line on stderr.
void note(std::string_view text);

/// Text on stderr that is not the result, such as a model's reasoning. Faint on a terminal.
void print_aside(std::string_view text);

/// A line on stderr that the next output replaces. Only for a terminal.
void show_status(std::string_view text);

/// Sends the library's notices of this level and above to stderr. A warning that repeats the last
/// is left out.
void show_log(LogLevel least);

/// Such as "723.7 MiB".
std::string format_bytes(std::uint64_t bytes);

}  // namespace lockstep::cli
