// Writes tools, calls and results into the messages where a template cannot or will not show them.

#include "chat/prompt/tool_prompt.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <optional>
#include <utility>

#include "base/log.h"
#include "chat/prompt/placeholders.h"
#include "chat/prompt/turns.h"
#include "chat/reply/known_formats.h"
#include "chat/reply/writer.h"
#include "chat/trial.h"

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

/// A way to render a conversation that departs from the template's dialect.
struct Fallback {
  bool alternates = false;
  bool explains_tools = false;  ///< The functions go into the system message.
  bool writes_calls = false;    ///< Calls and results go into the text of the messages.
};

/// Those that change least come first.
constexpr Fallback kFallbacks[] = {
    {.alternates = true},
    {.explains_tools = true},
    {.alternates = true, .explains_tools = true},
    {.alternates = true, .writes_calls = true},
    {.alternates = true, .explains_tools = true, .writes_calls = true}};

MarkedText render_as(const Fallback& fallback, const ChatTemplate& chat_template,
                     const ReplyFormat& format, TemplateInput input) {
  Dialect dialect = chat_template.dialect();
  dialect.alternates = fallback.alternates;
  const bool is_generic = format.name == kGenericFormat;
  const bool writes_calls = is_generic || fallback.writes_calls;
  std::vector<Message> messages(input.messages.begin(), input.messages.end());
  Insertions insertions;
  if (!input.tools.empty() && (is_generic || fallback.explains_tools || !dialect.lists_tools)) {
    const ToolCall example[] = {{"", "function_name", R"({"parameter_name": "value"})"}};
    add_instructions(messages, std::exchange(input.tools, {}),
                     insertions.placeholder_for(write_calls(format, example)));
  }
  if (writes_calls || !dialect.shows_calls) {
    for (Message& message : messages) {
      if (message.tool_calls.empty()) continue;
      const std::vector<ToolCall> calls = std::exchange(message.tool_calls, {});
      add_paragraph(message.content, insertions.placeholder_for(write_calls(format, calls)));
    }
  }
  if (writes_calls || !dialect.shows_results)
    messages = with_results_from_user(std::move(messages));
  input.messages = messages;
  return insertions.fill_in(chat_template.render(input, dialect));
}

}  // namespace

MarkedText render_with_tools(const ChatTemplate& chat_template, const ReplyFormat& format,
                             const TemplateInput& input) {
  try {
    return render_as({}, chat_template, format, input);
  } catch (const Error& refusal) {
    if (refusal.kind() != ErrorKind::invalid_argument) throw;
    for (const Fallback& fallback : kFallbacks) {
      if (fallback.explains_tools && input.tools.empty()) continue;
      std::optional<MarkedText> text =
          unless_refused([&] { return render_as(fallback, chat_template, format, input); });
      if (!text) continue;
      if (fallback.explains_tools || fallback.writes_calls) {
        notify(LogLevel::warning, "the {} are written into the messages as text: {}",
               fallback.writes_calls ? "earlier calls" : "tools", refusal.what());
      }
      return std::move(*text);
    }
    throw;
  }
}

}  // namespace lockstep::chat
