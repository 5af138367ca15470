#include "protocol/openai.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <variant>

#include "base/error.h"
#include "base/json_fields.h"

namespace lockstep::protocol {
namespace {

constexpr std::string_view kRequestFields[] = {
    "messages", "tools", "tool_choice", "parallel_tool_calls", "response_format", "reply_format",
    "enable_thinking", "reasoning_effort", "reasoning_format", "chat_template_kwargs",
    "add_generation_prompt", "prefill_assistant", "continue_final_message", "template_time",
    // These mean something to a server only.
    "model", "stream", "stream_options", "user"};

constexpr std::string_view kMessageFields[] = {
    "role", "content", "reasoning_content", "reasoning", "tool_calls", "tool_call_id", "name"};

std::string text_field(const Json& object, std::string_view name) {
  const Json* field = optional_field(object, name);
  return field != nullptr ? as_string(*field, name) : "";
}

/// A field that holds JSON, either as it is or as text.
std::string json_field(const Json& object, std::string_view name) {
  const Json* field = optional_field(object, name);
  if (field == nullptr) return "";
  return field->is_string() ? field->get<std::string>() : dump_json(as_object(*field, name));
}

template <class Flag>
void read_flag(const Json& object, std::string_view name, Flag& flag) {
  if (const Json* field = optional_field(object, name)) flag = as_boolean(*field, name);
}

/// Reads each item of a list, and names the one that is wrong.
template <class Read>
auto read_list(const Json& list, std::string_view name, const Read& read) {
  std::vector<decltype(read(list))> items;
  for (const Json& item : as_array(list, name)) {
    try {
      items.push_back(read(as_object(item, "it")));
    } catch (const Error& error) {
      fail(error.kind(), "{}[{}]: {}", name, items.size(), error.what());
    }
  }
  return items;
}

/// The Responses API and MCP give a function's fields without the wrapper.
const Json& function_of(const Json& wrapper) {
  if (const std::string type = text_field(wrapper, "type"); !type.empty() && type != "function") {
    fail(ErrorKind::unsupported, "the type '{}' is not supported; expected 'function'", type);
  }
  const Json* function = optional_field(wrapper, "function");
  return function != nullptr ? as_object(*function, "function") : wrapper;
}

/// Chat gives the data in an object, and the Responses API an image's as a text.
Media read_media(const Json& part, std::string_view name, std::string_view inner_name) {
  if (optional_field(part, "file_id") != nullptr) {
    fail(ErrorKind::unsupported, "file_id is not supported; give a data URI");
  }
  const Json& field = required_field(part, name);
  return Media::from_data_uri(field.is_object() ? string_field(field, inner_name)
                                                : as_string(field, name));
}

std::variant<std::string, Media> read_part(const Json& part) {
  const std::string& type = string_field(part, "type");
  if (type == "refusal") return string_field(part, "refusal");
  if (type == "image_url" || type == "input_image") return read_media(part, "image_url", "url");
  if (type == "input_audio") return read_media(part, type, "data");
  if (type == "audio_url") return read_media(part, type, "url");
  if (type != "text" && type != "input_text" && type != "output_text") {
    fail(ErrorKind::unsupported,
         "content of type '{}' is not supported; expected 'text', 'image_url' or 'input_audio'",
         type);
  }
  return string_field(part, "text");
}

/// A newline goes between two texts, and nothing beside an image or a sound.
void read_content(const Json& content, Message& message) {
  std::string& text = message.content;
  if (!content.is_array()) {
    text = as_string(content, "content");
    return;
  }
  bool follows_text = false;
  for (const auto& part : read_list(content, "content", read_part)) {
    if (const auto* media = std::get_if<Media>(&part)) {
      message.attachments.push_back({*media, text.size()});
      follows_text = false;
    } else {
      if (follows_text) text += '\n';
      text += std::get<std::string>(part);
      follows_text = !text.empty();
    }
  }
}

ToolCall read_call(const Json& call) {
  const Json& function = function_of(call);
  return {text_field(call, "id"), string_field(function, "name"),
          json_field(function, "arguments")};
}

Message read_message(const Json& json) {
  Message message = {.role = string_field(json, "role"),
                     .reasoning_content = text_field(json, "reasoning_content"),
                     .tool_call_id = text_field(json, "tool_call_id"),
                     .name = text_field(json, "name")};
  if (message.reasoning_content.empty()) message.reasoning_content = text_field(json, "reasoning");
  if (const Json* calls = optional_field(json, "tool_calls")) {
    message.tool_calls = read_list(*calls, "tool_calls", read_call);
  }
  if (const Json* content = optional_field(json, "content")) {
    read_content(*content, message);
  } else if (message.role != "assistant") {
    fail(ErrorKind::invalid_argument, "a message with the role '{}' needs content", message.role);
  }
  Json extra = json;
  for (const std::string_view name : kMessageFields) extra.erase(name);
  if (std::ranges::any_of(extra, [](const Json& value) { return !value.is_null(); })) {
    message.extra_fields = dump_json(extra);
  }
  return message;
}

Tool read_tool(const Json& tool) {
  const Json& function = function_of(tool);
  return {string_field(function, "name"), text_field(function, "description"),
          json_field(function, "parameters")};
}

void read_tool_choice(const Json& choice, ChatOptions& options) {
  if (!choice.is_object()) return set_tool_choice(options, as_string(choice, "tool_choice"));
  options.tool_choice = ToolChoice::named;
  options.tool_name = string_field(function_of(choice), "name");
}

/// The request's variables go over the default ones, one by one.
void read_template_variables(const Json& body, ChatOptions& options) {
  constexpr std::string_view name = "chat_template_kwargs";
  Json variables = Json::object();
  const auto merge = [&](const std::string& text) {
    if (!text.empty()) variables.update(as_object(parse_json(text, name), name));
  };
  merge(options.chat_template_kwargs);
  if (const std::string effort = text_field(body, "reasoning_effort"); effort == "none") {
    variables["enable_thinking"] = false;
  } else if (!effort.empty()) {
    variables["reasoning_effort"] = effort;
  }
  if (const Json* thinking = optional_field(body, "enable_thinking")) {
    variables["enable_thinking"] = *thinking;
  }
  merge(json_field(body, name));
  read_flag(variables, "enable_thinking", options.enable_thinking);
  variables.erase("enable_thinking");
  options.chat_template_kwargs = variables.empty() ? "" : dump_json(variables);
}

Json call_json(const std::string& id, const std::string& name, const std::string& arguments) {
  return {
      {"id", id}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}};
}

}  // namespace

