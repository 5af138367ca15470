#include "server/routes/anthropic_request.h"

#include <algorithm>

namespace lockstep::server {
namespace {

std::string anthropic_text(const Json& content, std::string_view name);

std::string block_text(const Json& block) {
  const std::string& type = string_field(block, "type");
  if (type == "text") return string_field(block, "text");
  if (type == "search_result") {
    return fmt::format("{}\n{}\n{}", text_in(block, "title"), text_in(block, "source"),
                       anthropic_text(required_field(block, "content"), "content"));
  }
  if (type != "document") {
    fail(ErrorKind::unsupported, "content of type '{:.100}' is not supported here", type);
  }
  const Json& source = required_field(block, "source");
  const std::string& kind = string_field(source, "type");
  if (kind != "text" && kind != "content") {
    fail(ErrorKind::unsupported, "a document of type '{:.100}' is not supported; expected text",
         kind);
  }
  std::string text;
  for (const std::string_view field : {"title", "context"}) {
    if (const std::string line = text_in(block, field); !line.empty()) text += line + '\n';
  }
  return text +
         anthropic_text(required_field(source, kind == "text" ? "data" : "content"), "source");
}

void add_line(std::string& text, const std::string& line) {
  if (!text.empty()) text += '\n';
  text += line;
}

/// A text, or a list of blocks that hold only text.
std::string anthropic_text(const Json& content, std::string_view name) {
  if (!content.is_array()) return as_string(content, name);
  std::string text;
  for_each_item(content, name, [&](const Json& block) { add_line(text, block_text(block)); });
  return text;
}

Json text_part(std::string text) { return {{"type", "text"}, {"text", std::move(text)}}; }

/// A text or an image, as a part of OpenAI's content.
Json content_part(const Json& block) {
  if (string_field(block, "type") != "image") return text_part(block_text(block));
  const Json& source = required_field(block, "source");
  const std::string& kind = string_field(source, "type");
  if (kind != "base64" && kind != "url") {
    fail(ErrorKind::unsupported, "an image of type '{:.100}' is not supported; expected base64",
         kind);
  }
  return {{"type", "image_url"},
          {"image_url", string_field(source, kind == "url" ? "url" : "data")}};
}

Json assistant_message(const Json& blocks) {
  std::string text;
  std::string thinking;
  Json calls = Json::array();
  for_each_item(blocks, "content", [&](const Json& block) {
    const std::string& type = string_field(block, "type");
    if (type == "thinking") {
      add_line(thinking, string_field(block, "thinking"));
    } else if (type == "tool_use") {
      calls.push_back(
          {{"id", string_field(block, "id")},
           {"name", string_field(block, "name")},
           {"arguments", dump_json(as_object(required_field(block, "input"), "input"))}});
    } else if (type != "redacted_thinking") {  // which only Anthropic can read
      add_line(text, block_text(block));
    }
  });
  return {{"role", "assistant"},
          {"content", std::move(text)},
          {"reasoning_content", std::move(thinking)},
          {"tool_calls", std::move(calls)}};
}

Json tool_message(const Json& block) {
  const Json* content = optional_field(block, "content");
  Json parts = Json::array();
  if (content != nullptr && content->is_array()) {
    for_each_item(*content, "content",
                  [&](const Json& item) { parts.push_back(content_part(item)); });
  } else if (content != nullptr) {
    parts.push_back(text_part(as_string(*content, "content")));
  }
  // No template has a place of its own for this.
  if (const Json* flag = optional_field(block, "is_error");
      flag != nullptr && as_boolean(*flag, "is_error")) {
    if (parts.empty() || !parts.front().contains("text"))
      parts.insert(parts.begin(), text_part(""));
    parts.front()["text"].get_ref<std::string&>().insert(0, "Error: ");
  }
  return {{"role", "tool"},
          {"tool_call_id", string_field(block, "tool_use_id")},
          {"content", std::move(parts)}};
}

/// Results of tools become messages of their own, before the text.
void add_anthropic_message(const Json& message, Json& messages) {
  const std::string& role = string_field(message, "role");
  if (role != "user" && role != "assistant" && role != "system") {
    fail(ErrorKind::invalid_argument, "role is '{:.100}'; expected user, assistant or system",
         role);
  }
  const Json& content = required_field(message, "content");
  if (content.is_array() && role == "assistant")
    return messages.push_back(assistant_message(content));
  if (!content.is_array()) {
    return messages.push_back({{"role", role}, {"content", as_string(content, "content")}});
  }
  Json parts = Json::array();
  bool has_results = false;
  for_each_item(content, "content", [&](const Json& block) {
    if (string_field(block, "type") != "tool_result") return parts.push_back(content_part(block));
    messages.push_back(tool_message(block));
    has_results = true;
  });
  const Json blank = text_part("");
  if (has_results &&
      std::all_of(parts.begin(), parts.end(), [&](const Json& part) { return part == blank; }))
    return;
  messages.push_back({{"role", role}, {"content", std::move(parts)}});
}

/// Claude Code starts its system text with a line for Anthropic's billing. A stamp in it changes
/// with every request, and would keep all that follows out of the prefix cache.
std::string without_billing_stamp(std::string system) {
  if (!system.starts_with("x-anthropic-billing-header:")) return system;
  const std::size_t begin = system.find(" cch=");
  const std::size_t end = system.find_first_of(";\n", begin);
  if (end < system.find('\n')) system.erase(begin, end + 1 - begin);
  return system;
}

void translate_anthropic_messages(Body& body) {
  Json messages = Json::array();
  if (const Json system = body.take("system"); !system.empty() && system != "") {
    messages.push_back(
        {{"role", "system"}, {"content", without_billing_stamp(anthropic_text(system, "system"))}});
  }
  const Json given = body.take_required("messages");
  if (given.empty()) fail(ErrorKind::invalid_argument, "there are no messages");
  for_each_item(given, "messages",
                [&](const Json& message) { add_anthropic_message(message, messages); });
  body.set("messages", std::move(messages));
}

void translate_anthropic_tools(Body& body) {
  const Json given = body.take("tools");
  if (given.is_null()) return;
  Json tools = Json::array();
  for_each_item(given, "tools", [&](const Json& tool) {
    if (const std::string type = text_in(tool, "type"); !type.empty() && type != "custom") {
      fail(ErrorKind::unsupported, "the type '{:.100}' is not supported; expected 'custom'", type);
    }
    tools.push_back({{"name", string_field(tool, "name")},
                     {"description", text_in(tool, "description")},
                     {"parameters", required_field(tool, "input_schema")}});
  });
  body.set("tools", std::move(tools));
}

void translate_anthropic_tool_choice(Body& body) {
  Body choice = body.take_object("tool_choice");
  if (choice.json().empty()) return;
  const std::string type = choice.take_text("type").value_or("");
  if (type == "tool") {
    body.set("tool_choice", {{"name", choice.take_required("name")}});
  } else if (type == "auto" || type == "any" || type == "none") {
    body.set("tool_choice", type == "any" ? "required" : type);
  } else {
    fail(ErrorKind::invalid_argument,
         "tool_choice.type is '{:.100}'; expected auto, any, tool or none", type);
  }
  if (const auto single = choice.take_flag("disable_parallel_tool_use")) {
    body.set("parallel_tool_calls", !*single);
  }
}

void translate_thinking(Body& body) {
  Body thinking = body.take_object("thinking");
  if (thinking.json().empty()) return;
  const std::string type = thinking.take_text("type").value_or("");
  if (type == "enabled" || type == "disabled") {
    body.set("enable_thinking", type == "enabled");
  } else if (type != "adaptive" && type != "between_tools") {  // these leave it to the model
    fail(ErrorKind::invalid_argument,
         "thinking.type is '{:.100}'; expected enabled, disabled or adaptive", type);
  }
  body.set("reasoning_budget_tokens", thinking.take("budget_tokens"));
}

}  // namespace

void translate_anthropic_request(Body& body) {
  body.refuse({"container", "mcp_servers"});
  body.skip({"cache_control", "context_management", "inference_geo", "speed", "diagnostics",
             "user_profile_id", "workspace_id"});
  translate_anthropic_messages(body);
  translate_anthropic_tools(body);
  translate_anthropic_tool_choice(body);
  translate_thinking(body);
  body.set("stop", body.take("stop_sequences"));

  Body output = body.take_object("output_config");
  body.set("reasoning_effort", output.take("effort"));
  body.set("response_format", body.take("output_format"));
  body.set("response_format", output.take("format"));

  const Body extra = body.take_object("extra_params");
  for (const auto& [name, value] : extra.json().get_ref<const Json::object_t&>())
    body.set(name, value);
}

}  // namespace lockstep::server
