// The command `run`.

#include <fmt/ranges.h>

#include "base/log.h"
#include "cli/commands/chat.h"
#include "cli/flags.h"
#include "cli/model_argument.h"
#include "cli/request_flags.h"
#include "cli/terminal/answer.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "os/environment.h"

namespace lockstep::cli {
namespace {

class RunCommand : public Command {
 public:
  Flags flags() override {
    const Apply add_argument = [this](const std::string& text) { arguments_.push_back(text); };
    const Flags own = {
        {"MODEL", "MODEL",
         "The same as -m, if it is a model's path or name, and otherwise the prompt. Alone on a "
         "terminal, it starts a chat",
         add_argument},
        {"PROMPT", "TEXT", "What to ask. It follows any text from standard input and -f",
         add_argument},
        {"-p,--prompt", "TEXT", "The same as PROMPT, but never taken for a model",
         [this](const std::string& text) { set_prompt(text); }},
        {"-f,--file", "FILE", "Read the prompt, or the text before PROMPT, from a file",
         [this](const std::string& path) {
           if (file_text_) throw UsageError("the prompt's file is given twice");
           file_text_ = read_nonempty_input(path);
         }},
        {"--request", "FILE",
         "Read a whole request as JSON: a prompt or messages, and fields that override the flags",
         [this](const std::string& path) { request_json_ = read_input(path); }},
        {"--raw", "", "Continue the prompt as it is, without the chat template",
         assign(raw_, true)},
        {"--prefill", "TEXT", "The start of the answer, for the model to continue",
         store(prefill_)},
        {"--infill-suffix", "TEXT", "Fill in the gap between the prompt and this text",
         store(suffix_)},
        {"--infill-suffix-file", "FILE", "The same, from a file",
         [this](const std::string& path) { suffix_ = read_input(path); }},
        {"--spm-infill", "", "For models that take the suffix before the prefix",
         assign(suffix_first_, true)},
        {"--json", "", "Print the /completion result, with tokens", assign(json_, true)},
    };
    return watched(own + shared_.flags(), [this](const Flag& flag, const std::string& value) {
      flag_reads_stdin_ |= flag.value_name == "FILE" && names_stdin(value);
    });
  }

  void take_extra(std::span<const std::string> arguments) override {
    arguments_.insert(arguments_.end(), arguments.begin(), arguments.end());
  }

  void run() override {
    assign_arguments();
    check_flags();
    shared_.folder.resolve(shared_.engine);
    if (asks_for_chat()) return hold_chat(shared_);
    const WarningCollector warnings;  // generate() puts them in the result.
    if (prompt_is_given() && !flag_reads_stdin_) piped_.wait();
    Request request = read_request();

    Engine engine = load_engine(shared_.engine);
    shared_.check_media(engine);
    shared_.load_session(engine);
    if (piped_.take_if_arrived()) request = read_request();
    if (request_json_ && !flag_reads_stdin_) warn_of_unread_input();
    if (json_) request.params.return_tokens = true;
    if (is_terminal(stderr)) request.params.return_progress = true;
    const InterruptGuard interrupts;
    Generation generation = engine.generate(request.prompt, request.params);
    if (shared_.print_settings) print_aside(generation.request().params.describe());
    follow(generation, json_ ? Echo::off : Echo::exact, interrupts);

    piped_.check_none_is_late();
    if (json_) print_line(generation.to_json());
    warn_of_cuts(generation.result());
    if (shared_.show_timings && !json_) show_statistics(generation.result());
    shared_.save_session(engine, generation.result());
    if (interrupts.interrupted()) fail(ErrorKind::cancelled, "interrupted");
  }

 private:
  void set_prompt(const std::string& text) {
    if (prompt_) throw UsageError("the prompt is given twice");
    prompt_ = text;
  }

  /// The first may be the model. As in Ollama, the words after a model need no quotes.
  void assign_arguments() {
    if (arguments_.empty()) return;
    const auto rest = std::span(arguments_).subspan(1);
    if (!shared_.model_is_named && names_model(arguments_.front(), shared_.folder.path)) {
      model_argument_ = shared_.engine.model = with_home_expanded(arguments_.front());
      if (!rest.empty()) set_prompt(fmt::to_string(fmt::join(rest, " ")));
    } else if (rest.empty()) {
      set_prompt(arguments_.front());
    } else {
      throw UsageError(fmt::format(
          "{}; {}a prompt of several words needs quotes", stray_arguments(rest),
          shared_.model_is_named ? "" : fmt::format("'{}' is no model, and ", arguments_.front())));
    }
  }

