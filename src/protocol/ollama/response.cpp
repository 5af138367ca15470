#include "protocol/ollama/response.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "base/calendar.h"

namespace lockstep::protocol {
namespace {

/// Clients divide by a duration, so it is never 0.
std::int64_t to_nanoseconds(double milliseconds) {
  return std::max<std::int64_t>(std::llround(milliseconds * 1e6), 1);
}

/// The fields of every line. /api/chat has the text in a message, and /api/generate beside them.
Json ollama_line(const CallContext& call, OllamaRoute route, std::string_view model,
                 const std::string& content, const std::string& thinking) {
  Json line = {{"model", model}, {"created_at", format_utc(kRfc3339, call.created)}};
  if (route == OllamaRoute::chat) {
    line["message"] = {{"role", "assistant"}, {"content", content}};
    if (!thinking.empty()) line["message"]["thinking"] = thinking;
  } else {
    line["response"] = content;
    if (!thinking.empty()) line["thinking"] = thinking;
  }
  line["done"] = false;
  return line;
}

class OllamaResponse : public Response {
 public:
  OllamaResponse(const CallContext& call, Delivery delivery, OllamaForm form)
      : Response(call, delivery), form_(std::move(form)) {
    if (form_.syntax) parser_.emplace(form_.syntax);
  }

 private:
  void begin() override {
    if (form_.expects_thinking && params().reasoning_budget_end_tags->empty()) {
      notify(LogLevel::warning, "think has no effect: it needs a chat, and a model that thinks");
    }
  }

  void write_chunk(const Chunk& chunk) override {
    const ReplyDelta delta = parser_ ? parse(chunk) : chunk.delta;
    if (!delivery_.stream) return;
    LazyObject piece = line(delta.content, delta.reasoning_content);
    // A call is sent whole, so it waits until the next one begins or the answer ends.
    const std::size_t begun = sum().tool_calls.size();
    const bool has_calls = add_calls(piece, finished() || begun == 0 ? begun : begun - 1);
    const bool has_text = !delta.content.empty() || !delta.reasoning_content.empty();
    if (!has_text && !has_calls && !(reports_tokens() && !chunk.tokens.empty())) return;
    add_output(piece, chunk);
    emit_text(piece.text() + "\n");
  }

  /// The last line has no text, since some clients do not look for any there.
  void end_stream() override { emit_text(with_ending(line("", "")) + "\n"); }

  LazyText write_whole() override {
    LazyObject whole = line(sum().content, sum().reasoning_content);
    add_calls(whole, sum().tool_calls.size());
    add_output(whole, completion(0));
    return with_ending(std::move(whole));
  }

  void write_failure(const Failure& failure) override {
    emit_text(error_event(failure, ErrorShape::ollama, call_.collector.warnings()));
  }

  const Reply& sum() const { return parser_ ? parser_->reply() : reply(0); }

  ReplyDelta parse(const Chunk& chunk) {
    ReplyDelta delta = parser_->push(chunk.text, chunk.markers);
    if (chunk.kind != Event::Kind::finished) return delta;
    const ReplyDelta rest = parser_->finish(completion(0).stop_reason);
    delta.reasoning_content += rest.reasoning_content;
    delta.content += rest.content;
    return delta;
  }

  LazyObject line(const std::string& content, const std::string& thinking) const {
    return LazyObject(ollama_line(call_, form_.route, call_.model->name, content, thinking));
  }

  /// Adds those of the first `count` calls that have not been sent, and says if there were any.
  bool add_calls(LazyObject& object, std::size_t count) {
    Json calls = Json::array();
    for (; sent_calls_ < count; ++sent_calls_) {
      const ToolCall& call = sum().tool_calls[sent_calls_];
      // Ollama's arguments are an object, so there is no way to give a part of them.
      if (!Json::accept(call.arguments)) {
        notify(LogLevel::warning, "the call of {} was cut short, and is left out", call.name);
        continue;
      }
      Json function = {{"index", sent_calls_},
                       {"name", call.name},
                       {"arguments", parse_json(call.arguments, "the arguments")}};
      calls.push_back({{"id", call.id}, {"function", std::move(function)}});
    }
    if (calls.empty()) return false;
    Json& holder = form_.route == OllamaRoute::chat ? object.fields()["message"] : object.fields();
    holder["tool_calls"] = std::move(calls);
    return true;
  }

  void add_output(LazyObject& object, const Output& output) const {
    if (!output.probabilities.empty()) object.set("logprobs", logprobs_text(output.probabilities));
    add_tokens(object, output);
  }

  LazyText with_ending(LazyObject object) const {
    Json& fields = object.fields();
    fields["done"] = true;
    fields["done_reason"] = was_cut_short(0) ? "length" : "stop";
    if (form_.returns_context) fields["context"] = context();
    add_ollama_durations(call_, fields);
    fields["prompt_eval_count"] = usage().prompt;
    fields["eval_count"] = usage().generated;
    if (!call_.repeatable) {
      fields["prompt_eval_duration"] = to_nanoseconds(completion(0).timings.prompt_ms);
      fields["eval_duration"] = to_nanoseconds(completion(0).timings.predicted_ms);
    }
    add_report(object);
    return object.text();
  }

  /// It leaves out the end token, which the template writes before the next turn, and the positions
  /// of images, which mean nothing without the images.
  std::vector<Token> context() const {
    std::vector<Token> tokens = generation_of(0).result().prompt;
    std::erase_if(tokens, is_media);
    const Completion& answer = completion(0);
    tokens.insert(tokens.end(), answer.tokens.begin(), answer.tokens.end());
    if (answer.stop_reason == StopReason::end_token) tokens.pop_back();
    return tokens;
  }

  const OllamaForm form_;
  std::optional<chat::ReplyParser> parser_;
  std::size_t sent_calls_ = 0;
};

}  // namespace

std::unique_ptr<Response> make_ollama_response(const CallContext& call, Delivery delivery,
                                               OllamaForm form) {
  return std::make_unique<OllamaResponse>(call, delivery, std::move(form));
}

void add_ollama_durations(const CallContext& call, Json& response) {
  if (call.repeatable) return;
  const std::chrono::nanoseconds total = std::chrono::steady_clock::now() - call.arrived;
  response["total_duration"] = total.count();
  response["load_duration"] = std::chrono::nanoseconds(call.load_time).count();
}

Json empty_ollama_response(const CallContext& call, OllamaRoute route, std::string_view model,
                           std::string_view reason) {
  Json response = ollama_line(call, route, model, "", "");
  response["done"] = true;
  response["done_reason"] = reason;
  return response;
}

}  // namespace lockstep::protocol
