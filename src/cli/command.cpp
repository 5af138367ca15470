// The only source that includes CLI11, which is slow to compile.

#include "cli/command.h"

#include <fmt/ranges.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <map>

#include "base/error.h"
#include "cli/flags.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "lockstep/version.h"
#include "os/environment.h"

namespace lockstep::cli {
namespace {

constexpr std::size_t kHelpColumn = 36;

bool is_letter(char c) { return ascii_lower(c) >= 'a' && ascii_lower(c) <= 'z'; }

bool is_help_flag(std::string_view argument) { return argument == "-h" || argument == "--help"; }

/// Such as -x or --some-name, but not -5, "- item" or "--".
bool looks_like_flag(std::string_view argument) {
  const std::size_t dashes = argument.find_first_not_of('-');
  return (dashes == 1 || dashes == 2) && is_letter(argument[dashes]);
}

std::string_view without_dashes(std::string_view name) { return trim(name, "-"); }

/// The end of the error for an unknown flag. Besides a slip, it finds the flag of a field in JSON,
/// such as --max_tokens, and one that was cut short.
std::string suggest_flag(std::string_view typed, const Flags& flags) {
  std::vector<std::string_view> spellings = {"help"};
  std::vector<std::string_view> meant = {"--help"};
  const auto add = [&](std::string_view spelling, std::string_view name) {
    spellings.push_back(spelling);
    meant.push_back(name);
  };
  for (const Flag& flag : flags) {
    if (is_positional(flag)) continue;
    for (const std::string_view name : names_of(flag)) add(without_dashes(name), name);
  }
  for (const Flag& flag : flags) {
    if (flag.option.empty() || is_positional(flag)) continue;
    add(flag.option, names_of(flag).back());
    const auto* row = options::table<Params>().find(flag.option);
    for (const std::string_view alias : words(row != nullptr ? row->aliases : "")) {
      add(alias, names_of(flag).back());
    }
  }
  return did_you_mean(without_dashes(typed), spellings, meant);
}

/// llama.cpp long took `--lora-scaled PATH SCALE`, whose scale must not pass for a prompt.
void join_scale(std::vector<std::string>& arguments, std::size_t path_at) {
  if (path_at + 1 >= arguments.size() || !parse_real(arguments[path_at + 1])) return;
  std::string& path = arguments[path_at];
  const std::size_t colon = path.rfind(':');
  if (colon != std::string::npos && parse_real(path.substr(colon + 1))) return;
  path += ":" + arguments[path_at + 1];
  arguments.erase(arguments.begin() + static_cast<std::ptrdiff_t>(path_at) + 1);
}

/// One command's flags, as CLI11 options.
class FlagSet {
 public:
  /// CLI11 compares each new option with all the others, which takes longer than a small model's
  /// load. So it gets only those that `arguments` could use, or all of them for the help.
  FlagSet(CLI::App& app, Flags flags, const std::vector<std::string>& arguments)
      : app_(app), flags_(std::move(flags)) {
    const auto is_typed = [&](std::string_view name) {
      return std::ranges::any_of(arguments,
                                 [&](const std::string& typed) { return typed.starts_with(name); });
    };
    const bool wants_all = is_typed("-h") || is_typed("--help");
    for (const Flag& flag : flags_) {
      if (wants_all || flag.required || is_positional(flag) ||
          std::ranges::any_of(names_of(flag), is_typed)) {
        add(flag);
      }
    }
  }

  /// Gives CLI11 the long name of each flag that it cannot read, and an empty value for one that
  /// is left out. An unknown flag is reported here, before the errors that follow from it.
  void respell(std::vector<std::string>& arguments) const {
    for (std::size_t at = 0; at < arguments.size() && arguments[at] != "--"; ++at) {
      std::string& argument = arguments[at];
      const auto known = by_name_.find(argument);
      if (known == by_name_.end()) {
        const std::string name = argument.substr(0, argument.find('='));
        if (is_word_with_one_dash(name) && by_name_.contains(name)) {
          argument.replace(0, name.size(), by_name_.at(name)->get_name());
        }
        check_is_no_flag_or_has_value(argument);
        continue;
      }
      if (is_word_with_one_dash(argument)) argument = known->second->get_name();
      const std::string& value_name = by_option_.at(known->second)->value_name;
      if (value_name.empty()) continue;
      ++at;
      if (argument == "--lora-scaled") join_scale(arguments, at);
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
        const std::string& value = option->results().at(uses[option]++);
        may_be_prompt(flag) ? flag.apply(value) : apply_typed(flag, value);
      } catch (const Error& error) {
        if (error.kind() != ErrorKind::invalid_argument) throw;
        throw UsageError(fmt::format("{}: {}", option->get_name(), error.what()));
      }
    }
  }

