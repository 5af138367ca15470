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

Toolset prepare_tools(std::span<const Tool> tools, const grammar::ToolSchemas& schemas,
                      std::string_view tenant) {
  std::vector<grammar::ToolSource> sources;
  sources.reserve(tools.size());
  for (const Tool& tool : tools) {
    sources.push_back(
        {tool.name, tool.text_input ? std::string_view() : tool.parameters, tool.strict});
  }
  std::vector<grammar::ToolSchema> fitted = schemas.fit(sources, tenant);
  Toolset set;
  for (std::size_t i = 0; i < tools.size(); ++i) {
    const Tool& tool = tools[i];
    grammar::ToolSchema& schema = fitted[i];
    if (tool.text_input) schema.shown = schema.enforced = input_schema(*tool.text_input);
    for (const std::string& warning : schema.warnings) notify(LogLevel::warning, "{}", warning);
    set.shown.push_back({tool.name, tool.description, std::move(schema.shown)});
    set.enforced.push_back({.name = tool.name,
                            .parameters = std::move(schema.enforced),
                            .text_input = enforceable_input(tool)});
  }
  return set;
}

}  // namespace lockstep::chat
