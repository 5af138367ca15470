// /v1/messages

#include "server/prompts.h"
#include "server/routes/anthropic_request.h"
#include "server/routes/blocks.h"
#include "server/routes/routes.h"

namespace lockstep::server {
namespace {

/// A call that was cut short has no object to give, and `stop_reason` tells of that.
Json call_input(const std::string& arguments) {
  try {
    return as_object(parse_json(arguments, "the arguments"), "the arguments");
  } catch (const Error&) {
    return Json::object();
  }
}

Json content_block(const Block& block) {
  if (block.kind == Block::Kind::text) return {{"type", "text"}, {"text", block.text}};
  if (block.kind == Block::Kind::reasoning) {
    return {{"type", "thinking"}, {"thinking", block.text}, {"signature", ""}};
  }
  return {{"type", "tool_use"},
          {"id", block.call_id},
          {"name", block.name},
          {"input", call_input(block.text)}};
}

/// Unlike OpenAI's, these input tokens leave out the cached ones.
Json anthropic_usage(const Usage& usage) {
  return {{"input_tokens", usage.prompt - usage.cached},
          {"cache_read_input_tokens", usage.cached},
          {"cache_creation_input_tokens", 0},
          {"output_tokens", usage.generated}};
}

class MessageWriter : public BlockWriter {
 public:
  MessageWriter(Call& call, const Delivery& delivery, Run& run)
      : call_(call), delivery_(delivery), run_(run) {}

  HttpResponse respond() {
    const auto prompt_tokens = static_cast<int>(run_.generation_of(0).request().prompt.size());
    send({{"type", "message_start"}, {"message", message({.prompt = prompt_tokens})}});
    while (const std::optional<Chunk> chunk = run_.next()) add(chunk->delta);
    close_block();

    if (delivery_.stream) {
      call_.emit_named(with_report({{"type", "message_delta"},
                                    {"delta", ending()},
                                    {"usage", anthropic_usage(run_.usage())}}));
      send({{"type", "message_stop"}});
      return call_.end_stream();
    }
    Json response = message(run_.usage());
    for (const Block& block : blocks()) response["content"].push_back(content_block(block));
    response.update(ending());
    return {.body = with_report(std::move(response)).text()};
  }

 private:
  void opened(const Block& block) override {
    send({{"type", "content_block_start"},
          {"index", index()},
          {"content_block", content_block(block)}});
  }

  void grew(const Block& block, const std::string& text) override {
    switch (block.kind) {
      case Block::Kind::text: return send_delta("text_delta", "text", text);
      case Block::Kind::reasoning: return send_delta("thinking_delta", "thinking", text);
      case Block::Kind::call: return send_delta("input_json_delta", "partial_json", text);
    }
  }

  void closed(const Block& block) override {
    if (block.kind == Block::Kind::reasoning) send_delta("signature_delta", "signature", "");
    send({{"type", "content_block_stop"}, {"index", index()}});
  }

  std::size_t index() const { return blocks().size() - 1; }

  LazyObject with_report(Json fields) const {
    LazyObject object(std::move(fields));
    run_.add_report(object);
    run_.add_tokens(object, run_.completion(0));
    return object;
  }

  void send(Json event) {
    if (delivery_.stream) call_.emit_named(LazyObject(std::move(event)));
  }

  void send_delta(std::string_view type, std::string_view field, const std::string& text) {
    send({{"type", "content_block_delta"},
          {"index", index()},
          {"delta", {{"type", type}, {field, text}}}});
  }

  Json message(const Usage& usage) const {
    return {
        {"id", "msg_" + call_.id},  {"type", "message"},
        {"role", "assistant"},      {"model", call_.context.name_of(call_.context.main_model())},
        {"content", Json::array()}, {"stop_reason", nullptr},
        {"stop_sequence", nullptr}, {"usage", anthropic_usage(usage)}};
  }

  Json ending() const {
    const std::string_view reason = stop_reason();
    return {{"stop_reason", reason},
            {"stop_sequence",
             reason == "stop_sequence" ? Json(run_.completion(0).stopping_word) : Json()}};
  }

  std::string_view stop_reason() const {
    const StopReason reason = run_.completion(0).stop_reason;
    if (reason == StopReason::context_full) return "model_context_window_exceeded";
    if (run_.was_cut_short(0)) return "max_tokens";
    if (reason == StopReason::stop_string) return "stop_sequence";
    return run_.reply(0).tool_calls.empty() ? "end_turn" : "tool_use";
  }

  Call& call_;
  const Delivery& delivery_;
  Run& run_;
};

}  // namespace

HttpResponse post_messages(Call& call) {
  translate_anthropic_request(call.body);
  const Delivery delivery(call);
  Request request = take_chat(call, delivery);
  require_one_choice(call, request.params);
  Run run(call, delivery, {std::move(request.prompt)}, std::move(request.params));
  return MessageWriter(call, delivery, run).respond();
}

HttpResponse post_count_tokens(Call& call) {
  translate_anthropic_request(call.body);
  return json_response(call, {{"input_tokens", count_chat_tokens(call)}});
}

}  // namespace lockstep::server
