#include "chat/reply/reply_layout.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/json_fields.h"
#include "chat/reply/known_formats.h"
#include "chat/reply/reply_rules.h"
#include "chat/reply/reply_setup.h"

namespace lockstep::chat {
namespace {

using jinja::MarkedText;
using jinja::Origin;

/// In the order of ReasoningFormat.
constexpr std::string_view kLayoutReasoningFormats[] = {"auto", "none", "deepseek-legacy"};

/// As the tokenizer reads it: a control token only where the text is trusted.
std::string code_prefill(const MarkedText& prefill, const MarkupTokens& tokens) {
  std::string coded;
  std::size_t at = 0;
  for (const char byte : tokens.code_markup(prefill.str())) {
    const MarkupTokens::Entry* token = tokens.find(byte);
    const std::size_t end = at + (token != nullptr ? token->spelling.size() : 1);
    const bool stays_text =
        token != nullptr && token->is_control && prefill.origin(at, end) == Origin::caller;
    coded += stays_text ? token->spelling : std::string(1, byte);
    at = end;
  }
  return coded;
}

/// The pieces of the text, which are in turn the template's markup and the caller's words.
Json prefill_json(const MarkedText& prefill) {
  Json pieces = Json::array();
  std::size_t done = 0;
  for (const auto [begin, end] : prefill.caller_ranges()) {
    pieces.push_back(prefill.str().substr(done, begin - done));
    pieces.push_back(prefill.str().substr(begin, end - begin));
    done = end;
  }
  if (done < prefill.size()) pieces.push_back(prefill.str().substr(done));
  return pieces;
}

MarkedText read_prefill(const Json& pieces) {
  MarkedText prefill;
  bool is_markup = true;
  for (const Json& piece : as_array(pieces, "prefill")) {
    prefill.append(as_string(piece, "prefill"), is_markup ? Origin::trusted : Origin::caller);
    is_markup = !is_markup;
  }
  return prefill;
}

std::string read_layout_tag(const Json& tags, std::string_view name) {
  const std::string& tag = string_field(tags, name);
  if (tag.empty()) fail(ErrorKind::invalid_argument, "the reasoning's {} tag is empty", name);
  return tag;
}

}  // namespace

ReplyFormat format_from_text(std::string_view name_or_description) {
  return name_or_description.starts_with('{')
             ? read_reply_format(parse_json(name_or_description, "reply_format"))
             : format_named(name_or_description);
}

ReplySyntax make_syntax(const ReplyLayout& layout, const tokenizer::Tokenizer& tokenizer) {
  ReplyPlan plan = {.format = format_from_text(layout.format),
                    .tools = layout.tools,
                    .constrains_content = layout.constrains_content};
  plan.format.reasoning = layout.reasoning;
  plan.tokens = MarkupTokens(plan.format, tokenizer);

  auto rules = std::make_shared<ReplyRules>(plan);
  rules->reasoning_format = layout.reasoning_format;
  rules->id_seed = layout.id_seed;
  rules->opening = plan.tokens.code_markup(layout.opening);
  rules->prefill = code_prefill(layout.prefill, plan.tokens);
  rules->prefill_text = layout.prefill.str();
  return rules;
}

Json to_json(const ReplyLayout& layout) {
  const bool needs_schemas = !layout.tools.empty() && format_from_text(layout.format).raw_strings;
  Json tools = Json::array();
  for (const Tool& tool : layout.tools) {
    tools.push_back({{"name", tool.name}, {"parameters", needs_schemas ? tool.parameters : ""}});
  }
  Json reasoning;
  if (layout.reasoning) {
    reasoning = {{"start", layout.reasoning->start}, {"end", layout.reasoning->end}};
  }
  // The seed is text, since many readers of JSON round a number of 64 bits.
  return {{"format", layout.format},
          {"reasoning", std::move(reasoning)},
          {"tools", std::move(tools)},
          {"constrains_content", layout.constrains_content},
          {"reasoning_format", kLayoutReasoningFormats[static_cast<int>(layout.reasoning_format)]},
          {"id_seed", std::to_string(layout.id_seed)},
          {"opening", layout.opening},
          {"prefill", prefill_json(layout.prefill)}};
}

ReplyLayout read_reply_layout(const Json& json) {
  ReplyLayout layout = {.format = string_field(json, "format"),
                        .constrains_content = as_boolean(required_field(json, "constrains_content"),
                                                         "constrains_content"),
                        .opening = string_field(json, "opening"),
                        .prefill = read_prefill(required_field(json, "prefill"))};
  if (const Json* tags = optional_field(json, "reasoning")) {
    layout.reasoning = {read_layout_tag(*tags, "start"), read_layout_tag(*tags, "end")};
  }
  for (const Json& tool : as_array(required_field(json, "tools"), "tools")) {
    layout.tools.push_back(
        {.name = string_field(tool, "name"), .parameters = string_field(tool, "parameters")});
  }
  check_tools({.tools = layout.tools});

  const std::string& reasoning_format = string_field(json, "reasoning_format");
  const auto* named = std::ranges::find(kLayoutReasoningFormats, reasoning_format);
  if (named == std::end(kLayoutReasoningFormats)) {
    fail(ErrorKind::invalid_argument,
         "reasoning_format is '{:.80}'; expected auto, none or deepseek-legacy", reasoning_format);
  }
  layout.reasoning_format = static_cast<ReasoningFormat>(named - kLayoutReasoningFormats);

  const std::string& seed = string_field(json, "id_seed");
  std::from_chars(seed.data(), seed.data() + seed.size(), layout.id_seed);
  if (std::to_string(layout.id_seed) != seed) {
    fail(ErrorKind::invalid_argument, "id_seed is '{:.80}'; expected a number of 64 bits", seed);
  }
  return layout;
}

}  // namespace lockstep::chat
