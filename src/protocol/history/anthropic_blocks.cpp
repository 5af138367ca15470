#include "protocol/history/anthropic_blocks.h"

#include <algorithm>
#include <utility>

#include "protocol/client_compat.h"
#include "protocol/history/history.h"
#include "protocol/request.h"
#include "protocol/tool_set.h"

namespace lockstep::protocol {
namespace {

void add_blocks(const JsonReader& content, ContentParts& parts);

void add_document(const JsonReader& block, ContentParts& parts) {
  for (const std::string_view field : {"title", "context"}) {
    if (std::string line = block[field].text_or(); !line.empty())
      parts.emplace_back(std::move(line));
  }
  const JsonReader source = block["source"];
  const std::string& kind = source["type"].text();
  if (kind == "text" || kind == "content") {
    return add_blocks(source[kind == "text" ? "data" : "content"], parts);
  }
  parts.emplace_back(unreadable(block, kind == "file" ? "an uploaded document" : "a PDF document"));
}

ContentPart read_image_block(const JsonReader& block) {
  const JsonReader source = block["source"];
  const std::string& kind = source["type"].text();
  if (kind != "base64" && kind != "url") return unreadable(block, "an uploaded image");
  return media_part(source[kind == "url" ? "url" : "data"], "an image");
}

/// For a block that is part of a message's text.
void add_block(const JsonReader& block, ContentParts& parts) {
  const std::string& type = block["type"].text();
  if (type == "text") {
    parts.emplace_back(block["text"].text());
  } else if (type == "thinking") {
    parts.emplace_back(Thinking{block["thinking"].text()});
  } else if (type == "image") {
    parts.push_back(read_image_block(block));
  } else if (type == "document") {
    add_document(block, parts);
  } else if (type == "search_result") {
    parts.emplace_back(fmt::format("{}\n{}", block["title"].text_or(), block["source"].text_or()));
    add_blocks(block["content"], parts);
  } else if (type == "tool_reference") {
    parts.emplace_back("You can now call the tool " + block["tool_name"].text());
  } else if (type == "browser_state") {
    parts.push_back(provider_result(block));
  } else {
    parts.emplace_back(unknown_part(block));
  }
}

/// `content` is a text or a list of blocks.
void add_blocks(const JsonReader& content, ContentParts& parts) {
  if (content->is_array()) {
    content.each([&](const JsonReader& block) { add_block(block, parts); });
  } else {
    parts.emplace_back(content.text());
  }
}

/// The result of the client's tool, of an MCP server's, or of one that Anthropic ran.
ContentParts read_result_block(const JsonReader& block) {
  const std::string& type = block["type"].text();
  const JsonReader content = block["content"];
  ContentParts parts;
  if (type == "tool_result" || type == "mcp_tool_result") {
    parts = read_tool_result(content, add_block);
  } else if (content->is_object() && content["type"].json() == "web_fetch_result") {
    add_block(content["content"], parts);
  } else if (content->is_object() && content["file_type"].text_or("text") != "text") {
    parts.emplace_back(unreadable(content, "a file"));
  } else {
    parts.push_back(provider_result(content));
  }
  // No template has a place of its own for this.
  if (block["is_error"].get_or(false)) {
    if (parts.empty() || !std::holds_alternative<std::string>(parts.front())) {
      parts.emplace(parts.begin());
    }
    std::get<std::string>(parts.front()).insert(0, "Error: ");
  }
  return parts;
}

/// A tool in the form that ToolSet reads.
JsonReader translate_tool(const JsonReader& tool) {
  const std::string type = tool["type"].text_or();
  if (!type.empty() && type != "custom") return {Json{{"type", type}}, tool.path()};
  // A null schema means no parameters. A missing one may stand under another API's name.
  if (!tool->contains("input_schema")) tool["input_schema"].reject("a schema");
  return {Json{{"name", tool["name"].text()},
               {"description", tool["description"].text_or()},
               {"parameters", tool["input_schema"].json()},
               {"strict", tool["strict"].get_or(false)}},
          tool.path()};
}

class BlockReader {
 public:
  /// `is_current` says that no message of the user follows this one.
  void add_message(const JsonReader& message, bool is_current) {
    const std::string& role = message["role"].one_of({"user", "assistant", "system"});
    const JsonReader content = message["content"];
    if (is_current) forward(message["output_config"]["effort"], settings, "reasoning_effort");
    Turn turn = {.role = role};
    if (content->is_array()) {
      content.each([&](const JsonReader& block) { read_block(block, turn); });
    } else if (content || role != "system") {
      turn.parts.emplace_back(content.text());
    }
    const bool is_cleared = !is_current && message["clear_at"].json() == "next_user_message";
    // A message whose blocks were all read in other ways leaves no empty turn behind.
    const bool was_spent = turn.has_other_blocks || !content;
    if (!is_cleared && (turn.has_content() || !was_spent)) end_turn(turn);
  }

