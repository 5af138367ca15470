#include "grammar/gbnf/extensions.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/json_fields.h"
#include "grammar/lexer/pattern.h"
#include "grammar/schema/schema.h"

namespace lockstep::grammar {
namespace {

std::vector<std::string> string_list(const Json& list, std::string_view name) {
  std::vector<std::string> texts;
  for (const Json& text : as_array(list, name)) texts.push_back(as_string(text, name));
  return texts;
}

std::string text_or_empty(const Json& object, std::string_view name) {
  const Json* text = optional_field(object, name);
  return text != nullptr ? as_string(*text, name) : "";
}

Syntax read_syntax(const Json& notation, const GbnfTarget& target) {
  const auto flag = [&](std::string_view name) {
    const Json* value = optional_field(notation, name);
    return value != nullptr && as_boolean(*value, name);
  };
  const auto term = [&](const Json& object, std::string_view name) -> std::optional<NodeId> {
    const Json* text = optional_field(object, name);
    if (text == nullptr) return std::nullopt;
    return read_gbnf_term(as_string(*text, name), target);
  };
  Syntax syntax{.options = target.schema_options,
                .any_order = flag("any_order"),
                .closed = flag("closed"),
                .python = flag("python"),
                .bare_keys = flag("bare_keys"),
                .string_delimiter = term(notation, "string_delimiter")};
  if (const Json* bytes = optional_field(notation, "max_whitespace")) {
    syntax.options.max_whitespace = static_cast<int>(
        std::clamp<std::int64_t>(as_integer(*bytes, "max_whitespace"), INT32_MIN, INT32_MAX));
  }
  if (const Json* texts = optional_field(notation, "raw_excludes")) {
    syntax.raw_excludes = string_list(*texts, "raw_excludes");
  }
  if (const Json* members = optional_field(notation, "members")) {
    const Json& layout = as_object(*members, "members");
    Syntax::Members read = {term(layout, "before_name").value_or(kNoText),
                            term(layout, "before_value").value_or(kNoText),
                            term(layout, "after_value").value_or(kNoText),
                            term(layout, "separator").value_or(kNoText)};
    if (const Json* raw = optional_field(layout, "raw")) {
      read.raw = {term(as_object(*raw, "raw"), "before").value_or(kNoText),
                  term(*raw, "after").value_or(kNoText), text_or_empty(*raw, "prefix"),
                  text_or_empty(*raw, "suffix")};
    }
    syntax.members = std::move(read);
  }
  return syntax;
}

NodeId read_schema_term(const Json& argument, const GbnfTarget& target) {
  const Json& schema = required_field(argument, "schema");
  const std::string label = text_or_empty(argument, "label");
  try {
    return add_schema(schema, read_syntax(argument, target), target.rules);
  } catch (const Error& error) {
    if (label.empty()) throw;
    fail(error.kind(), "{:.300}: {}", label, error.what());
  }
}

}  // namespace

std::size_t json_value_length(std::string_view text) {
  std::size_t depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char byte = text[at];
    if (byte == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (byte == '\\') ++at;
    } else if (byte == '{' || byte == '[') {
      ++depth;
    } else if (depth == 0) {
      return 0;
    } else if (byte == '}' || byte == ']') {
      --depth;
    }
    if (depth == 0 && !in_string) return at + 1;
  }
  return 0;
}

NodeId read_extension(std::string_view keyword, std::string_view json, const GbnfTarget& target) {
  Rules& rules = target.rules;
  rules.expressions().budget().charge(json.size());
  const std::string name = fmt::format("%{:.40}", keyword);
  const Json argument = parse_json(json, "the value after " + name);
  Speller& raw = rules.speller(Quoting::raw);
  if (keyword == "json") return add_schema(argument, {target.schema_options}, rules);
  if (keyword == "text") return rules.lexeme(raw.text_without(string_list(argument, name)));
  if (keyword == "regex") {
    return rules.lexeme(compile_pattern(as_string(argument, name), Anchoring::whole, raw));
  }
  if (keyword == "schema") return read_schema_term(as_object(argument, name), target);
  if (keyword == "grammar") {
    const std::string& text = string_field(as_object(argument, name), "text");
    return read_gbnf(text, string_field(argument, "root"), target);
  }
  fail(ErrorKind::invalid_argument,
       "the grammar has the term {}; expected %json, %schema, %regex, %text or %grammar", name);
}

}  // namespace lockstep::grammar
