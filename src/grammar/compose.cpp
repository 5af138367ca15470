#include "grammar/compose.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/utf8.h"
#include "grammar/lark/reader.h"
#include "grammar/lark/syntax.h"

namespace lockstep::grammar {
namespace {

std::string extension_term(std::string_view keyword, const Json& argument) {
  return fmt::format("%{} {}", keyword, dump_json(argument));
}

}  // namespace

std::string_view checked_utf8(std::string_view text, std::string_view name) {
  if (valid_utf8_length(text) < text.size()) {
    fail(ErrorKind::invalid_argument, "{} is not UTF-8 at byte {}", name, valid_utf8_length(text));
  }
  return text;
}

void check_text_input(const TextInput& input) {
  compile_rules("grammar", input.definition.size(), [&](Rules& rules) {
    return read_text_input(input, Quoting::double_quotes, kAnything, rules);
  });
}

std::string literal_term(std::string_view text) {
  std::string term = "\"";
  for (const char byte : text) {
    if (byte == '"' || byte == '\\') {
      term += {'\\', byte};
    } else if (byte == '\n') {
      term += "\\n";
    } else if (static_cast<std::uint8_t>(byte) < 0x20 || byte == 0x7f) {
      term += fmt::format("\\x{:02x}", static_cast<int>(byte));
    } else {
      term += byte;
    }
  }
  return term + '"';
}

std::string token_term(Token token) { return fmt::format("<[{}]>", token); }

std::string text_term(std::span<const std::string> excludes) {
  return extension_term("text", Json::array_t(excludes.begin(), excludes.end()));
}

std::string regex_term(std::string_view pattern) {
  return extension_term("regex", checked_utf8(pattern, "the regex"));
}

std::string grammar_term(std::string_view grammar, std::string_view root) {
  return extension_term("grammar",
                        {{"text", checked_utf8(grammar, "the grammar")}, {"root", root}});
}

std::string choices_term(std::span<const std::string> texts) {
  if (texts.empty()) fail(ErrorKind::invalid_argument, "the list of choices is empty");
  std::string term;
  for (const std::string& text : texts) {
    term += (term.empty() ? "(" : " | ") + literal_term(checked_utf8(text, "a choice"));
  }
  return term + ")";
}

std::string schema_term(const Json& schema, const Notation& notation) {
  Json argument{{"max_whitespace", notation.max_whitespace},
                {"any_order", notation.any_order},
                {"closed", notation.closed},
                {"python", notation.python},
                {"bare_keys", notation.bare_keys},
                {"raw_excludes", notation.raw_excludes}};
  if (!notation.string_delimiter.empty()) argument["string_delimiter"] = notation.string_delimiter;
  if (const auto& layout = notation.members) {
    argument["members"] = {{"before_name", layout->before_name},
                           {"before_value", layout->before_value},
                           {"after_value", layout->after_value},
                           {"separator", layout->separator}};
    if (const auto& raw = layout->raw) {
      argument["members"]["raw"] = {{"before", raw->before},
                                    {"after", raw->after},
                                    {"prefix", raw->prefix},
                                    {"suffix", raw->suffix}};
      if (raw->cdata) argument["members"]["raw"]["cdata"] = true;
    }
    if (layout->after_name_again)
      argument["members"]["after_name_again"] = *layout->after_name_again;
    if (!layout->array_item.empty()) argument["members"]["array_item"] = layout->array_item;
  }
  if (const auto& input = notation.strings; input && input->syntax != TextInput::Syntax::none) {
    const char* syntax = input->syntax == TextInput::Syntax::lark ? "lark" : "regex";
    argument["strings"] = {{syntax, checked_utf8(input->definition, "the grammar")}};
  }
  if (notation.multiline) argument["multiline"] = true;
  if (!notation.label.empty()) argument["label"] = notation.label;
  argument["schema"] = schema;
  return extension_term("schema", argument);
}

bool needs_other_engine(std::string_view grammar) {
  return grammar.starts_with('%') && !is_lark(grammar);
}

std::optional<std::string> request_term(const Params& params) {
  if (needs_other_engine(*params.grammar)) {
    fail(ErrorKind::unsupported,
         "a grammar for a plugged-in engine cannot be combined with tools, thinking or a prefill");
  }
  if (!params.grammar->empty()) return grammar_term(*params.grammar, *params.grammar_root);
  if (!params.json_schema->empty()) {
    return schema_term(parse_json(*params.json_schema, "the schema"),
                       {.max_whitespace = params.json_max_whitespace});
  }
  if (!params.regex->empty()) return regex_term(*params.regex);
  if (!params.choices->empty()) return choices_term(*params.choices);
  return std::nullopt;
}

}  // namespace lockstep::grammar
