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
  /// With -t and -v, which every command takes.
  Flags all_flags();
  /// Gets the arguments that no flag took, after the flags. Usually they are a UsageError.
  virtual void take_extra(std::span<const std::string> arguments);
  /// A failure is an exception.
  virtual void run() = 0;
};

struct CommandEntry {
  std::string_view name;  // "run", or "grammar check" after "grammar"
  std::string_view summary;
  std::unique_ptr<Command> (*make)();  // null for a name that only holds others
  std::string_view aliases;            // separated by spaces

  std::string_view word() const { return name.substr(name.rfind(' ') + 1); }
};

constexpr std::string_view kProgramSummary =
    "Runs language models locally. The same request and seed give the same tokens.";

std::span<const CommandEntry> all_commands();
/// Those directly under `group`, or under the program itself if that is null.
std::vector<const CommandEntry*> commands_in(const CommandEntry* group);

/// The chosen command with its flags applied, or null once help or the version has been printed.
std::unique_ptr<Command> parse_command_line(std::vector<std::string> arguments);

/// Applies a value that was typed for `flag`, with `~` expanded in each path that it holds.
void apply_typed(const Flag& flag, const std::string& value);

/// llama.cpp has flags such as -ctk, which most parsers would read as -c with the value "tk".
bool is_word_with_one_dash(std::string_view name);

/// The end of an error, as in "; did you mean --temp?", or nothing. It names the item of `meant`
/// that goes with the spelling which is nearest to `typed`, or else which starts with it.
std::string did_you_mean(std::string_view typed, const std::vector<std::string_view>& spellings,
                         const std::vector<std::string_view>& meant);
/// The message for arguments that a command has no place for.
std::string stray_arguments(std::span<const std::string> arguments);

std::unique_ptr<Command> make_run();
std::unique_ptr<Command> make_chat();
std::unique_ptr<Command> make_serve();
std::unique_ptr<Command> make_batch();
std::unique_ptr<Command> make_verify();
std::unique_ptr<Command> make_selftest();
std::unique_ptr<Command> make_embed();
std::unique_ptr<Command> make_rerank();
std::unique_ptr<Command> make_pull();
std::unique_ptr<Command> make_list();
std::unique_ptr<Command> make_rm();
std::unique_ptr<Command> make_ps();
std::unique_ptr<Command> make_show();
std::unique_ptr<Command> make_convert();
std::unique_ptr<Command> make_info();
std::unique_ptr<Command> make_perplexity();
std::unique_ptr<Command> make_bench();
std::unique_ptr<Command> make_tokenize();
std::unique_ptr<Command> make_template();
std::unique_ptr<Command> make_grammar_check();
std::unique_ptr<Command> make_grammar_gbnf();
std::unique_ptr<Command> make_help();
std::unique_ptr<Command> make_completions();
std::unique_ptr<Command> make_manual();

}  // namespace lockstep::cli
