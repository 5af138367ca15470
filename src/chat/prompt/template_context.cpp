// Writes messages and tools as JSON, in the shape that one template wants.

#include "chat/prompt/template_context.h"

#include <nlohmann/json.hpp>

#include <unordered_map>

#include "base/error.h"
#include "base/hash.h"
#include "base/json_reader.h"
#include "chat/prompt/turns.h"
#include "chat/reply/format.h"
#include "chat/strings.h"

namespace lockstep::chat {
namespace {

Json parse_object(std::string_view text, std::string_view source) {
  return JsonReader::parse(text, std::string(source)).object();
}

class MessageWriter {
 public:
  explicit MessageWriter(const Dialect& dialect) : dialect_(dialect) {}

  void add(const Message& message) { write(message.role, message.content, message); }

  Json finish() { return std::move(messages_); }

 private:
  void write(std::string_view role, std::string_view content, const Message& message) {
    const bool has_calls = !message.tool_calls.empty();
    if (has_calls && dialect_.null_content && !content.empty()) write(role, content, {});
    Json json = {{"role", role}, {"content", nullptr}};
    if (!has_calls || !dialect_.null_content) json["content"] = content_json(content);
    if (role == "assistant" && dialect_.needs_reasoning) json[dialect_.reasoning_field] = "";
    if (!message.reasoning_content.empty() &&
        (!has_calls || content.empty() || dialect_.reasoning_beside_preamble)) {
      add_reasoning(message.reasoning_content, content, json);
    }
    for (const ToolCall& call : message.tool_calls) json["tool_calls"].push_back(call_json(call));
    if (!message.tool_call_id.empty()) json["tool_call_id"] = call_id(message.tool_call_id);
    if (!message.name.empty()) {
      json["name"] = message.name;
    } else if (const auto call = functions_.find(message.tool_call_id); call != functions_.end()) {
      json["name"] = call->second;
    }
    if (!message.extra_fields.empty()) {
      Json extra = parse_object(message.extra_fields, "a message's extra_fields");
      extra.update(json);
      json = std::move(extra);
    }
    messages_.push_back(std::move(json));
  }

  void add_reasoning(std::string_view reasoning, std::string_view content, Json& message) const {
    if (!dialect_.reasoning_as_part) {
      message[dialect_.reasoning_field] = reasoning;
      return;
    }
    Json parts = Json::array({{{"type", "thinking"}, {"thinking", reasoning}}});
    if (!content.empty()) parts.push_back({{"type", "text"}, {"text", content}});
    message["content"] = std::move(parts);
  }

  Json content_json(std::string_view content) const {
    if (!dialect_.typed_content) return content;
    return Json::array({{{"type", "text"}, {"text", content}}});
  }

  Json call_json(const ToolCall& call) {
    Json arguments = arguments_of(call);
    if (dialect_.text_arguments) arguments = arguments.empty() ? "{}" : call.arguments;
    Json json = {{"id", call_id(call.id)},
                 {"type", "function"},
                 {"function", {{"name", call.name}, {"arguments", std::move(arguments)}}}};
    if (!call.id.empty()) functions_[call.id] = call.name;
    return json;
  }

  std::string call_id(const std::string& id) const {
    return dialect_.short_call_ids && !is_short_call_id(id) ? make_call_id(hash_text(id)) : id;
  }

  const Dialect& dialect_;
  Json messages_ = Json::array();
  std::unordered_map<std::string_view, std::string_view> functions_;  // By call id.
};

}  // namespace

Json messages_variable(std::span<const Message> messages, const Dialect& dialect) {
  const std::vector<Message> turns = arrange_turns(messages, dialect);
  MessageWriter writer(dialect);
  for (const Message& message : turns) writer.add(message);
  return writer.finish();
}

Json tools_variable(std::span<const Tool> tools, const Dialect& dialect) {
  Json list = Json::array();
  for (const Tool& tool : tools) {
    Json function = {{"name", tool.name}};
    if (!tool.description.empty() || dialect.needs_descriptions) {
      function["description"] = tool.description;
    }
    function["parameters"] = parameters_of(tool);
    list.push_back({{"type", "function"}, {"function", std::move(function)}});
  }
  return list;
}

Json parameters_of(const Tool& tool) {
  Json schema = Json::object();
  if (!tool.parameters.empty()) {
    schema = parse_object(tool.parameters, fmt::format("the parameters of '{}'", tool.name));
  }
  if (const Json* type = optional_field(schema, "type"); type != nullptr && *type != "object") {
    fail(ErrorKind::invalid_argument,
         "the parameters of '{}' have the type {:.40}; expected object", tool.name,
         dump_json(*type));
  }
  if (schema.empty()) return {{"type", "object"}, {"properties", Json::object()}};
  return schema;
}

Json arguments_of(const ToolCall& call) {
  if (trim(call.arguments).empty()) return Json::object();
  return parse_object(call.arguments, fmt::format("the arguments of a call to '{}'", call.name));
}

}  // namespace lockstep::chat
