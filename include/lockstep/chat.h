#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/media.h"

namespace lockstep {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  ///< A JSON object, or the start of one if the call was cut short.

  bool operator==(const ToolCall&) const = default;
};

/// One turn of a conversation. Its text never becomes control tokens or media, whatever it spells.
struct Message {
  std::string role;  ///< "system", "developer", "user", "assistant", "tool", or a template's own.
  std::string content;
  std::string reasoning_content;     ///< An assistant's thinking.
  std::vector<ToolCall> tool_calls;  ///< An assistant's calls.
  std::string tool_call_id;          ///< The call that a "tool" message answers.
  std::string name;          ///< The speaker, or the function that a "tool" message is from.
  std::string extra_fields;  ///< A JSON object of more fields for the template, or empty.
  std::vector<Attachment> attachments;  ///< Images and sounds in `content`, in order.
};

/// The input of a tool that takes one text, such as a patch or a query: OpenAI's "custom" tool. The
/// model sees a function with one string parameter, so a call's arguments are {"input": text}.
struct TextInput {
  enum class Syntax { none, lark, regex };

  Syntax syntax = Syntax::none;
  std::string definition;  ///< The grammar or regular expression that the whole text must match.
};

/// A function that the model may call.
struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  ///< A JSON Schema for the arguments object. Empty means no arguments.
  /// Whether a schema or grammar that cannot be enforced is an error. If not, as much of it as
  /// possible is enforced, with a warning about the rest.
  bool strict = false;
  std::optional<TextInput> text_input;  ///< If set, `parameters` is not read.
};

enum class ToolChoice {
  automatic,  ///< The model answers or calls, as it likes.
  none,       ///< It sees the tools and calls none.
  required,   ///< It makes at least one call.
  named,      ///< It calls ChatOptions::tool_name, once.
};

enum class ReasoningFormat {
  automatic,        ///< Thinking goes to reasoning_content. Also called "deepseek".
  none,             ///< Thinking stays in content, with its tags.
  deepseek_legacy,  ///< As automatic, but deltas carry thinking in content, with its tags.
};

struct ChatOptions {
  std::vector<Tool> tools;
  ToolChoice tool_choice = ToolChoice::automatic;
  std::string tool_name;  ///< For ToolChoice::named.
  bool parallel_tool_calls = true;

  /// How the model writes calls and thinking: a built-in format's name, or a JSON description (see
  /// docs/tools.md). Empty means the format that is recognised from the template.
  std::string reply_format;

  /// Unset leaves it to the template.
  std::optional<bool> enable_thinking;
  ReasoningFormat reasoning_format = ReasoningFormat::automatic;

  /// A JSON object of more variables for the template, or empty.
  std::string chat_template_kwargs;

  /// Whether the prompt ends with the header of the assistant's turn.
  bool add_generation_prompt = true;

  /// Whether a last message from the assistant is continued, instead of being a finished turn.
  bool prefill_assistant = true;

  /// What the template's clock reads, in seconds since 1970 UTC. Unset means SOURCE_DATE_EPOCH, or
  /// else the time of the request.
  std::optional<std::int64_t> template_time;
  /// Becomes the first message of a conversation that has no system or developer message.
  std::optional<std::string> system_prompt;
};

/// The model's output, taken apart. A prefill is part of it.
struct Reply {
  std::string content;
  std::string reasoning_content;
  std::vector<ToolCall> tool_calls;

  bool operator==(const Reply&) const = default;
};

struct ToolCallDelta {
  std::size_t index = 0;  ///< Into Reply::tool_calls.
  std::string id;         ///< Set in a call's first delta only, as is the name.
  std::string name;
  std::string arguments;  ///< Text to append.
};

/// What to append to the reply so far. Nothing is ever taken back.
struct ReplyDelta {
  std::string reasoning_content;
  std::string content;
  std::vector<ToolCallDelta> tool_calls;

  bool empty() const { return reasoning_content.empty() && content.empty() && tool_calls.empty(); }
};

}  // namespace lockstep
