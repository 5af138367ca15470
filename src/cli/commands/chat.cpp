#include "cli/commands/chat.h"

#include "base/log.h"
#include "base/strings.h"
#include "cli/chat/slash_commands.h"
#include "cli/flags.h"
#include "cli/terminal/output.h"
#include "os/console.h"

namespace lockstep::cli {
namespace {

/// False to leave. A person can recover from a failed entry; a script should hear of it.
bool take_turn(const Entry& entry, ChatSession& session) {
  ChatState before = session.state;
  const bool is_command = is_slash_command(entry);
  try {
    if (is_command) return obey_slash_command(entry.text, session);
    if (!trim(entry.text).empty()) session.send(entry.text);
  } catch (const std::runtime_error& error) {
    if (!is_terminal(stdin)) throw;
    session.state = std::move(before);
    note(fmt::format("error: {}", error.what()));
    if (!is_command) note("The conversation is as it was. /clear starts again.");
  }
  return true;
}

class ChatCommand : public Command {
 public:
  Flags flags() override {
    const Flag no_history = {"--no-history", "", "Neither read nor keep the entries of other runs",
                             assign(keeps_history_, false)};
    return with_positional_model(Flags{no_history} + flags_.flags());
  }

  void run() override {
    flags_.check();
    flags_.folder.resolve(flags_.engine);
    hold_chat(flags_, keeps_history_);
  }

 private:
  RequestFlags flags_;
  bool keeps_history_ = true;
};

}  // namespace

void hold_chat(const RequestFlags& flags, bool keeps_history) {
  if (flags.engine.defaults.n_choices != 1) throw UsageError(std::string(kOneAnswerAtATime));
  LineEditor editor(keeps_history);
  ChatSession session(flags, editor);
  if (is_terminal(stdin)) note(session.describe_model() + ". /help lists the commands.");
  while (const std::optional<Entry> entry = editor.read("> ")) {
    if (!take_turn(*entry, session)) break;
  }
  if (!session.state.file_text.empty()) {
    notify(LogLevel::warning, "no message followed /read, so its file was not sent");
  }
}

std::unique_ptr<Command> make_chat() { return std::make_unique<ChatCommand>(); }

}  // namespace lockstep::cli
