#include "cli/terminal/answer.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "cli/terminal/output.h"
#include "protocol/result.h"

namespace lockstep::cli {
namespace {

/// Prints one choice, with each change between reasoning, content and calls on a new line.
class ChoicePrinter {
 public:
  void add(const ReplyDelta& delta) {
    if (!delta.reasoning_content.empty()) {
      print_aside(delta.reasoning_content);
      in_reasoning_ = true;
    }
    if (delta.content.empty()) return;
    if (std::exchange(in_reasoning_, false)) end_line();
    print(delta.content);
    content_line_is_open_ = !delta.content.ends_with('\n');
  }

  /// Each call is a line of JSON, as in OpenAI's `tool_calls`.
  void finish(const Reply& reply, bool more_follow) {
    if (in_reasoning_) end_line();
    if (content_line_is_open_ && (more_follow || !reply.tool_calls.empty())) print("\n");
    for (const Json& call : protocol::message_json(reply).value("tool_calls", Json::array())) {
      print_line(dump_json(call));
    }
    end_line();
  }

 private:
  bool in_reasoning_ = false;
  bool content_line_is_open_ = false;
};

void show_prompt_progress(const PromptProgress& progress) {
  if (!is_terminal(stderr) || progress.processed == progress.total) return;
  show_status(
      fmt::format("Reading the prompt: {} of {} tokens", progress.processed, progress.total));
}

}  // namespace

void follow(Generation& generation, Echo echo, const InterruptGuard& interrupts) {
  const int choices = generation.request().params.n_choices;
  // The choices run together. The first is streamed, and the others wait here for their turn.
  std::vector<std::vector<ReplyDelta>> held(choices);
  ChoicePrinter printer;
  while (true) {
    if (interrupts.interrupted()) generation.cancel();
    if (!generation.ready(std::chrono::milliseconds(50))) continue;
    std::optional<Chunk> chunk = generation.next();
    if (!chunk) break;
    if (chunk->kind == Event::Kind::progress) show_prompt_progress(chunk->progress);
    if (echo == Echo::off) continue;
    chunk->choice == 0 ? printer.add(chunk->delta)
                       : held[chunk->choice].push_back(std::move(chunk->delta));
  }
  if (echo == Echo::off) return;
  for (int choice = 0; choice < choices; ++choice) {
    if (choice > 0) note(fmt::format("--- choice {} of {}", choice + 1, choices));
    for (const ReplyDelta& delta : held[choice]) printer.add(delta);
    const bool more_follow = choice + 1 < choices || echo == Echo::whole_lines;
    std::exchange(printer, {}).finish(generation.reply(choice), more_follow);
  }
}

void warn_of_cuts(const Result& result) {
  for (const Completion& completion : result.choices) {
    if (completion.stop_reason == StopReason::context_full) {
      note(
          fmt::format("warning: the answer stops here because the context of {} tokens is full; "
                      "see -c and --context-shift",
                      result.context_length));
    }
    if (completion.truncated) {
      note(fmt::format("warning: earlier tokens were dropped to fit the context of {}",
                       result.context_length));
    }
  }
}

void show_statistics(const Result& result) {
  for (const Completion& completion : result.choices) {
    const Timings& timings = completion.timings;
    std::string line = fmt::format("prompt: {} tokens", timings.cache_n + timings.prompt_n);
    if (timings.cache_n > 0) line += fmt::format(" ({} cached)", timings.cache_n);
    line += fmt::format(", {:.1f} tokens/s | answer: {} tokens", timings.prompt_per_second(),
                        timings.predicted_n);
    if (const DraftStatistics& draft = completion.draft; draft.drafted > 0) {
      line += fmt::format(" ({} of {} drafted)", draft.accepted, draft.drafted);
    }
    end_line();
    print_aside(fmt::format("[{}, {:.1f} tokens/s | seed {}]\n", line,
                            timings.predicted_per_second(), result.seed));
  }
}

}  // namespace lockstep::cli
