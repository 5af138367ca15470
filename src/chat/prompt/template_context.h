#pragma once

// Messages and tools as the variables of a chat template.

#include <span>
#include <string_view>

#include "base/json.h"
#include "lockstep/chat.h"

namespace lockstep::chat {

/// The shapes in which one template wants a conversation. The defaults are those of transformers.
struct Dialect {
  bool omits_nulls = false;    ///< Without any, `tools` and `documents` are undefined, not null.
  bool typed_content = false;  ///< Content is a list of {"type": "text", "text": ...}.
  bool has_system_role = true;
  bool has_later_system_role = true;  ///< Also after the first message.
  bool has_developer_role = false;
  std::string_view reasoning_field = "reasoning_content";
  bool reasoning_beside_preamble = true;  ///< A turn may hold thinking, content and calls at once.

  bool lists_tools = true;
  bool needs_descriptions = false;  ///< Every function must have one, even if empty.

  bool shows_results = true;  ///< It has the role "tool".
  bool shows_calls = true;
  bool null_content = false;    ///< A turn with calls has null for content, or the calls are lost.
  bool text_arguments = false;  ///< Arguments are JSON text, not an object.
  bool short_call_ids = false;  ///< Ids are nine letters and digits.
};

inline bool is_instruction(std::string_view role) {
  return role == "system" || role == "developer";
}

/// A role that the template lacks is folded into one that it has.
Json messages_variable(std::span<const Message> messages, const Dialect& dialect);

Json tools_variable(std::span<const Tool> tools, const Dialect& dialect);

/// An object schema, also for a function without parameters.
Json parameters_of(const Tool& tool);

/// An object, also for empty text.
Json arguments_of(const ToolCall& call);

}  // namespace lockstep::chat
