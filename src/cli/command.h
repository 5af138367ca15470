// A command of the program, and the parsing of its command line. The commands are in commands/.
// They turn flags into calls of the library, and hold no logic of generation.

#pragma once

#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "options/table.h"

namespace lockstep::cli {

/// The command line is wrong, which is exit status 2.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

using options::Flag;
using options::Flags;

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

std::unique_ptr<Command> make_run();
std::unique_ptr<Command> make_chat();
std::unique_ptr<Command> make_serve();
std::unique_ptr<Command> make_batch();
std::unique_ptr<Command> make_verify();
std::unique_ptr<Command> make_embed();
std::unique_ptr<Command> make_rerank();
std::unique_ptr<Command> make_pull();
std::unique_ptr<Command> make_list();
std::unique_ptr<Command> make_convert();
std::unique_ptr<Command> make_info();
std::unique_ptr<Command> make_perplexity();
std::unique_ptr<Command> make_bench();
std::unique_ptr<Command> make_tokenize();
std::unique_ptr<Command> make_template();
std::unique_ptr<Command> make_grammar_check();
std::unique_ptr<Command> make_grammar_gbnf();

}  // namespace lockstep::cli