  bool asks_for_chat() const {
    const bool is_about_one_answer =
        prompt_is_given() || request_json_ || raw_ || prefill_ || suffix_ || json_;
    return model_argument_ && !is_about_one_answer && is_terminal(stdin) && is_terminal(stdout);
  }

  void check_flags() const {
    shared_.check();
    if (request_json_ && (prompt_is_given() || raw_ || prefill_ || suffix_ ||
                          shared_.chat.system_prompt || !shared_.media.empty())) {
      throw UsageError("--request holds the whole prompt, so no other flag may add to it");
    }
    if (suffix_ && !shared_.media.empty())
      throw UsageError("--infill-suffix takes no image or sound");
    if (suffix_first_ && !suffix_) throw UsageError("--spm-infill needs --infill-suffix");
    if (raw_ && !suffix_ && prefill_) {
      throw UsageError("--prefill is for a chat; with --raw, end the prompt with that text");
    }
    if (raw_ || suffix_) refuse_chat_flags();
  }

  void refuse_chat_flags() const {
    if (shared_.last_chat_flag.empty()) return;
    throw UsageError(shared_.last_chat_flag + " is for a chat, and this prompt is not one");
  }

  bool prompt_is_given() const { return prompt_ || file_text_; }

  /// Standard input, the file and the argument, in that order. A chat's message has a blank line
  /// between them, and any other prompt has them exactly as they are.
  std::string join_prompt() const {
    const bool is_chat = !raw_ && !suffix_;
    std::string text;
    for (const std::string& part : {piped_.text(), file_text_.value_or("")}) {
      if (without_last_newline(part).empty()) continue;
      text += is_chat ? without_last_newline(part) + "\n\n" : part;
    }
    if (!prompt_.value_or("").empty()) return text + *prompt_;
    return without_last_newline(is_chat ? without_last_newline(text) : text);
  }

  std::string read_prompt() const {
    if (prompt_is_given()) return join_prompt();
    std::string text = is_terminal(stdin) ? "" : read_input("-");
    if (text.empty()) {
      throw UsageError(fmt::format(
          "give a prompt as an argument, with -f, or on standard input{}",
          model_argument_
              ? fmt::format("; '{}' is taken as the model, unless it follows -p", *model_argument_)
              : ""));
    }
    // A raw prompt from another program, such as `template`, may need its last newline.
    return raw_ || suffix_ ? text : without_last_newline(std::move(text));
  }

  Request read_request() const {
    if (request_json_) {
      Request request = Request::from_json(*request_json_, shared_.chat);
      if (!std::holds_alternative<Conversation>(request.prompt)) refuse_chat_flags();
      return request;
    }
    if (suffix_) {
      return {Infill{.prefix = read_prompt(),
                     .suffix = *suffix_,
                     .middle = prefill_.value_or(""),
                     .suffix_first = suffix_first_}};
    }
    if (raw_ && !shared_.media.empty()) return {MediaPrompt{read_prompt(), shared_.media}};
    if (raw_) return {read_prompt()};

    std::vector<Message> messages = {shared_.user_message(read_prompt(), shared_.media)};
    if (prefill_) messages.push_back({.role = "assistant", .content = *prefill_});
    return {Conversation{std::move(messages), shared_.chat}};
  }

  RequestFlags shared_;
  std::vector<std::string> arguments_;
  std::optional<std::string> model_argument_;
  std::optional<std::string> prompt_;
  std::optional<std::string> file_text_;
  PipedText piped_;
  std::optional<std::string> request_json_;
  std::optional<std::string> prefill_;
  std::optional<std::string> suffix_;
  bool flag_reads_stdin_ = false;
  bool suffix_first_ = false;
  bool raw_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_run() { return std::make_unique<RunCommand>(); }

}  // namespace lockstep::cli
