// Gives each tool the schema that the model is shown, and the one that its calls are held to.

#include "chat/prompt/toolset.h"

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/log.h"
#include "grammar/compose.h"

namespace lockstep::chat {
namespace {

std::string input_schema(const TextInput& input) {
  std::string description = "The tool's input, as plain text.";
  if (input.syntax != TextInput::Syntax::none) {
    const bool is_lark = input.syntax == TextInput::Syntax::lark;
    description += fmt::format(" It must match this {}:\n{}",
                               is_lark ? "Lark grammar" : "regular expression", input.definition);
  }
  const Json property = {{"type", "string"}, {"description", std::move(description)}};
  return dump_json({{"type", "object"},
                    {"properties", {{"input", property}}},
                    {"required", Json::array({"input"})}});
}

std::optional<TextInput> enforceable_input(const Tool& tool) {
  if (!tool.text_input || tool.text_input->syntax == TextInput::Syntax::none) return std::nullopt;
  try {
    grammar::check_text_input(*tool.text_input);
    return tool.text_input;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;
    if (tool.strict) fail(error.kind(), "the format of '{}': {}", tool.name, error.what());
    notify(LogLevel::warning, "the format of '{}' is not enforced: {}", tool.name, error.what());
    return std::nullopt;
  }
}

}  // namespace

Toolset prepare_tools(std::span<const Tool> tools) {
  Toolset set;
  for (const Tool& tool : tools) {
    const std::string schema = tool.text_input ? input_schema(*tool.text_input) : tool.parameters;
    set.shown.push_back({tool.name, tool.description, schema});
    set.enforced.push_back(
        {.name = tool.name, .parameters = schema, .text_input = enforceable_input(tool)});
  }
  return set;
}

}  // namespace lockstep::chat