std::span<const std::string_view> request_fields() { return kRequestFields; }

ChatRequest read_request(const Json& body, Params& params, ChatOptions defaults) {
  ChatRequest request = {read_messages(required_field(body, "messages")), std::move(defaults)};
  ChatOptions& options = request.options;
  if (const Json* tools = optional_field(body, "tools")) options.tools = read_tools(*tools);
  if (optional_field(body, "functions") != nullptr) {
    fail(ErrorKind::unsupported, "the field 'functions' is not supported; use 'tools'");
  }
  if (const Json* choice = optional_field(body, "tool_choice")) read_tool_choice(*choice, options);
  read_flag(body, "parallel_tool_calls", options.parallel_tool_calls);
  read_flag(body, "add_generation_prompt", options.add_generation_prompt);
  read_flag(body, "continue_final_message", options.prefill_assistant);
  // vLLM's clients switch the generation prompt off when they ask to continue.
  if (optional_field(body, "continue_final_message") != nullptr && options.prefill_assistant) {
    options.add_generation_prompt = true;
  }
  read_flag(body, "prefill_assistant", options.prefill_assistant);
  if (std::string format = json_field(body, "reply_format"); !format.empty()) {
    options.reply_format = std::move(format);
  }
  if (const std::string name = text_field(body, "reasoning_format"); !name.empty()) {
    options.reasoning_format = reasoning_format_named(name);
  }
  if (const Json* time = optional_field(body, "template_time")) {
    options.template_time = as_integer(*time, "template_time");
  }
  read_template_variables(body, options);
  if (const Json* format = optional_field(body, "response_format")) {
    read_response_format(*format, params);
  }
  return request;
}

std::vector<Message> read_messages(const Json& messages) {
  return read_list(messages, "messages", read_message);
}

std::vector<Tool> read_tools(const Json& tools) { return read_list(tools, "tools", read_tool); }

void read_response_format(const Json& format, Params& params) {
  const std::string type = text_field(as_object(format, "response_format"), "type");
  const Json* schema = optional_field(format, "schema");
  if (const Json* wrapper = optional_field(format, "json_schema")) {
    schema = optional_field(as_object(*wrapper, "response_format.json_schema"), "schema");
  }
  if (type != "json_schema" && type != "json_object") {
    if (schema == nullptr && (type == "text" || format.empty())) return;
    fail(ErrorKind::invalid_argument,
         "response_format.type is '{}'; expected json_schema, json_object, or text with no schema",
         type);
  }
  if (schema != nullptr) {
    if (!params.json_schema->empty()) {
      fail(ErrorKind::invalid_argument, "both response_format and json_schema give a schema");
    }
    params.json_schema = dump_json(*schema);
  } else if (params.json_schema->empty()) {
    if (type == "json_schema") {
      fail(ErrorKind::invalid_argument, "response_format lacks json_schema.schema");
    }
    params.json_schema = R"({"type":"object"})";
  }
}

void set_tool_choice(ChatOptions& options, std::string_view choice) {
  options.tool_choice = choice == "auto"       ? ToolChoice::automatic
                        : choice == "none"     ? ToolChoice::none
                        : choice == "required" ? ToolChoice::required
                                               : ToolChoice::named;
  options.tool_name = options.tool_choice == ToolChoice::named ? choice : "";
}

ReasoningFormat reasoning_format_named(std::string_view name) {
  if (name == "auto" || name == "deepseek") return ReasoningFormat::automatic;
  if (name == "deepseek-legacy") return ReasoningFormat::deepseek_legacy;
  if (name == "none") return ReasoningFormat::none;
  fail(ErrorKind::invalid_argument,
       "reasoning_format is '{}'; expected auto, deepseek, deepseek-legacy or none", name);
}

Json to_json(const Reply& reply) {
  Json json = {{"role", "assistant"}, {"content", reply.content}};
  if (reply.content.empty() && !reply.tool_calls.empty()) json["content"] = nullptr;
  if (!reply.reasoning_content.empty()) json["reasoning_content"] = reply.reasoning_content;
  for (const ToolCall& call : reply.tool_calls) {
    json["tool_calls"].push_back(call_json(call.id, call.name, call.arguments));
  }
  return json;
}

Json to_json(const ReplyDelta& delta) {
  Json json = Json::object();
  if (!delta.reasoning_content.empty()) json["reasoning_content"] = delta.reasoning_content;
  if (!delta.content.empty()) json["content"] = delta.content;
  for (const ToolCallDelta& call : delta.tool_calls) {
    Json item = {{"index", call.index}};
    item.update(call.id.empty() ? Json{{"function", {{"arguments", call.arguments}}}}
                                : call_json(call.id, call.name, call.arguments));
    json["tool_calls"].push_back(std::move(item));
  }
  return json;
}

}  // namespace lockstep::protocol
