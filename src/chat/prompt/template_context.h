// Messages and tools as the variables of a chat template.
#pragma once

#include <span>
#include <string_view>

#include "base/json.h"
#include "lockstep/chat.h"

namespace lockstep::chat {

/// The shapes in which one template wants a conversation. The defaults are those of transformers.
struct Dialect {
  bool omits_nulls = false;    ///< Without any, `tools` and `documents` are undefined, not null.
  bool typed_content = false;  ///< Content is a list of {"type": "text", "text": ...}.
  bool shows_words = true;     ///< Of the user. A transcriber's template takes only the sounds.
  bool wants_functions =
      false;  ///< It reads the tools as JSON text in `functions`, and `datetime`.
  bool assigns_into_messages = false;  ///< It was written for an engine that allows that.
  bool alternates = false;  ///< The user speaks first, and then in turn with the assistant.
  bool has_system_role = true;
  bool has_later_system_role = true;  ///< Also after the first message.
  bool has_developer_role = false;
  std::string_view reasoning_field = "reasoning_content";
  bool needs_reasoning = false;  ///< Each of the assistant's turns has that field, even if empty.
  bool reasoning_as_part =
      false;  ///< In place of the field, content has a part of type "thinking".
  bool reasoning_beside_preamble = true;  ///< A turn may hold thinking, content and calls at once.

  bool lists_tools = true;
  bool needs_descriptions = false;  ///< Every function must have one, even if empty.

  bool shows_results = true;  ///< It has the role "tool".
  bool shows_calls = true;
  bool single_calls = false;    ///< A turn with several calls is refused, or loses some.
  bool null_content = false;    ///< A turn with calls has null for content, or the calls are lost.
  bool text_arguments = false;  ///< Arguments are JSON text, not an object.
  bool short_call_ids = false;  ///< Ids are nine letters and digits.
};

inline bool is_instruction(std::string_view role) {
  return role == "system" || role == "developer";
}

Json messages_variable(std::span<const Message> messages, const Dialect& dialect);

Json tools_variable(std::span<const Tool> tools, const Dialect& dialect);

/// An object schema, also for a function without parameters.
Json parameters_of(const Tool& tool);

/// An object, also for empty text.
Json arguments_of(const ToolCall& call);

}  // namespace lockstep::chat
