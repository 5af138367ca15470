// /v1/chat/completions

#include "protocol/openai.h"
#include "server/prompts.h"
#include "server/routes/openai_writer.h"
#include "server/routes/routes.h"

namespace lockstep::server {
namespace {

constexpr ChoicesWriter::Names kChatNames{"chatcmpl", "chat.completion", "chat.completion.chunk"};

class ChatWriter : public ChoicesWriter {
 public:
  ChatWriter(Call& call, const Delivery& delivery, Run& run, bool without_alternatives)
      : ChoicesWriter(call, delivery, run, kChatNames),
        without_alternatives_(without_alternatives) {}

 private:
  bool add_opening(LazyObject& object, int /*choice*/) override {
    object.fields()["delta"] = {{"role", "assistant"}, {"content", nullptr}};
    return true;
  }

  void add_piece(LazyObject& object, const Chunk& chunk) override {
    Json delta = protocol::to_json(chunk.delta);
    // As in a whole message, content is null only beside calls.
    const Reply& reply = run().reply(chunk.choice);
    if (chunk.kind == Event::Kind::finished && reply.content.empty() && reply.tool_calls.empty()) {
      delta["content"] = "";
    }
    object.fields()["delta"] = std::move(delta);
    add_logprobs(object, chunk);
  }

  void add_whole(LazyObject& object, int choice) override {
    object.fields()["message"] = protocol::to_json(run().reply(choice));
    add_logprobs(object, run().completion(choice));
  }

  void add_logprobs(LazyObject& object, const Output& output) const {
    if (output.probabilities.empty()) return;
    LazyObject logprobs;
    logprobs.set("content",
                 logprobs_text(call(), run(), output.probabilities, without_alternatives_));
    object.set("logprobs", logprobs.text());
  }

  bool without_alternatives_;
};

}  // namespace

HttpResponse post_chat_completions(Call& call) {
  const Delivery delivery(call);
  const bool without_alternatives = raise_zero_alternatives(call.body, "top_logprobs");
  // Some clients send a 0 with every request.
  if (without_alternatives && call.body.json().value("logprobs", Json()) != true) {
    call.body.skip({"top_logprobs"});
  }
  Request request = take_chat(call, delivery);
  Run run(call, delivery, {std::move(request.prompt)}, std::move(request.params));
  return ChatWriter(call, delivery, run, without_alternatives).respond();
}

HttpResponse post_chat_input_tokens(Call& call) {
  return json_response(
      call, {{"object", "response.input_tokens"}, {"input_tokens", count_chat_tokens(call)}});
}

HttpResponse post_chat_control(Call& call) {
  const std::string& id = string_field(call.body.json(), "id");
  if (const std::string& action = string_field(call.body.json(), "action");
      action != "reasoning_end") {
    fail(ErrorKind::invalid_argument, "action is '{:.100}'; expected reasoning_end", action);
  }
  const std::lock_guard lock(call.context.runs_mutex);
  for (Run* run : call.context.runs) {
    if (!run->belongs_to(call.tenant)) continue;
    if (id != fmt::format("{}-{}", kChatNames.id_prefix, run->id())) continue;
    run->end_reasoning();
    return json_response(call, {{"success", true}});
  }
  return json_response(call,
                       {{"success", false}, {"message", "no running completion has that id"}});
}

}  // namespace lockstep::server
