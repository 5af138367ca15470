// The command `completions`, which writes a shell's script from the commands' own flags.
//
// Each script knows the commands, their flags and what each flag takes. It calls the program only
// for the names of the installed models.

#include <fmt/ranges.h>

#include "cli/flags.h"
#include "cli/terminal/output.h"

namespace lockstep::cli {
namespace {

/// What may be offered for the value of a flag or a positional argument.
struct Offer {
  bool models = false;
  bool files = false;
  bool folders = false;
  std::string words;  // separated by spaces
};

std::string command_words(const CommandEntry* group) {
  std::vector<std::string_view> names;
  for (const CommandEntry* entry : commands_in(group)) names.push_back(entry->word());
  return fmt::to_string(fmt::join(names, " "));
}

Offer offer_for(const Flag& flag) {
  const std::string_view value = trim(flag.value_name, "[].");
  if (value == "COMMAND") return {.words = command_words(nullptr)};
  if (contains(value, "|")) return {.words = fmt::to_string(fmt::join(words(value, "|"), " "))};
  return {.models = value == "MODEL" || value == "INSTALLED",
          .files = value == "MODEL" || value == "FILE" || value.starts_with("PATH"),
          .folders = value == "DIR"};
}

bool takes_value(const Flag& flag) { return !flag.value_name.empty(); }

/// The first sentence, since a menu has one line for each flag.
std::string_view brief(std::string_view help) {
  return trim_end(help.substr(0, help.find(". ")), ".");
}

std::string escaped(std::string_view text, std::string_view special) {
  std::string result;
  for (const char c : text) result.append(special.find(c) != special.npos ? 1 : 0, '\\') += c;
  return result;
}

/// Calls `visit` with each command that has flags, and those flags.
void each_command(const std::function<void(const CommandEntry&, const Flags&)>& visit) {
  for (const CommandEntry& entry : all_commands()) {
    if (entry.make == nullptr) continue;
    const std::unique_ptr<Command> command = entry.make();
    visit(entry, command->all_flags() + Flags{{"-h,--help", "", "Show the help"}});
  }
}

std::vector<std::string_view> spellings_of(const CommandEntry& entry) {
  std::vector<std::string_view> names = words(entry.aliases);
  names.insert(names.begin(), entry.name);
  return names;
}

std::vector<const CommandEntry*> command_groups() {
  std::vector<const CommandEntry*> groups;
  for (const CommandEntry& entry : all_commands()) {
    if (entry.make == nullptr) groups.push_back(&entry);
  }
  return groups;
}

std::string group_names(std::string_view separator) {
  std::vector<std::string_view> names;
  for (const CommandEntry* group : command_groups()) names.push_back(group->name);
  return fmt::to_string(fmt::join(names, separator));
}

// Bash splits words at = and :, so the script reads the line itself, and takes from each reply
// what Bash counts as earlier words. A model's name stays away from compgen, which would expand it.
constexpr std::string_view kBashScript = R"sh(# Bash completion for lockstep.
_lockstep() {{
  local line=${{COMP_LINE:0:COMP_POINT}} typed name command= flags= words= models= files=
  read -ra typed <<<"$line"
  [[ $line == *[[:space:]] ]] && typed+=("")
  local current=${{typed[-1]}} previous=${{typed[-2]}}
  [[ $current == --*=* ]] && previous=${{current%%=*}} current=${{current#*=}}
  ((${{#typed[@]}} > 2)) && command=${{typed[1]}}
  case $command in {groups}) ((${{#typed[@]}} > 3)) && command+=" ${{typed[2]}}" ;; esac
  case $command in
{cases}  esac
  [[ $current == -* ]] && words=$flags models= files=
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
  [[ $models ]] && while IFS= read -r name; do
    printf -v name %q "$name"
    [[ $name == "$current"* ]] && COMPREPLY+=("$name")
  done < <(command lockstep list --quiet 2>/dev/null)
  if [[ $current == *:* && $COMP_WORDBREAKS == *:* ]]; then
    COMPREPLY=("${{COMPREPLY[@]#"${{current%:*}}:"}}")
  fi
  if [[ $files && ${{#COMPREPLY[@]}} == 0 ]]; then compopt -o "$files" 2>/dev/null; fi
  return 0
}}
complete -F _lockstep lockstep
)sh";

std::string bash_action(const Offer& offer) {
  std::string action = offer.words.empty() ? ":" : fmt::format("words='{}'", offer.words);
  if (offer.files || offer.folders) action = offer.files ? "files=default" : "files=dirnames";
  return offer.models ? "models=1; " + action : action;
}

std::string bash_script() {
  std::string cases =
      fmt::format("    '') words='{}' flags='--help --version' ;;\n", command_words(nullptr));
  for (const CommandEntry* group : command_groups()) {
    cases += fmt::format("    {}) words='{}' flags=--help ;;\n", group->name, command_words(group));
  }
  each_command([&](const CommandEntry& entry, const Flags& flags) {
    std::vector<std::string_view> all_names;
    std::string values;
    std::string positional;
    for (const Flag& flag : flags) {
      const std::string action = bash_action(offer_for(flag));
      const std::vector<std::string_view> names = names_of(flag);
      if (is_positional(flag)) {
        positional += action + "; ";
        continue;
      }
      all_names.insert(all_names.end(), names.begin(), names.end());
      if (takes_value(flag))
        values += fmt::format("        {}) {} ;;\n", fmt::join(names, "|"), action);
    }
    cases += fmt::format(
        "    '{}')\n      flags='{}'\n      case $previous in\n{}        *) {}: ;;\n      esac "
        ";;\n",
        fmt::join(spellings_of(entry), "'|'"), fmt::join(all_names, " "), values, positional);
  });
  return fmt::format(kBashScript, fmt::arg("groups", group_names("|")), fmt::arg("cases", cases));
}

constexpr std::string_view kZshScript = R"sh(#compdef lockstep
_lockstep_installed() {{
  local -a models=(${{(f)"$(command lockstep list --quiet 2>/dev/null)"}})
  compadd "$@" -a models
}}
_lockstep_models() {{ _alternative 'models:model:_lockstep_installed' 'files:file:_files' }}
_lockstep() {{
  local name
  local -a entries
  while ((CURRENT > 2)) && [[ $name == (|{groups}) ]]; do
    name+=${{name:+ }}$words[2]
    shift words
    ((CURRENT--))
  done
  case $name in
{cases}  esac
}}
# This file may be loaded from $fpath, or be sourced.
if [[ $funcstack[1] == _lockstep ]]; then _lockstep "$@"; else compdef _lockstep lockstep; fi
)sh";

std::string zsh_quoted(std::string_view text) {
  std::string quoted = "'";
  for (const char c : text) c == '\'' ? quoted += R"('\'')" : quoted += c;
  return quoted + "'";
}

/// The part of a specification for _arguments that describes a value.
std::string zsh_value(const Flag& flag) {
  const Offer offer = offer_for(flag);
  // A blank action shows the value's name, but then Zsh inserts no flag in that place.
  const char* nothing = is_positional(flag) ? "{false}" : " ";
  std::string action = offer.words.empty() ? nothing : "(" + offer.words + ")";
  if (offer.files || offer.folders) action = offer.files ? "_files" : "_files -/";
  if (offer.models) action = offer.files ? "_lockstep_models" : "_lockstep_installed";
  return fmt::format(":{}:{}", escaped(flag.value_name, ":"), action);
}

std::string zsh_commands(const CommandEntry* group) {
  std::string text =
      fmt::format("    '{}')\n      entries=(\n", group != nullptr ? group->name : "");
  for (const CommandEntry* entry : commands_in(group)) {
    text += "        " + zsh_quoted(fmt::format("{}:{}", entry->word(), entry->summary)) + "\n";
  }
  return text + "      )\n      _describe command entries ;;\n";
}

std::string zsh_script() {
  std::string cases = zsh_commands(nullptr);
  for (const CommandEntry* group : command_groups()) cases += zsh_commands(group);
  each_command([&](const CommandEntry& entry, const Flags& flags) {
    cases += fmt::format("    '{}') _arguments -S", fmt::join(spellings_of(entry), "'|'"));
    const auto add = [&](const std::string& spec) { cases += " \\\n      " + zsh_quoted(spec); };
    for (const Flag& flag : flags) {
      if (is_positional(flag)) {
        add((flag.value_name.ends_with("...") ? "*" : "") + zsh_value(flag));
        continue;
      }
      const std::string value = !takes_value(flag)                 ? ""
                                : flag.value_name.starts_with('[') ? ":" + zsh_value(flag)
                                                                   : zsh_value(flag);
      for (const std::string_view name : names_of(flag)) {
        add(fmt::format("*{}{}[{}]{}", name, takes_value(flag) && name.starts_with("--") ? "=" : "",
                        escaped(brief(flag.help), "[]:\\"), value));
      }
    }
    cases += " ;;\n";
  });
  return fmt::format(kZshScript, fmt::arg("groups", group_names("|")), fmt::arg("cases", cases));
}

constexpr std::string_view kFishScript = R"sh(# Fish completion for lockstep.
function __lockstep_in
    set -l typed (commandline -opc)
    set -l name "$typed[2]"
    if contains -- "$name" {groups}; and set -q typed[3]
        set name "$name $typed[3]"
    end
    contains -- "$name" $argv
end
complete -c lockstep -f
complete -c lockstep -n "__lockstep_in ''" -l help -l version
{rules})sh";

std::string fish_quoted(std::string_view text) { return "'" + escaped(text, "'\\") + "'"; }

std::string fish_rule(const Flag& flag) {
  std::string rule;
  if (!is_positional(flag)) {
    for (const std::string_view name : names_of(flag)) {
      const char kind = name.starts_with("--") ? 'l' : is_word_with_one_dash(name) ? 'o' : 's';
      rule += fmt::format(" -{} {}", kind, trim(name, "-"));
    }
    rule += " -d " + fish_quoted(brief(flag.help));
    if (!takes_value(flag)) return rule;
    rule += " -r";
  }
  const Offer offer = offer_for(flag);
  if (!offer.words.empty()) rule += " -a " + fish_quoted(offer.words);
  if (offer.models) rule += " -a '(command lockstep list --quiet 2>/dev/null)'";
  if (offer.folders) rule += " -a '(__fish_complete_directories)'";
  return rule + (offer.files ? " -F" : " -f");
}

std::string fish_script() {
  std::string rules;
  const auto add_commands = [&](const CommandEntry* group) {
    for (const CommandEntry* entry : commands_in(group)) {
      rules += fmt::format("complete -c lockstep -n \"__lockstep_in '{}'\" -a {} -d {}\n",
                           group != nullptr ? group->name : "", entry->word(),
                           fish_quoted(entry->summary));
    }
  };
  add_commands(nullptr);
  for (const CommandEntry* group : command_groups()) add_commands(group);
  each_command([&](const CommandEntry& entry, const Flags& flags) {
    for (const Flag& flag : flags) {
      // A rule that offers no files would take back those of another argument.
      if (is_positional(flag) && fish_rule(flag) == " -f") continue;
      rules += fmt::format("complete -c lockstep -n \"__lockstep_in '{}'\"{}\n",
                           fmt::join(spellings_of(entry), "' '"), fish_rule(flag));
    }
  });
  return fmt::format(kFishScript, fmt::arg("groups", group_names(" ")), fmt::arg("rules", rules));
}

class CompletionsCommand : public Command {
 public:
  Flags flags() override {
    const Apply choose = [this](const std::string& name) {
      shell_ = parse_choice(name, {"bash", "zsh", "fish"});
    };
    return {{.names = "SHELL",
             .value_name = "bash|zsh|fish",
             .help = "The shell to write the script for",
             .apply = choose,
             .required = true}};
  }

  void run() override {
    print(shell_ == "bash" ? bash_script() : shell_ == "zsh" ? zsh_script() : fish_script());
  }

 private:
  std::string shell_;
};

}  // namespace

std::unique_ptr<Command> make_completions() { return std::make_unique<CompletionsCommand>(); }

}  // namespace lockstep::cli
