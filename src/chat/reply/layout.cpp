#include "chat/reply/layout.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_reader.h"
#include "chat/reply/graph.h"
#include "chat/reply/setup.h"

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

MarkedText read_prefill(const JsonReader& pieces) {
  MarkedText prefill;
  bool is_markup = true;
  pieces.each([&](const JsonReader& piece) {
    prefill.append(piece.text(), is_markup ? Origin::trusted : Origin::caller);
    is_markup = !is_markup;
  });
  return prefill;
}

std::string read_layout_tag(const JsonReader& tag) {
  if (tag.text().empty()) tag.reject("a tag that is not empty");
  return tag.text();
}

}  // namespace

ReplySyntax make_syntax(const ReplyLayout& layout, const tokenizer::Tokenizer& tokenizer) {
  ReplyPlan plan = {.format = format_from_text(layout.format),
                    .tools = layout.tools,
                    .constrains_content = layout.constrains_content};
  plan.format.reasoning = layout.reasoning;
  if (!layout.reads_habits) plan.format.forget_habits();
  plan.tokens = MarkupTokens(plan.format, tokenizer);

  auto rules = std::make_shared<ReplyRules>(plan);
  rules->reasoning_format = layout.reasoning_format;
  rules->id_seed = layout.id_seed;
  rules->opening = plan.tokens.code_markup(layout.opening);
  rules->opening_is_lead = !layout.opening.empty() && layout.opening == plan.format.lead;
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
          {"habits", layout.reads_habits},
          {"reasoning", std::move(reasoning)},
          {"tools", std::move(tools)},
          {"constrains_content", layout.constrains_content},
          {"reasoning_format", kLayoutReasoningFormats[static_cast<int>(layout.reasoning_format)]},
          {"id_seed", std::to_string(layout.id_seed)},
          {"opening", layout.opening},
          {"prefill", prefill_json(layout.prefill)}};
}

ReplyLayout read_reply_layout(const Json& json) {
  const JsonReader fields(json, "the reply's layout");
  ReplyLayout layout = {.format = fields["format"].text(),
                        .constrains_content = fields["constrains_content"].boolean(),
                        .reads_habits = fields["habits"].get_or(false),
                        .opening = fields["opening"].text(),
                        .prefill = read_prefill(fields["prefill"])};
  if (const JsonReader tags = fields["reasoning"]) {
    layout.reasoning = {read_layout_tag(tags["start"]), read_layout_tag(tags["end"])};
  }
  fields["tools"].each([&](const JsonReader& tool) {
    layout.tools.push_back({.name = tool["name"].text(), .parameters = tool["parameters"].text()});
  });
  check_tools({.tools = layout.tools});

  const JsonReader format = fields["reasoning_format"];
  const auto* named = std::ranges::find(kLayoutReasoningFormats, format.text());
  if (named == std::end(kLayoutReasoningFormats)) format.reject("auto, none or deepseek-legacy");
  layout.reasoning_format = static_cast<ReasoningFormat>(named - kLayoutReasoningFormats);

  const std::string& seed = fields["id_seed"].text();
  std::from_chars(seed.data(), seed.data() + seed.size(), layout.id_seed);
  if (std::to_string(layout.id_seed) != seed) fields["id_seed"].reject("a number of 64 bits");
  return layout;
}

}  // namespace lockstep::chat
