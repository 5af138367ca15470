#include "options/tools.h"

#include "base/log.h"
#include "options/option.h"

namespace lockstep::options {
namespace {

TextInput read_text_input(const JsonReader& format) {
  if (format->empty() || format["type"].one_of({"text", "grammar"}) == "text") return {};
  const JsonReader grammar = format["grammar"] ? format["grammar"] : format;
  const bool is_lark = grammar["syntax"].one_of({"lark", "regex"}) == "lark";
  return {is_lark ? TextInput::Syntax::lark : TextInput::Syntax::regex,
          grammar["definition"].text()};
}

}  // namespace

std::vector<Tool> read_tools(const JsonReader& list) {
  std::vector<Tool> tools;
  if (!list) return tools;
  Json others = Json::array();
  list.each([&](const JsonReader& tool) {
    const std::string type = tool["type"].text_or();
    is_client_tool_type(type) ? tools.push_back(read_tool(tool)) : others.push_back(type);
  });
  if (others.empty()) return tools;
  if (tools.empty()) {
    fail(ErrorKind::unsupported,
         "tools of the types {:.200} are not supported; expected functions or custom tools",
         dump_json(others));
  }
  notify(LogLevel::warning, "leaving out tools of the types {:.200}", dump_json(others));
  return tools;
}

Tool read_tool(const JsonReader& wrapper) {
  const JsonReader fields = function_of(wrapper);
  Tool tool = {.name = fields["name"].text(),
               .description = fields["description"].text_or(),
               .strict = fields["strict"].get_or(wrapper["strict"].get_or(false))};
  const JsonReader schema = fields["parameters"];
  if (wrapper["type"].json() == "custom") {
    tool.text_input = read_text_input(fields["format"]);
  } else if (tool.strict || !schema || schema->is_object() || schema->is_string()) {
    tool.parameters = json_text(schema);
  } else {
    // PHP and Lua write an empty object as [].
    notify(LogLevel::warning, "the parameters of '{:.300}' are {:.40}, so it is given none",
           tool.name, dump_json(schema.json()));
  }
  return tool;
}

Json tool_json(const Tool& tool) {
  Json fields = {{"name", tool.name}, {"description", tool.description}};
  if (tool.strict) fields["strict"] = true;
  if (!tool.text_input) {
    if (!tool.parameters.empty()) fields["parameters"] = parse_json(tool.parameters, tool.name);
    return {{"type", "function"}, {"function", std::move(fields)}};
  }
  if (const auto& [syntax, definition] = *tool.text_input; syntax != TextInput::Syntax::none) {
    Json grammar = {{"syntax", syntax == TextInput::Syntax::lark ? "lark" : "regex"},
                    {"definition", definition}};
    fields["format"] = {{"type", "grammar"}, {"grammar", std::move(grammar)}};
  }
  return {{"type", "custom"}, {"custom", std::move(fields)}};
}

bool is_client_tool_type(std::string_view type) {
  return type.empty() || type == "function" || type == "custom";
}

JsonReader function_of(const JsonReader& wrapper) {
  std::string type = wrapper["type"].text_or();
  if (type.empty()) type = "function";
  if (!is_client_tool_type(type)) {
    wrapper["type"].reject("function or custom", ErrorKind::unsupported);
  }
  return wrapper[type] ? wrapper[type] : wrapper;
}

}  // namespace lockstep::options