 private:
  /// Where a command takes a prompt, the argument in the model's place may be that.
  bool may_be_prompt(const Flag& flag) const {
    return is_positional(flag) && std::ranges::count(flags_, "PROMPT", &Flag::names) > 0;
  }

  /// A flag may have its value attached, as in --temp=0 and -n8.
  void check_is_no_flag_or_has_value(const std::string& argument) const {
    if (!looks_like_flag(argument) || is_help_flag(argument)) return;
    const std::string name = argument.substr(0, argument.find('='));
    const bool is_long = argument[1] == '-';
    if (!is_word_with_one_dash(argument) && by_name_.contains(is_long ? name : name.substr(0, 2))) {
      return;
    }
    throw UsageError(fmt::format("unknown flag {}{}", name, suggest_flag(name, flags_)));
  }

  void add(const Flag& flag) {
    std::string names;
    std::string help = flag.help;
    for (const std::string_view name : names_of(flag)) {
      if (is_word_with_one_dash(name)) {
        help += fmt::format(" (also {})", name);
      } else {
        names.append(names.empty() ? "" : ",").append(name);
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
    for (const std::string_view name : names_of(flag)) by_name_[std::string(name)] = option;
  }

  CLI::App& app_;
  Flags flags_;
  std::map<const CLI::Option*, const Flag*> by_option_;
  std::map<std::string, const CLI::Option*> by_name_;
};

/// `group` is null for the program itself.
void print_commands(const CommandEntry* group) {
  const std::string name = group != nullptr ? fmt::format("lockstep {}", group->name) : "lockstep";
  std::string text = fmt::format("{}\nUsage: {} COMMAND [OPTIONS]\n\nCommands:\n",
                                 group != nullptr ? group->summary : kProgramSummary, name);
  for (const CommandEntry* entry : commands_in(group)) {
    text += fmt::format("  {:<14}{}\n", entry->word(), entry->summary);
  }
  text += fmt::format("\n`{} COMMAND --help` lists a command's flags.\n", name);
  if (group == nullptr) text += "`lockstep --version` prints the release.\n";
  print(text);
}

const CommandEntry& find_command(const CommandEntry* group, const std::string& typed) {
  std::vector<std::string_view> spellings;
  std::vector<std::string_view> meant;
  for (const CommandEntry* entry : commands_in(group)) {
    std::vector<std::string_view> names = words(entry->aliases);
    names.insert(names.begin(), entry->word());
    if (std::ranges::count(names, typed) > 0) return *entry;
    spellings.insert(spellings.end(), names.begin(), names.end());
    meant.resize(spellings.size(), entry->name);
  }
  spellings.emplace_back("version");
  meant.emplace_back("--version");
  const std::string suggestion = did_you_mean(without_dashes(typed), spellings, meant);
  throw UsageError(fmt::format(
      "{} is not a command{}", typed,
      suggestion.empty() && looks_like_flag(typed) ? "; flags go after the command" : suggestion));
}

/// Null if it printed the help.
std::unique_ptr<Command> parse_flags(const CommandEntry& entry,
                                     std::vector<std::string> arguments) {
  CLI::App app(std::string(entry.summary), fmt::format("lockstep {}", entry.name));
  app.allow_extras();
  app.allow_windows_style_options(false);  // Or a prompt could not start with a slash.
  app.get_formatter()->column_width(kHelpColumn);
  std::unique_ptr<Command> command = entry.make();
  const FlagSet flags(app, command->all_flags(), arguments);
  flags.respell(arguments);
  std::reverse(arguments.begin(), arguments.end());
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    print(app.help());
    return nullptr;
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }
  std::vector<std::string> extra = app.remaining();
  if (const auto mark = std::ranges::find(extra, "--"); mark != extra.end()) extra.erase(mark);
  flags.apply();
  if (!extra.empty()) command->take_extra(extra);
  return command;
}

/// The parser answers `help` itself. This gives it a place among the commands.
class HelpCommand : public Command {
 public:
  Flags flags() override {
    return {{"COMMAND", "COMMAND", "The command to describe", [](const std::string&) {}}};
  }
  void run() override { print_commands(nullptr); }
};

}  // namespace

void apply_typed(const Flag& flag, const std::string& value) {
  const std::string_view kind = trim(flag.value_name, "[]");
  // A host may be the path of a Unix socket.
  if (kind == "FILE" || kind == "DIR" || kind == "MODEL" || kind == "HOST") {
    return flag.apply(with_home_expanded(value));
  }
  if (flag.option != "lora") return flag.apply(value);
  std::vector<std::string> adapters = split_list(value);
  for (std::string& adapter : adapters) adapter = with_home_expanded(adapter);
  flag.apply(fmt::to_string(fmt::join(adapters, ",")));
}

bool is_word_with_one_dash(std::string_view name) {
  return name.size() > 2 && name[0] == '-' && is_letter(name[1]) &&
         std::ranges::all_of(name, [](char c) { return is_letter(c) || c == '-'; });
}

std::string did_you_mean(std::string_view typed, const std::vector<std::string_view>& spellings,
                         const std::vector<std::string_view>& meant) {
  auto found = std::ranges::find(spellings, closest_spelling(typed, spellings));
  if (found == spellings.end() && typed.size() >= 3) {
    found = std::ranges::find_if(spellings, [&](auto whole) { return whole.starts_with(typed); });
  }
  if (found == spellings.end()) return "";
  return fmt::format("; did you mean {}?", meant[found - spellings.begin()]);
}

std::string stray_arguments(std::span<const std::string> arguments) {
  return fmt::format("unexpected argument{}: {}", arguments.size() > 1 ? "s" : "",
                     fmt::join(arguments, " "));
}

void Command::take_extra(std::span<const std::string> arguments) {
  throw UsageError(stray_arguments(arguments));
}

Flags Command::all_flags() {
  Flags all = flags();
  if (std::ranges::count(all, "threads", &Flag::option) == 0) {
    static EngineOptions unused;
    all = std::move(all) + in_group("Options", flags_for(unused, {"threads"}));
  }
  all.push_back({"-v,--verbose", "", "Show the library's notices",
                 [](const std::string&) { show_log(LogLevel::debug); }});
  return all;
}

std::vector<const CommandEntry*> commands_in(const CommandEntry* group) {
  const std::string start = group != nullptr ? std::string(group->name) + " " : "";
  std::vector<const CommandEntry*> found;
  for (const CommandEntry& entry : all_commands()) {
    if (entry.name == start + std::string(entry.word())) found.push_back(&entry);
  }
  return found;
}

std::unique_ptr<Command> parse_command_line(std::vector<std::string> arguments) {
  const CommandEntry* entry = nullptr;
  bool wants_help = false;
  auto next = arguments.begin();
  for (; next != arguments.end() && (entry == nullptr || entry->make == nullptr); ++next) {
    if (entry == nullptr && *next == "--version") {
      print_line(fmt::format("lockstep {}", version()));
      return nullptr;
    }
    // In `help help` and `help --help`, the subject is that command itself.
    if (wants_help && entry == nullptr && is_help_flag(*next)) *next = "help";
    if (!wants_help && (*next == "help" || is_help_flag(*next))) {
      wants_help = true;
    } else {
      entry = &find_command(entry, *next);
    }
  }
  if (entry != nullptr && entry->make != nullptr) {
    arguments.erase(arguments.begin(), next);
    return parse_flags(*entry, wants_help ? std::vector<std::string>{"--help"} : arguments);
  }
  if (!wants_help) throw UsageError("a command is needed");
  print_commands(entry);
  return nullptr;
}

std::unique_ptr<Command> make_help() { return std::make_unique<HelpCommand>(); }

}  // namespace lockstep::cli
