#include "cli/chat/session.h"

#include <filesystem>

#include "base/error.h"
#include "cli/terminal/answer.h"
#include "cli/terminal/output.h"
#include "cli/terminal/progress_bar.h"
#include "hub/hub.h"
#include "options/tables.h"
#include "os/entry.h"

namespace lockstep::cli {
namespace {

/// Keeps the flags about the machine and the requests, and drops those that fit only one model.
EngineOptions for_other_model(EngineOptions options, const std::string& name) {
  const EngineOptions plain;
  for (const auto& row :
       options::table<EngineOptions>().only({"quant", "chat_template", "draft_model", "draft_quant",
                                             "self_draft_layers", "RoPE", "Media", "LoRA"})) {
    if (row.name != "mmproj_auto") row.copy(plain, options);
  }
  options.model = name;
  return options;
}

}  // namespace

ChatSession::ChatSession(const RequestFlags& flags, LineEditor& editor)
    : flags_(flags), editor_(editor), options_(flags.engine) {
  state.model = options_.model;
  state.system_prompt = flags.chat.system_prompt;
  state.enable_thinking = flags.chat.enable_thinking;
  state.media = flags.media;
  first_path_ = engine().info().facts.path;
  first_quant_ = engine().info().facts.quant;
  flags.check_media(engine());
  flags.load_session(engine());
  if (flags.print_settings) print_aside(engine().options().defaults.describe());
}

Engine& ChatSession::engine() {
  if (!engine_) engine_ = load_engine(options_);
  return *engine_;
}

void ChatSession::send(const std::string& text) {
  Message message = flags_.user_message(text, state.media);
  // The files go in afterwards, so that a marker in one stays text.
  message.content.insert(0, state.file_text);
  for (Attachment& item : message.attachments) item.offset += state.file_text.size();
  state.messages.push_back(std::move(message));
  state.media.clear();
  state.file_text.clear();
  state.attempt = 0;
  answer();
}

void ChatSession::regenerate() {
  take_back_answer();
  ++state.attempt;
  answer();
}

void ChatSession::undo() {
  take_back_answer();
  state.messages.pop_back();
}

void ChatSession::change_model(std::string name) {
  std::string named_quant;
  flags_.folder.resolve(name, named_quant);
  EngineOptions wanted = for_other_model(flags_.engine, name);
  wanted.quant = named_quant;
  bool is_first = false;
  {
    // A wrong name or a failed download shows while the present model is still loaded.
    ProgressBar bar;
    EngineOptions looking = wanted;
    looking.on_progress = bar.handler();
    looking.drafter_auto = false;  // Its room is known only once the present model has gone.
    is_first =
        name == flags_.engine.model || is_same_file(inspect_model(looking).facts.path, first_path_);
    if (is_first && name != flags_.engine.model && named_quant.empty()) {
      named_quant = hub::locate_model(name).load_quant;
    }
  }
  if (is_first) {
    wanted = flags_.engine;
    wanted.model = name;
    // A folder is one path at every quantisation, and the name may ask for another.
    if (!named_quant.empty()) wanted.quant = named_quant;
  }
  // Two models at once might not fit, and the second would get a smaller context.
  engine_.reset();
  engine_ = load_engine(wanted);
  options_ = std::move(wanted);
  is_first_model_ = is_first && engine_->info().facts.quant == first_quant_;
  state.model = options_.model;
}

std::string ChatSession::describe_model() {
  const ModelFacts& facts = engine().info().facts;
  return fmt::format("{} at {}, with a context of {} tokens", facts.name, facts.quant,
                     engine().options().context_length);
}

Params ChatSession::settle(const Params& params) {
  Params settled = params.over(engine().options().defaults);
  settled.validate();
  if (settled.n_choices != 1) fail(ErrorKind::invalid_argument, "{}", kOneAnswerAtATime);
  return settled;
}

void ChatSession::take_back_answer() {
  std::vector<Message>& messages = state.messages;
  while (!messages.empty() && messages.back().role != "user") messages.pop_back();
  if (messages.empty()) fail(ErrorKind::invalid_argument, "there is no message yet");
}

/// Goes on for as long as the model calls tools and their results are typed in.
void ChatSession::answer() {
  ChatOptions options = flags_.chat;
  options.system_prompt = state.system_prompt;
  options.enable_thinking = state.enable_thinking;
  while (true) {
    const Reply reply = generate(options);
    state.messages.push_back({.role = "assistant",
                              .content = reply.content,
                              .reasoning_content = reply.reasoning_content,
                              .tool_calls = reply.tool_calls});
    if (reply.tool_calls.empty()) return;
    for (const ToolCall& call : reply.tool_calls) {
      const std::optional<Entry> result = editor_.read("result> ");
      if (!result) return;
      state.messages.push_back(
          {.role = "tool", .content = result->text, .tool_call_id = call.id, .name = call.name});
    }
    // A required call has been made, and requiring another would never end.
    options.tool_choice = ToolChoice::automatic;
    options.tool_name.clear();
  }
}

Reply ChatSession::generate(const ChatOptions& options) {
  Params params = state.params;
  // With a fixed seed, only other noise makes /regen give another answer.
  params.choice_index = *settle(params).choice_index + state.attempt;
  params.return_progress = is_terminal(stderr);

  const InterruptGuard interrupts;
  const LineEditor::Pause pause(editor_);
  Generation generation = engine().chat(state.messages, params, options);
  follow(generation, Echo::whole_lines, interrupts);
  Reply reply = generation.reply();
  warn_of_cuts(generation.result());
  if (flags_.show_timings) show_statistics(generation.result());
  // The next run with these flags could not read another model's state.
  if (is_first_model_) flags_.save_session(engine(), generation.result());

  // A call that was cut short cannot be answered.
  const StopReason reason = generation.result().choices.front().stop_reason;
  if (reason != StopReason::end_token && reason != StopReason::stop_string) {
    reply.tool_calls.clear();
  }
  return reply;
}

}  // namespace lockstep::cli
