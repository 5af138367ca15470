// The command `chat`.

#include "base/error.h"
#include "base/strings.h"
#include "cli/flags.h"
#include "cli/request_flags.h"
#include "cli/terminal/answer.h"
#include "cli/terminal/line_editor.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"

namespace lockstep::cli {
namespace {

constexpr std::string_view kChatHelp =
    "Ctrl-C stops an answer. End a line with \\ to go on to the next.\n"
    "  /image FILE, /audio FILE\n"
    "          attach a file to the next message\n"
    "  /regen  answer the last message again\n"
    "  /undo   take back the last message and its answer\n"
    "  /clear  start again\n"
    "  /exit   leave, as Ctrl-D does";

class Chat {
 public:
  explicit Chat(const RequestFlags& flags)
      : flags_(flags), engine_(load_engine(flags.engine)), media_(flags.media) {}

  void run() {
    flags_.load_session(engine_);
    if (flags_.print_settings) print_aside(engine_.options().defaults.describe());
    if (interactive_) {
      const ModelFacts& facts = engine_.info().facts;
      note(fmt::format("{} at {}, with a context of {} tokens. /help lists the commands.",
                       facts.name, facts.quant, engine_.options().context_length));
    }
    while (const std::optional<std::string> entry = editor_.read("> ")) {
      if (*entry == "/exit" || *entry == "/quit") return;
      take_turn(*entry);
    }
  }

 private:
  /// A person can recover from a failed turn; a script should hear of it.
  void take_turn(const std::string& entry) {
    std::vector<Message> before = messages_;
    try {
      obey(entry);
    } catch (const Error& error) {
      if (!interactive_) throw;
      messages_ = std::move(before);
      note(fmt::format("error: {}\nThe conversation is as it was. /clear starts again.",
                       error.what()));
    }
  }

  void obey(const std::string& entry) {
    if (entry == "/help") {
      note(kChatHelp);
    } else if (entry == "/clear") {
      messages_.clear();
      media_.clear();
    } else if (entry.starts_with("/image ") || entry.starts_with("/audio ")) {
      attach(std::string_view(entry).substr(entry.find(' ')));
    } else if (entry == "/undo") {
      take_back_answer();
      messages_.pop_back();
    } else if (entry == "/regen") {
      take_back_answer();
      ++attempt_;
      answer();
    } else if (entry.find_first_not_of(" \t\n") != std::string::npos) {
      messages_.push_back(flags_.user_message(entry, media_));
      media_.clear();
      attempt_ = 0;
      answer();
    }
  }

  void attach(std::string_view path) {
    if (flags_.engine.mmproj.empty()) {
      fail(ErrorKind::unsupported, "a file needs the model's projector; name it with --mmproj");
    }
    media_.push_back(Media::from_file(trim(path)));
  }

  void take_back_answer() {
    while (!messages_.empty() && messages_.back().role != "user") messages_.pop_back();
    if (messages_.empty()) fail(ErrorKind::invalid_argument, "there is no message yet");
  }

  /// Goes on for as long as the model calls tools and their results are typed in.
  void answer() {
    ChatOptions options = flags_.chat;
    while (true) {
      const Reply reply = generate(options);
      messages_.push_back({.role = "assistant",
                           .content = reply.content,
                           .reasoning_content = reply.reasoning_content,
                           .tool_calls = reply.tool_calls});
      if (reply.tool_calls.empty()) return;
      for (const ToolCall& call : reply.tool_calls) {
        const std::optional<std::string> result = editor_.read("result> ");
        if (!result) return;
        messages_.push_back(
            {.role = "tool", .content = *result, .tool_call_id = call.id, .name = call.name});
      }
      // A required call has been made, and requiring another would never end.
      options.tool_choice = ToolChoice::automatic;
      options.tool_name.clear();
    }
  }

  Reply generate(const ChatOptions& options) {
    Params params;
    // With a fixed seed, only other noise makes /regen give another answer.
    params.choice_index = *flags_.engine.defaults.choice_index + attempt_;
    params.return_progress = is_terminal(stderr);

    const InterruptGuard interrupts;
    Generation generation = engine_.chat(messages_, params, options);
    follow(generation, Echo::whole_lines, interrupts);
    Reply reply = generation.reply();
    warn_of_cuts(generation.result());
    if (flags_.show_timings) show_statistics(generation.result());
    flags_.save_session(engine_, generation.result());

    // A call that was cut short cannot be answered.
    const StopReason reason = generation.result().choices.front().stop_reason;
    if (reason != StopReason::end_token && reason != StopReason::stop_string) {
      reply.tool_calls.clear();
    }
    return reply;
  }

  const RequestFlags& flags_;
  const bool interactive_ = is_terminal(stdin);
  Engine engine_;
  LineEditor editor_;
  std::vector<Message> messages_;
  std::vector<Media> media_;  // for the next message
  int attempt_ = 0;           // at the last message
};

class ChatCommand : public Command {
 public:
  Flags flags() override { return flags_.flags(); }

  void run() override {
    flags_.check();
    if (flags_.engine.defaults.n_choices != 1) {
      throw UsageError("a chat has one answer at a time; /regen gives another");
    }
    Chat(flags_).run();
  }

 private:
  RequestFlags flags_;
};

}  // namespace

std::unique_ptr<Command> make_chat() { return std::make_unique<ChatCommand>(); }

}  // namespace lockstep::cli
