// The value of the option `tools`, which is a list in OpenAI's form.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_reader.h"
#include "lockstep/chat.h"

namespace lockstep::options {

/// Leaves out a provider's own tools, such as web search, with a warning. Agents offer those beside
/// their functions in every request, and the model is free not to call a tool, so that breaks no
/// promise. A list of nothing else is refused, since the request is then about them.
std::vector<Tool> read_tools(const JsonReader& list);
Tool read_tool(const JsonReader& tool);
Json tool_json(const Tool& tool);

/// Whether tools of this type are functions or custom tools, which the client defines and runs.
bool is_client_tool_type(std::string_view type);
/// The fields of a tool, a call or a choice. OpenAI's chat wraps them in an object that is named
/// for the type, and the Responses API and MCP do not.
JsonReader function_of(const JsonReader& wrapper);

}  // namespace lockstep::options
