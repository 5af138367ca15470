#include "protocol/history/openai_messages.h"

#include "base/base64.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "options/tools.h"
#include "protocol/text_input.h"

namespace lockstep::protocol {
namespace {

/// OpenAI's chat gives the data in an object, and the Responses API gives it as a string.
ContentPart read_openai_media(const JsonReader& part, std::string_view name,
                              std::string_view inner_name, const std::string& what) {
  if (!part[name]) {
    return unreadable(part, what + (part["file_id"] ? " given by a file_id" : " without data"));
  }
  return media_part(part[name]->is_object() ? part[name][inner_name] : part[name], what);
}

/// A file is read if it comes with the request, and is an image, a sound or a text.
ContentPart read_openai_file(const JsonReader& file) {
  const std::string name = file["filename"].text_or();
  const std::string what = name.empty() ? "a file" : fmt::format("the file '{:.200}'", name);
  const std::string data = file["file_data"].text_or();
  const std::size_t comma = data.find(',');
  const std::string header = comma == std::string::npos ? "" : ascii_lower(data.substr(0, comma));
  if (header.starts_with("data:image/") || header.starts_with("data:audio/")) {
    return media_part(file["file_data"], what);
  }
  const bool is_text = header.starts_with("data:text/") || contains(header, "/json;");
  if (!is_text || !header.ends_with(";base64")) return unreadable(file, what);
  try {
    const std::string text = clean_text(from_base64(std::string_view(data).substr(comma + 1)),
                                        file.path(), LoneCr::is_text);
    return name.empty() ? text : fmt::format("{}\n{}", name, text);
  } catch (const Error& error) {
    return Unreadable{what, Error(ErrorKind::invalid_argument, error.what())};
  }
}

/// Mistral's thinking is a list of text parts, OpenAI's has a summary, and that of others is a
/// text.
Thinking read_thinking_part(const JsonReader& part, const std::string& type) {
  const JsonReader given = part[type] ? part[type] : part[part["text"] ? "text" : "summary"];
  if (!given->is_array()) return {given.text_or()};
  Thinking thinking;
  given.each([&](const JsonReader& piece) { thinking.text += piece["text"].text_or(); });
  return thinking;
}

ContentPart read_openai_part(const JsonReader& part) {
  if (part->is_string()) return part.text();  // LangChain mixes texts and parts.
  const std::string& type = part["type"].text();
  if (type == "text" || type.ends_with("_text")) return part["text"].text();
  if (type == "refusal") return part[type].text();
  if (type == "thinking" || type == "reasoning") return read_thinking_part(part, type);
  if (type == "redacted_thinking") return RedactedThinking{part.path()};
  if (type == "image_url" || type == "input_image" || type == "computer_screenshot") {
    return read_openai_media(part, "image_url", "url", "an image");
  }
  if (type == "input_audio" && part[type]) return read_openai_media(part, type, "data", "a sound");
  if (type == "input_audio" || type == "audio_url") {
    return read_openai_media(part, "audio_url", "url", "a sound");
  }
  if (type == "file" || type == "input_file")
    return read_openai_file(part[type] ? part[type] : part);
  return unknown_part(part);
}

ToolCall read_openai_call(const JsonReader& call) {
  const bool is_custom = call["type"].json() == "custom";
  // Some providers give a call to their own function a type of its own.
  const JsonReader fields = call["function"] ? call["function"] : options::function_of(call);
  return {call["id"].text_or(), fields["name"].text(),
          is_custom ? text_input_arguments(arguments_text(fields["input"]))
                    : arguments_text(fields["arguments"])};
}

ContentParts read_message_content(const JsonReader& fields, const std::string& role) {
  const JsonReader content = fields["content"];
  if (role == "tool") return read_openai_result(content);
  if (content || role != "assistant") return read_openai_content(content);
  if (fields["refusal"]) return {fields["refusal"].text()};
  if (fields["audio"]) return {unreadable(fields["audio"], "a spoken answer")};
  return {};
}

/// The fields that a template may know and Lockstep does not.
std::string extra_fields_of(const JsonReader& fields) {
  if (fields.unread().empty()) return "";
  // A template can tell a null from an absent field, so the nulls go along.
  Json extra = fields.json();
  for (const char* name : {"role", "content", "reasoning_content", "reasoning", "tool_calls",
                           "tool_call_id", "name"}) {
    extra.erase(name);
  }
  if (fields["function_call"]) extra.erase("function_call");
  return dump_json(extra);
}

// The older interface has no ids. Its result, of the role "function", answers the latest call.
void add_openai_message(const JsonReader& fields, History& history, std::string& latest_call_id) {
  const bool is_old_result = fields["role"].text() == "function";
  const std::string role = is_old_result ? "tool" : fields["role"].text();
  Message& message = history.add(role, read_message_content(fields, role));
  const JsonReader reasoning = fields["reasoning"];
  std::string thinking = fields["reasoning_content"].text_or();
  if (thinking.empty()) thinking = reasoning.text_or();
  if (!thinking.empty()) message.reasoning_content = std::move(thinking);
  message.tool_calls = fields["tool_calls"].map(read_openai_call);
  if (const JsonReader call = fields["function_call"];
      !call->empty() && message.tool_calls.empty()) {
    message.tool_calls.push_back(read_openai_call(call));
    message.tool_calls.back().id = fmt::format("call{:05}", history.messages().size());
  }
  if (!message.tool_calls.empty()) latest_call_id = message.tool_calls.back().id;
  message.tool_call_id = fields["tool_call_id"].text_or(is_old_result ? latest_call_id : "");
  message.name = fields["name"].text_or();
  message.extra_fields = extra_fields_of(fields);
}

}  // namespace

ContentParts read_openai_content(const JsonReader& content) {
  return content->is_array() ? content.map(read_openai_part) : ContentParts{content.text()};
}

ContentParts read_openai_result(const JsonReader& result) {
  return read_tool_result(result, [](const JsonReader& part, ContentParts& parts) {
    parts.push_back(read_openai_part(part));
  });
}

Message read_openai_message(const JsonReader& fields) {
  History history;
  std::string latest_call_id;
  add_openai_message(fields, history, latest_call_id);
  return std::move(history.finish().front());
}

std::vector<Message> read_openai_messages(const JsonReader& list) {
  History history;
  std::string latest_call_id;
  list.each([&](const JsonReader& fields) { add_openai_message(fields, history, latest_call_id); });
  return history.finish();
}

}  // namespace lockstep::protocol
