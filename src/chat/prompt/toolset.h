// A request's tools, made ready for the template and for the grammar.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "grammar/schema/tool_schemas.h"
#include "lockstep/chat.h"

namespace lockstep::chat {

/// The same tools twice. In both, a tool that takes free text is a function of one string, `input`.
struct Toolset {
  std::vector<Tool> shown;  ///< For the prompt.
  /// For the grammar and the parser, without what cannot be enforced, and without descriptions.
  std::vector<Tool> enforced;
};

/// What cannot be enforced is an error for a strict tool, and a warning for any other.
Toolset prepare_tools(std::span<const Tool> tools, const grammar::ToolSchemas& schemas,
                      std::string_view tenant);

}  // namespace lockstep::chat
