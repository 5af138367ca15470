// The command `manual`, which writes the man page from the commands' own flags.

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "cli/flags.h"
#include "cli/terminal/output.h"
#include "lockstep/version.h"

namespace lockstep::cli {
namespace {

constexpr std::string_view kManualEnd = R"(.SH ENVIRONMENT
.TP
.BR HF_HUB_CACHE ", " HF_HOME ", " HF_TOKEN ", " HF_ENDPOINT ", " HF_HUB_OFFLINE
The model cache and the hub, as for Hugging Face's own tools.
.TP
.B LOCKSTEP_API_KEY
The API keys of \fBserve\fR and \fBps\fR.
.TP
.B LOCKSTEP_NO_HISTORY
If it is not empty, \fBchat\fR keeps no history.
.TP
.B SOURCE_DATE_EPOCH
What a chat template's clock reads.
.SH FILES
.TP
.I \(ti/.cache/huggingface/hub
The installed models.
.TP
.I \(ti/.local/state/lockstep/history
The entries of earlier chats. \fBXDG_STATE_HOME\fR moves it.
.SH EXIT STATUS
0 for success, 1 for a failure, and 2 for wrong usage.
.SH SEE ALSO
The whole manual is in \fIshare/doc/lockstep\fR, under the installation's prefix.
)";

/// Text that roff prints as it is, so that flags and examples can be copied from the page. A long
/// list may break after any comma.
std::string roff(std::string_view text) {
  static const std::map<char, std::string_view> names = {
      {'\\', "\\e"},  {'-', "\\-"},   {'\'', "\\(aq"}, {'`', "\\(ga"},
      {'^', "\\(ha"}, {'~', "\\(ti"}, {'\n', " "},     {',', ",\\:"}};
  std::string plain = text.starts_with('.') ? "\\&" : "";
  for (const char c : text) names.contains(c) ? plain += names.at(c) : plain += c;
  return plain;
}

std::string manual_entry(const Flag& flag) {
  const std::string names = roff(fmt::to_string(fmt::join(names_of(flag), ", ")));
  const bool has_value = !flag.value_name.empty() && !is_positional(flag);
  return fmt::format(".TP\n\\fB{}\\fR{}\n{}\n", names,
                     has_value ? " \\fI" + roff(flag.value_name) + "\\fR" : "", roff(flag.help));
}

std::string manual_usage(const CommandEntry& entry, const Flags& flags) {
  std::string usage = fmt::format("lockstep {} [OPTIONS]", entry.name);
  for (const Flag& flag : flags) {
    if (!is_positional(flag)) continue;
    const std::string name = flag.names + (flag.value_name.ends_with("...") ? "..." : "");
    usage += flag.required ? " " + name : " [" + name + "]";
  }
  return usage;
}

/// Many commands share whole groups of flags. Each group is printed once, and then referred to.
class ManualWriter {
 public:
  std::string section(const CommandEntry& entry) {
    const std::unique_ptr<Command> command = entry.make();
    const Flags flags = command->all_flags();
    std::vector<std::string> groups = {"Options"};
    std::map<std::string, std::string> text_of;
    for (const Flag& flag : flags) {
      if (std::ranges::count(groups, flag.group) == 0) groups.push_back(flag.group);
      text_of[flag.group] += manual_entry(flag);
    }
    std::string text = fmt::format(".SH \"{}\"\n.B {}\n.PP\n{}.\n", ascii_upper(entry.name),
                                   roff(manual_usage(entry, flags)), roff(entry.summary));
    std::map<std::string_view, std::vector<std::string>> shared_with;
    for (const std::string& group : groups) {
      const auto [first, is_new] = first_with_.emplace(text_of[group], entry.name);
      if (group == "Options") {
        text += text_of[group];
      } else if (is_new) {
        text += fmt::format(".SS {}\n{}", roff(group), text_of[group]);
      } else {
        shared_with[first->second].push_back(roff(group));
      }
    }
    for (const auto& [other, names] : shared_with) {
      text += fmt::format(".SS As in {}\n{}.\n", other, fmt::join(names, "; "));
    }
    return text;
  }

 private:
  std::map<std::string, std::string_view> first_with_;  // the first command with a group's text
};

class ManualCommand : public Command {
 public:
  Flags flags() override { return {}; }

  void run() override {
    std::string list;
    std::string sections;
    ManualWriter writer;
    for (const CommandEntry& entry : all_commands()) {
      if (entry.make == nullptr) continue;
      list += fmt::format(".TP 15\n.B {}\n{}\n", entry.name, roff(entry.summary));
      sections += writer.section(entry);
    }
    print(
        fmt::format(".TH LOCKSTEP 1 \"\" \"lockstep {}\"\n.nh\n.ad l\n"
                    ".SH NAME\nlockstep \\- run language models locally\n"
                    ".SH SYNOPSIS\n.B lockstep\n.I COMMAND\n.RI [ OPTIONS ]\n"
                    ".SH DESCRIPTION\n{}\n.SH COMMANDS\n{}{}{}",
                    version(), kProgramSummary, list, sections, kManualEnd));
  }
};

}  // namespace

std::unique_ptr<Command> make_manual() { return std::make_unique<ManualCommand>(); }

}  // namespace lockstep::cli
