#include "chat/prompt/tool_prompt.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>
#include <random>

#include "chat/reply/format.h"
#include "chat/reply/writer.h"

namespace lockstep::chat {
namespace {

/// Carries trusted markup through a template inside messages, which are not trusted. A message
/// holds a name for it that no caller can foresee, and that never reaches the prompt.
class Insertions {
 public:
  std::string name_for(MarkedText text) {
    if (prefix_.empty()) {
      std::random_device random;
      prefix_ = fmt::format("insertion-{:08x}{:08x}-", random(), random());
    }
    texts_.push_back(std::move(text));
    return fmt::format("{}{}.", prefix_, texts_.size() - 1);
  }

  MarkedText fill_in(MarkedText rendered) const {
    if (texts_.empty()) return rendered;
    const std::string& text = rendered.str();
    MarkedText result;
    std::size_t done = 0;
    for (std::size_t at = 0; (at = text.find(prefix_, done)) != std::string::npos;) {
      std::size_t index = texts_.size();
      const char* end =
          std::from_chars(&text[at + prefix_.size()], text.data() + text.size(), index).ptr;
      result.append(rendered, done, at);
      if (index < texts_.size()) result.append(texts_[index]);
      done = std::min<std::size_t>(end + 1 - text.data(), text.size());
    }
    result.append(rendered, done, text.size());
    return result;
  }

 private:
  std::string prefix_;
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
                     insertions.name_for(write_calls(format, example)));
  }
  if (is_generic || !dialect.shows_calls) {
    for (Message& message : messages) {
      if (message.tool_calls.empty()) continue;
      const std::vector<ToolCall> calls = std::exchange(message.tool_calls, {});
      add_paragraph(message.content, insertions.name_for(write_calls(format, calls)));
    }
  }
  if (is_generic || !dialect.shows_results) messages = with_results_from_user(std::move(messages));
  input.messages = messages;
  return insertions.fill_in(chat_template.render(input));
}

}  // namespace lockstep::chat