  History history;
  ToolSet tools;
  Json settings = Json::object();

 private:
  /// What a message has gathered since it began, or since its last result.
  struct Turn {
    std::string role;
    ContentParts parts;
    std::vector<ToolCall> calls;
    bool has_other_blocks = false;

    bool has_content() const {
      const auto is_empty = [](const ContentPart& part) {
        const auto* text = std::get_if<std::string>(&part);
        return text != nullptr && text->empty();
      };
      return !calls.empty() || !std::ranges::all_of(parts, is_empty);
    }
  };

  void read_block(const JsonReader& block, Turn& turn) {
    const std::string& type = block["type"].text();
    if (type.ends_with("tool_use") && turn.role == "assistant") {
      if (type != "tool_use")
        history.warn(block, fmt::format("showing {:.60} as a function call", type));
      turn.calls.push_back(
          {block["id"].text(), block["name"].text(), arguments_text(block["input"])});
    } else if (type.ends_with("tool_result")) {
      // A result is a message of its own. It goes before the user's text, and after the call of a
      // tool that Anthropic ran within the assistant's turn.
      if (type != "tool_result")
        history.warn(block, fmt::format("showing {:.60} as a tool's result", type));
      if (turn.role == "assistant" && turn.has_content()) end_turn(turn);
      history.add("tool", read_result_block(block)).tool_call_id = block["tool_use_id"].text();
      turn.has_other_blocks = true;
    } else if (type == "compaction") {
      history.add_aside(block["content"] ? ContentPart(block["content"].text())
                                         : unreadable(block, "a compaction of earlier turns"));
      if (const JsonReader changes = block["tool_changes"]) {
        changes.each([&](const JsonReader& change) { change_tools(change); });
      }
      turn.has_other_blocks = true;
    } else if (type == "tool_addition" || type == "tool_removal") {
      change_tools(block);
      turn.has_other_blocks = true;
    } else if (type == "redacted_thinking" || type == "fallback" || type == "mcp_tool_listing") {
      history.warn(block,
                   fmt::format("leaving out {}, which is for Anthropic's models alone", type));
    } else {
      add_block(block, turn.parts);
    }
  }

  void change_tools(const JsonReader& block) {
    const JsonReader tool = block["tool"];
    if (tool["definition"]) {
      tools.define(translate_tool(tool["definition"]));
    } else if (tool["type"].json() == "tool_reference") {
      tools.enable(tool, block["type"].json() == "tool_addition");
    } else {
      history.warn(block, "leaving out a change to the tools of an MCP server");
    }
  }

  void end_turn(Turn& turn) {
    history.add(turn.role, std::exchange(turn.parts, {})).tool_calls =
        std::exchange(turn.calls, {});
  }
};

}  // namespace

AnthropicInput read_anthropic_input(const JsonReader& body) {
  BlockReader reader;
  if (body["tools"]) {
    reader.settings["tools"] = Json::array();
    body["tools"].each([&](const JsonReader& tool) { reader.tools.declare(translate_tool(tool)); });
  }
  if (const JsonReader system = body["system"]; !system->empty() && system.json() != "") {
    ContentParts parts;
    add_blocks(system, parts);
    if (auto* text = std::get_if<std::string>(&parts.front())) *text = without_billing_stamp(*text);
    reader.history.add("system", parts);
  }
  const JsonReader given = body["messages"];
  if (given.array().empty()) fail(ErrorKind::invalid_argument, "there are no messages");
  std::size_t last_user = given->size() - 1;
  while (last_user > 0 && given.item(last_user)["role"].json() != "user") --last_user;
  for (std::size_t i = 0; i < given->size(); ++i) reader.add_message(given.item(i), i >= last_user);
  reader.tools.write(reader.settings);
  return {reader.history.finish(), std::move(reader.settings)};
}

}  // namespace lockstep::protocol
