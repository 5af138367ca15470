// Anthropic's /v1/messages. Its fields are rewritten as OpenAI's, and the reply's blocks become
// content blocks. history/anthropic_blocks.h reads its messages and tools.

#include "protocol/history/anthropic_blocks.h"
#include "protocol/routes.h"

namespace lockstep::protocol {
namespace {

void translate_tool_choice(const JsonReader& choice, Json& fields) {
  if (!choice || choice.object().empty()) return;
  const std::string& type = choice["type"].one_of({"auto", "any", "tool", "none"});
  fields["tool_choice"] = type == "tool" ? Json{{"name", choice["name"].text()}}
                                         : Json(type == "any" ? "required" : type);
  if (const auto single = choice["disable_parallel_tool_use"].optional<bool>()) {
    fields["parallel_tool_calls"] = !*single;
  }
}

void translate_thinking(const JsonReader& thinking, Json& fields) {
  if (!thinking || thinking.object().empty()) return;
  // The last two leave it to the model.
  const std::string& type =
      thinking["type"].one_of({"enabled", "disabled", "adaptive", "between_tools"});
  if (type.ends_with("abled")) fields["enable_thinking"] = type == "enabled";
  forward(thinking["budget_tokens"], fields, "reasoning_budget_tokens");
}

/// All the other fields, as in OpenAI's chat.
Json translate_anthropic_fields(const JsonReader& body, const Json& from_history) {
  body.refuse({"compaction"});
  // Nothing is kept for a thread, so a request that continues one would lack its history.
  if (body["thread"]["type"].json() == "continue") body.refuse({"thread"});
  leave_out_provider_fields(body, {"container", "mcp_servers"},
                            from_history.contains("tools") && !from_history["tools"].empty());
  body.ignore({"cache_control", "context_management", "inference_geo", "speed", "diagnostics",
               "user_profile_id", "workspace_id"});
  Json fields = Json::object();
  translate_tool_choice(body["tool_choice"], fields);
  translate_thinking(body["thinking"], fields);
  forward(body["stop_sequences"], fields, "stop");
  forward(body["output_config"]["effort"], fields, "reasoning_effort");
  forward(body["output_format"], fields, "response_format");
  forward(body["output_config"]["format"], fields, "response_format");
  fields.update(from_history);
  if (const JsonReader extra = body["extra_params"]) {
    check_field_count(extra);
    fields.update(extra.unread());
  }
  Json all = body.unread();
  all.update(fields);
  return all;
}

Json content_block(const ReplyBlock& block) {
  if (block.kind == ReplyBlock::Kind::text) return {{"type", "text"}, {"text", block.text}};
  if (block.kind == ReplyBlock::Kind::reasoning) {
    return {{"type", "thinking"}, {"thinking", block.text}, {"signature", ""}};
  }
  return {{"type", "tool_use"},
          {"id", block.call_id},
          {"name", block.name},
          {"input", arguments_object(block.text)}};
}

/// Unlike OpenAI's, these input tokens leave out the cached ones.
Json anthropic_usage(const Usage& usage) {
  return {{"input_tokens", usage.prompt - usage.cached},
          {"cache_read_input_tokens", usage.cached},
          {"cache_creation_input_tokens", 0},
          {"output_tokens", usage.generated}};
}

class AnthropicResponse : public BlockResponse {
 public:
  using BlockResponse::BlockResponse;

 private:
  void begin() override {
    const auto prompt_tokens = static_cast<int>(generation_of(0).request().prompt.size());
    send({{"type", "message_start"}, {"message", message({.prompt = prompt_tokens})}});
  }

  LazyText write_whole() override {
    Json response = message(usage());
    for (const ReplyBlock& block : blocks()) response["content"].push_back(content_block(block));
    response.update(ending());
    return with_report(std::move(response)).text();
  }

  void end_stream() override {
    close_block();
    emit_named(with_report(
        {{"type", "message_delta"}, {"delta", ending()}, {"usage", anthropic_usage(usage())}}));
    send({{"type", "message_stop"}});
  }

  void write_failure(const Failure& failure) override {
    emit_text(error_event(failure, ErrorShape::anthropic, call_.collector.warnings()));
  }

  void opened(const ReplyBlock& block) override {
    send({{"type", "content_block_start"},
          {"index", block_index()},
          {"content_block", content_block(block)}});
  }

  void grew(const ReplyBlock& block, const std::string& text) override {
    switch (block.kind) {
      case ReplyBlock::Kind::text: return send_delta("text_delta", "text", text);
      case ReplyBlock::Kind::reasoning: return send_delta("thinking_delta", "thinking", text);
      case ReplyBlock::Kind::call: return send_delta("input_json_delta", "partial_json", text);
    }
  }

  void closed(const ReplyBlock& block) override {
    if (block.kind == ReplyBlock::Kind::reasoning) send_delta("signature_delta", "signature", "");
    send({{"type", "content_block_stop"}, {"index", block_index()}});
  }

  LazyObject with_report(Json fields) const {
    LazyObject object(std::move(fields));
    add_report(object);
    add_tokens(object, completion(0));
    return object;
  }

  void send(Json event) { emit_named(LazyObject(std::move(event))); }

  void send_delta(std::string_view type, std::string_view field, const std::string& text) {
    send({{"type", "content_block_delta"},
          {"index", block_index()},
          {"delta", {{"type", type}, {field, text}}}});
  }

  Json message(const Usage& usage) const {
    return {{"id", "msg_" + call_.id},  {"type", "message"},
            {"role", "assistant"},      {"model", call_.model->name},
            {"content", Json::array()}, {"stop_reason", nullptr},
            {"stop_sequence", nullptr}, {"usage", anthropic_usage(usage)}};
  }

  Json ending() const {
    const std::string_view reason = stop_reason();
    return {
        {"stop_reason", reason},
        {"stop_sequence", reason == "stop_sequence" ? Json(completion(0).stopping_word) : Json()}};
  }

  std::string_view stop_reason() const {
    const StopReason reason = completion(0).stop_reason;
    if (reason == StopReason::context_full) return "model_context_window_exceeded";
    if (was_cut_short(0)) return "max_tokens";
    if (reason == StopReason::stop_string) return "stop_sequence";
    return reply(0).tool_calls.empty() ? "end_turn" : "tool_use";
  }
};

}  // namespace

GenerationRequest read_anthropic_request(const CallContext& call, const JsonReader& body) {
  auto [messages, settings] = read_anthropic_input(body);
  const JsonReader fields(translate_anthropic_fields(body, settings), body.path());
  const Delivery delivery = read_delivery(call, fields);
  GenerationRequest request = read_chat(call, std::move(messages), fields);
  require_one_choice(request.params, "/v1/messages");
  request.response = std::make_unique<AnthropicResponse>(call, delivery);
  return request;
}

}  // namespace lockstep::protocol
