// Anthropic's /v1/messages. Its messages are read here, and its other fields are rewritten as
// OpenAI's.

#include <algorithm>

#include "protocol/client_compat.h"
#include "protocol/routes.h"

namespace lockstep::protocol {
namespace {

void add_line(std::string& text, const std::string& line) {
  if (!text.empty()) text += '\n';
  text += line;
}

std::string anthropic_text(const JsonReader& content);

std::string block_text(const JsonReader& block) {
  const std::string& type =
      block["type"].one_of({"text", "search_result", "document"}, ErrorKind::unsupported);
  if (type == "text") return block["text"].text();
  if (type == "search_result") {
    return fmt::format("{}\n{}\n{}", block["title"].text_or(), block["source"].text_or(),
                       anthropic_text(block["content"]));
  }
  const JsonReader source = block["source"];
  const std::string& kind = source["type"].one_of({"text", "content"}, ErrorKind::unsupported);
  std::string text;
  for (const std::string_view field : {"title", "context"}) {
    if (const std::string line = block[field].text_or(); !line.empty()) text += line + '\n';
  }
  return text + anthropic_text(source[kind == "text" ? "data" : "content"]);
}

/// A text, or a list of blocks that hold only text.
std::string anthropic_text(const JsonReader& content) {
  if (!content->is_array()) return content.text();
  std::string text;
  content.each([&](const JsonReader& block) { add_line(text, block_text(block)); });
  return text;
}

ContentPart read_block(const JsonReader& block) {
  if (block["type"].text() != "image") return block_text(block);
  const JsonReader source = block["source"];
  const std::string& kind = source["type"].one_of({"base64", "url"}, ErrorKind::unsupported);
  return read_media(source[kind == "url" ? "url" : "data"]);
}

Message read_assistant_blocks(const JsonReader& blocks) {
  Message message{.role = "assistant"};
  blocks.each([&](const JsonReader& block) {
    const std::string& type = block["type"].text();
    if (type == "thinking") {
      add_line(message.reasoning_content, block["thinking"].text());
    } else if (type == "tool_use") {
      message.tool_calls.push_back(
          {block["id"].text(), block["name"].text(), dump_json(block["input"].object())});
    } else if (type != "redacted_thinking") {  // which only Anthropic can read
      add_line(message.content, block_text(block));
    }
  });
  return message;
}

Message read_tool_result(const JsonReader& block) {
  const JsonReader content = block["content"];
  std::vector<ContentPart> parts;
  if (content->is_array()) {
    parts = content.map(read_block);
  } else {
    parts.emplace_back(content.text_or());
  }
  // No template has a place of its own for this.
  if (block["is_error"].get_or(false)) {
    if (parts.empty() || std::holds_alternative<Media>(parts.front())) parts.emplace(parts.begin());
    std::get<std::string>(parts.front()).insert(0, "Error: ");
  }
  Message message = message_of_parts("tool", parts);
  message.tool_call_id = block["tool_use_id"].text();
  return message;
}

/// Results of tools become messages of their own, before the text.
void add_anthropic_message(const JsonReader& message, std::vector<Message>& messages) {
  const std::string& role = message["role"].one_of({"user", "assistant", "system"});
  const JsonReader content = message["content"];
  if (!content->is_array()) return messages.push_back({role, content.text()});
  if (role == "assistant") return messages.push_back(read_assistant_blocks(content));
  const std::size_t before = messages.size();
  std::vector<ContentPart> parts;
  content.each([&](const JsonReader& block) {
    if (block["type"].text() != "tool_result") return parts.push_back(read_block(block));
    messages.push_back(read_tool_result(block));
  });
  Message rest = message_of_parts(role, parts);
  if (messages.size() == before || !rest.content.empty() || !rest.attachments.empty()) {
    messages.push_back(std::move(rest));
  }
}

std::vector<Message> read_anthropic_messages(const JsonReader& body) {
  std::vector<Message> messages;
  if (const JsonReader system = body["system"]; !system->empty() && system.json() != "") {
    messages.push_back({"system", without_billing_stamp(anthropic_text(system))});
  }
  const JsonReader given = body["messages"];
  if (given.array().empty()) fail(ErrorKind::invalid_argument, "there are no messages");
  given.each([&](const JsonReader& message) { add_anthropic_message(message, messages); });
  return messages;
}

Json translate_tool(const JsonReader& tool) {
  if (!tool["type"].text_or().empty()) tool["type"].one_of({"custom"}, ErrorKind::unsupported);
  if (!tool["input_schema"]) tool["input_schema"].reject("a schema");
  return {{"name", tool["name"].text()},
          {"description", tool["description"].text_or()},
          {"parameters", tool["input_schema"].json()}};
}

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

/// All the fields but the messages, as in OpenAI's chat.
Json translate_anthropic_fields(const JsonReader& body) {
  body.refuse({"container", "mcp_servers"});
  body.ignore({"cache_control", "context_management", "inference_geo", "speed", "diagnostics",
               "user_profile_id", "workspace_id"});
  Json fields = Json::object();
  if (body["tools"]) fields["tools"] = body["tools"].map(translate_tool);
  translate_tool_choice(body["tool_choice"], fields);
  translate_thinking(body["thinking"], fields);
  forward(body["stop_sequences"], fields, "stop");
  forward(body["output_config"]["effort"], fields, "reasoning_effort");
  forward(body["output_format"], fields, "response_format");
  forward(body["output_config"]["format"], fields, "response_format");
  if (const JsonReader extra = body["extra_params"]) {
    check_field_count(extra);
    fields.update(extra.unread());
  }
  Json all = body.unread();
  all.update(fields);
  return all;
}

/// A call that was cut short has no object to give, and `stop_reason` tells of that.
Json call_input(const std::string& arguments) {
  const Json input = Json::accept(arguments) ? parse_json(arguments, "the arguments") : Json();
  return input.is_object() ? input : Json::object();
}

Json content_block(const ReplyBlock& block) {
  if (block.kind == ReplyBlock::Kind::text) return {{"type", "text"}, {"text", block.text}};
  if (block.kind == ReplyBlock::Kind::reasoning) {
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
  std::vector<Message> messages = read_anthropic_messages(body);
  const JsonReader fields(translate_anthropic_fields(body), body.path());
  const Delivery delivery = read_delivery(call, fields);
  GenerationRequest request = read_chat(call, std::move(messages), fields);
  require_one_choice(request.params, "/v1/messages");
  request.response = std::make_unique<AnthropicResponse>(call, delivery);
  return request;
}

}  // namespace lockstep::protocol
