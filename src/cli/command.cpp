// The only source that includes CLI11, which is slow to compile.

#include "cli/command.h"

#include <CLI/CLI.hpp>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "cli/flags.h"
#include "cli/terminal/output.h"
#include "lockstep/version.h"

namespace lockstep::cli {
namespace {

/// llama.cpp has names such as -ctk, which CLI11 would read as -c with the value "tk".
bool is_word_with_one_dash(std::string_view name) {
  return name.size() > 2 && name[0] == '-' && std::isalpha(static_cast<unsigned char>(name[1])) &&
         std::all_of(name.begin() + 2, name.end(),
                     [](unsigned char letter) { return std::isalpha(letter) || letter == '-'; });
}

/// One command's flags, as CLI11 options.
class FlagSet {
 public:
  FlagSet(CLI::App& app, Flags flags) : app_(app), flags_(std::move(flags)) {
    for (const Flag& flag : flags_) add(flag);
  }

  /// Gives CLI11 the long name of each flag that it cannot read, and an empty value for one that
  /// is left out.
  void respell(std::vector<std::string>& arguments) const {
    for (std::size_t at = 0; at < arguments.size() && arguments[at] != "--"; ++at) {
      std::string& argument = arguments[at];
      const auto known = by_name_.find(argument);
      if (is_word_with_one_dash(argument)) {
        if (known == by_name_.end()) throw UsageError("unknown flag " + argument);
        argument = known->second->get_name();
      }
      if (known == by_name_.end()) continue;
      const std::string& value_name = by_option_.at(known->second)->value_name;
      if (value_name.empty()) continue;
      ++at;
      if (value_name.starts_with('[') &&
          (at == arguments.size() || arguments[at].starts_with('-'))) {
        arguments.emplace(arguments.begin() + static_cast<std::ptrdiff_t>(at));
      }
    }
  }

  void apply() const {
    std::map<const CLI::Option*, std::size_t> uses;
    for (const CLI::Option* option : app_.parse_order()) {
      const Flag& flag = *by_option_.at(option);
      try {
        flag.apply(option->results().at(uses[option]++));
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::invalid_argument) throw;
        throw UsageError(fmt::format("{}: {}", option->get_name(), error.what()));
      }
    }
  }

 private:
  void add(const Flag& flag) {
    const std::vector<std::string> all_names = CLI::detail::split_names(flag.names);
    std::string names;
    std::string help = flag.help;
    for (const std::string& name : all_names) {
      if (is_word_with_one_dash(name)) {
        help += fmt::format(" (also {})", name);
      } else {
        names += names.empty() ? name : "," + name;
      }
    }
    CLI::Option* option = flag.value_name.empty()
                              ? app_.add_flag(names)->disable_flag_override()
                              : app_.add_option(names)->type_name(flag.value_name);
    option->description(help)->group(flag.group)->required(flag.required);
    by_option_[option] = &flag;
    if (option->get_positional() && flag.value_name.ends_with("...")) {
      option->expected(1, -1)->allow_extra_args()->take_all();
    }
    if (option->get_positional()) return;
    option->take_all();
    for (const std::string& name : all_names) by_name_[name] = option;
  }

  CLI::App& app_;
  Flags flags_;
  std::map<const CLI::Option*, const Flag*> by_option_;
  std::map<std::string, const CLI::Option*> by_name_;
};

/// Every command takes -t and -v, whether or not it has a use for threads.
Flags with_common_flags(Flags flags, EngineOptions& unused) {
  if (std::ranges::count(flags, "threads", &Flag::option) == 0) {
    flags = flags + in_group("Options", flags_for(unused, {"threads"}));
  }
  flags.push_back({"-v,--verbose", "", "Show the library's notices",
                   [](const std::string&) { show_log(LogLevel::debug); }});
  return flags;
}

struct Chosen {
  const CommandEntry* entry = nullptr;
  CLI::App* app = nullptr;
};

/// Adds every command to `root`, and finds the one that the first arguments name.
Chosen add_commands(CLI::App& root, std::span<const CommandEntry> entries,
                    std::span<const std::string> arguments) {
  Chosen chosen;
  for (const CommandEntry& entry : entries) {
    const std::vector<std::string> words = CLI::detail::split(std::string(entry.name), ' ');
    CLI::App* parent = words.size() > 1 ? root.get_subcommand(words.front()) : &root;
    CLI::App* app =
        parent->require_subcommand(1)->add_subcommand(words.back(), std::string(entry.summary));
    if (entry.make != nullptr && arguments.size() >= words.size() &&
        std::equal(words.begin(), words.end(), arguments.begin())) {
      chosen = {&entry, app};
    }
  }
  return chosen;
}

}  // namespace

std::unique_ptr<Command> parse_command_line(std::span<const CommandEntry> entries,
                                            std::vector<std::string> arguments) {
  CLI::App root("Runs language models locally. The same request and seed give the same tokens.",
                "lockstep");
  root.set_version_flag("--version", fmt::format("lockstep {}", version()));
  root.get_formatter()->column_width(36);

  const Chosen chosen = add_commands(root, entries, arguments);
  std::unique_ptr<Command> command = chosen.entry != nullptr ? chosen.entry->make() : nullptr;
  EngineOptions unused;
  const FlagSet flags(command ? *chosen.app : root,
                      command ? with_common_flags(command->flags(), unused) : Flags());
  flags.respell(arguments);

  std::reverse(arguments.begin(), arguments.end());
  try {
    root.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    print(root.help());
    return nullptr;
  } catch (const CLI::CallForVersion& request) {
    print_line(request.what());
    return nullptr;
  } catch (const CLI::ParseError& error) {
    if (command) throw UsageError(error.what());
  }
  if (!command) {
    const std::vector<std::string> unknown = root.remaining(true);
    throw UsageError(unknown.empty() ? "a command is needed"
                                     : fmt::format("{} is not a command", unknown.front()));
  }
  flags.apply();
  return command;
}

}  // namespace lockstep::cli
