#include "chat/prompt/tool_prompt.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <utility>

#include "chat/prompt/placeholders.h"
#include "chat/reply/format.h"
#include "chat/reply/writer.h"

namespace lockstep::chat {
namespace {

/// Carries the markup of calls through a template. A message's own text never becomes control
/// tokens, so the message holds a placeholder, and the markup replaces that in the rendering.
class Insertions {
 public:
  std::string placeholder_for(MarkedText text) {
    texts_.push_back(std::move(text));
    return placeholders_.text_for(texts_.size() - 1);
  }

  MarkedText fill_in(MarkedText rendered) const {
    if (texts_.empty()) return rendered;
    MarkedText result;
    std::size_t done = 0;
    for (const auto [index, begin, end] : placeholders_.find_in(rendered.str())) {
      result.append(rendered, done, begin);
      result.append(texts_[index]);
      done = end;
    }
    result.append(rendered, done, rendered.str().size());
    return result;
  }

 private:
  Placeholders placeholders_;
  std::vector<MarkedText> texts_;
};

void add_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty()) text += "\n\n";
  text += paragraph;
}

void add_instructions(std::vector<Message>& messages, std::span<const Tool> tools,
                      std::string_view example) {
  std::string text = "You can call these functions:\n";
  for (const Json& tool : tools_variable(tools, {})) text += dump_json(tool["function"]) + "\n";
  text += fmt::format(
      "\nIf a function would help, call it in exactly this form, and wait for its result:\n{}\n"
      "Otherwise answer as usual.",
      example);
  if (messages.empty() || !is_instruction(messages[0].role)) {
    messages.insert(messages.begin(), {.role = "system"});
  }
  add_paragraph(messages.front().content, text);
}

/// Results and the user's next words make one turn, since many templates demand alternation.
std::vector<Message> with_results_from_user(std::vector<Message> messages) {
  std::vector<Message> result;
  bool after_result = false;
  for (Message& message : messages) {
    const bool is_result = message.role == "tool";
    if (is_result) {
      message = {.role = "user",
                 .content = fmt::format("<tool_response>\n{}\n</tool_response>", message.content)};
    }
    if (std::exchange(after_result, is_result) && message.role == "user") {
      add_paragraph(result.back().content, message.content);
    } else {
      result.push_back(std::move(message));
    }
  }
  return result;
}

}  // namespace

MarkedText render_with_tools(const ChatTemplate& chat_template, const ReplyFormat& format,
                             std::vector<Message> messages, TemplateInput input) {
  const Dialect& dialect = chat_template.dialect();
  const bool is_generic = format.name == kGenericFormat;
  Insertions insertions;
  if (!input.tools.empty() && (is_generic || !dialect.lists_tools)) {
    const ToolCall example[] = {{"", "function_name", R"({"parameter_name": "value"})"}};
    add_instructions(messages, std::exchange(input.tools, {}),
                     insertions.placeholder_for(write_calls(format, example)));
  }
  if (is_generic || !dialect.shows_calls) {
    for (Message& message : messages) {
      if (message.tool_calls.empty()) continue;
      const std::vector<ToolCall> calls = std::exchange(message.tool_calls, {});
      add_paragraph(message.content, insertions.placeholder_for(write_calls(format, calls)));
    }
  }
  if (is_generic || !dialect.shows_results) messages = with_results_from_user(std::move(messages));
  input.messages = messages;
  return insertions.fill_in(chat_template.render(input));
}

}  // namespace lockstep::chat
