#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::cli {

/// The command line is wrong, which is exit status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Flag {
  std::string names;  // "-c,--ctx-size"; without a dash, a positional argument
  /// Empty for a switch, and in brackets if the value may be left out. A positional argument
  /// repeats if it ends in "...".
  std::string value_name;
  std::string help;
  /// Called for each use, in the order of the command line. An invalid_argument Error from it is
  /// wrong usage.
  std::function<void(const std::string& value)> apply;
  std::string group = "Options";
  bool required = false;
};

using Flags = std::vector<Flag>;

/// A subcommand, whose flags write to its members.
class Command {
 public:
  virtual ~Command() = default;
  virtual Flags flags() = 0;
  /// A failure is an exception.
  virtual void run() = 0;
};

struct CommandEntry {
  std::string_view name;  // "run", or "grammar check" after "grammar"
  std::string_view summary;
  std::unique_ptr<Command> (*make)();  // null for a name that only holds others
};

/// The chosen command with its flags applied, or null once help or the version has been printed.
std::unique_ptr<Command> parse_command_line(std::span<const CommandEntry> entries,
                                            std::vector<std::string> arguments);

}  // namespace lockstep::cli
