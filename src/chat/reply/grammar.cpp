// Turns each piece of a format's markup into GBNF, with a rule for each function's arguments.

#include "chat/reply/grammar.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "chat/prompt/template_context.h"
#include "grammar/compose.h"

namespace lockstep::chat {
namespace {

// Bounded, so that a model that prefers whitespace still gets to the end.
constexpr std::size_t kGapBytes = 8;
constexpr int kIndentedGapBytes = 64;  // In the JSON of a format that indents it.
constexpr std::string_view kCallId = "[0-9A-Za-z_-]{1,64}";
constexpr std::string_view kCallIndex = "[0-9]{1,4}";

constexpr std::string_view kOtherTypes =
    R"(("number" | "integer" | "boolean" | "null" | "array" | "object"))";

std::string gap(std::size_t bytes = kGapBytes) {
  return fmt::format(R"([ \t\r\n]{{0,{}}})", std::max(bytes, kGapBytes));
}

std::string either(const std::vector<std::string>& terms) {
  std::string text;
  for (const std::string& term : terms) text += (text.empty() ? "" : " | ") + term;
  return "(" + text + ")";
}

/// Whether a function takes no arguments. Deeper in a schema, empty `properties` usually mean a
/// free-form object, but at the top they do not.
bool declares_no_parameters(const Json& schema) {
  constexpr const char* kOtherSources[] = {"additionalProperties",
                                           "patternProperties",
                                           "unevaluatedProperties",
                                           "propertyNames",
                                           "minProperties",
                                           "$ref",
                                           "allOf",
                                           "anyOf",
                                           "oneOf",
                                           "if",
                                           "not",
                                           "const",
                                           "enum"};
  return schema.value("properties", Json()) == Json::object() &&
         schema.value("required", Json()).empty() &&
         std::ranges::none_of(kOtherSources, [&](const char* key) { return schema.contains(key); });
}

/// The GBNF terms that fill the slots of a piece of markup.
struct Slots {
  std::string calls, name, arguments;
  bool is_string = false;
};

class GrammarWriter {
 public:
  GrammarWriter(const ReplyPlan& plan, const Params& params)
      : plan_(plan), format_(plan.format), params_(params) {}

  std::string write() {
    const std::string root = reply();
    // Text cannot match a token that the grammar names, even in a rule that nothing uses.
    std::vector<std::string> markup;
    for (const MarkupTokens::Entry& entry : plan_.tokens.entries()) {
      markup.push_back(grammar::token_term(entry.token));
    }
    if (!markup.empty()) rule("markup", either(markup));
    return fmt::format("root ::= {}\n{}", root, rules_);
  }

 private:
  std::string reply() {
    if (plan_.may_call()) write_calls();
    std::string rest = rule("answer", stray() + " " + answer());
    if (!format_.reasoning) return rest;
    const std::string block = any_of(plan_.reasoning_starts()) + " " + thought();
    const std::string end = fmt::format("{} {}", any_of(plan_.reasoning_ends()), gap());
    // Whitespace first would commit a model to thinking when it only meant to indent its answer.
    const bool is_free = !plan_.constrains_content && !plan_.must_call();
    const std::string start = is_free ? gap() + " " + block : block;
    std::string text = is_free ? fmt::format("{} ({} {})? | {}", start, end, rest, rest)
                               : fmt::format("({} {})? {}", start, end, rest);
    if (!calls_in_thinking_.empty()) {
      text += fmt::format(" | {} {}", start, either(calls_in_thinking_));
    }
    return text;
  }

  /// The text of a reasoning block, which may mention those of the format's tags that do not end
  /// it.
  std::string thought() {
    std::vector<std::string> ends = plan_.reasoning_ends();
    for (std::string& opener : plan_.openers_in_thinking()) ends.push_back(std::move(opener));
    std::string coded_ends;
    for (const std::string& end : ends) coded_ends += plan_.tokens.code_markup(end);
    const std::string text = rule("thought", text_without(ends));
    std::vector<std::string> tokens;
    for (const MarkupTokens::Entry& entry : plan_.tokens.entries()) {
      if (entry.is_control || coded_ends.find(entry.code) != std::string::npos) continue;
      tokens.push_back(grammar::token_term(entry.token));
    }
    return tokens.empty() ? text : fmt::format("{} ({} {})*", text, either(tokens), text);
  }

  std::string answer() {
    if (plan_.constrains_content && !plan_.must_call()) {
      const std::string text = content(grammar::request_term(params_).value());
      return plan_.may_call() ? either({text, calls_alone()}) : text;
    }
    if (plan_.must_call()) return fmt::format("{} {}", gap(), calls_alone());
    std::vector<std::string> openers;
    for (const CallSpelling& spelling : format_.spellings) {
      for (CallOpener& opener : call_openers(spelling, plan_.tools)) {
        openers.push_back(std::move(opener.text));
      }
    }
    const std::string text = content(text_without(openers));
    return plan_.may_call() ? fmt::format("{} {}?", text, either(calls_)) : text;
  }

  /// A prompt that ends with the lead may have opened the content, which then stays empty.
  std::string calls_alone() const {
    if (format_.lead.empty() || format_.content_starts.empty() || format_.content_ends.empty()) {
      return either(calls_);
    }
    return fmt::format("({} {})? {}", any_of(format_.content_starts), any_of(format_.content_ends),
                       either(calls_));
  }

  std::string content(const std::string& term) const {
    return fmt::format("{} {} {} {}", any_or_none(plan_.content_starts()), term,
                       any_or_none(format_.content_ends), stray());
  }

  std::string any_of(const std::vector<std::string>& tags) const {
    std::vector<std::string> terms;
    terms.reserve(tags.size());
    for (const std::string& one : tags) terms.push_back(tag(one));
    return either(terms);
  }

  std::string any_or_none(const std::vector<std::string>& tags) const {
    return tags.empty() ? "" : any_of(tags) + "?";
  }

  std::string stray() const {
    const std::vector<std::string>& tags = format_.habits.strays;
    return tags.empty() ? "" : fmt::format("({} {})?", any_of(tags), gap());
  }

  /// Writes a rule for all the calls of a reply, in each of the format's spellings.
  void write_calls() {
    std::vector<const Tool*> tools;
    for (const Tool& tool : plan_.tools) {
      if (plan_.choice == ToolChoice::named && tool.name != plan_.tool_name) continue;
      rule(fmt::format("arguments-{}", tools.size()), arguments_of(tool));
      tools.push_back(&tool);
    }
    // Without a section, the parser looks for each call anew, so the spellings may be mixed.
    std::vector<std::string> single;
    std::vector<std::string> outside_sections;
    for (const CallSpelling& spelling : format_.spellings) {
      std::vector<std::string> alternatives;
      for (std::size_t i = 0; i < tools.size(); ++i) {
        const Slots slots = {.name = grammar::literal_term(tools[i]->name),
                             .arguments = fmt::format("arguments-{}", i)};
        for (const Markup& form : spelling.call) {
          alternatives.push_back(spelling.untagged ? untagged_call(form, tools[i]->name, slots)
                                                   : sequence(form, slots));
        }
      }
      single.push_back(rule(fmt::format("call-{}", single.size()), either(alternatives)));
      if (!spelling.has_section()) outside_sections.push_back(single.back());
    }
    for (std::size_t i = 0; i < single.size(); ++i) {
      const CallSpelling& spelling = format_.spellings[i];
      std::string list = single[i];
      if (format_.parallel && plan_.parallel && plan_.choice != ToolChoice::named) {
        list += fmt::format(" ({} {})*", sequence(format_.call_separator),
                            spelling.has_section() ? single[i] : either(outside_sections));
      }
      calls_.push_back(rule(fmt::format("calls-{}", i),
                            fmt::format("{} {} {}", section(spelling, list), gap(), stray())));
      if (plan_.ends_thinking(spelling)) calls_in_thinking_.push_back(calls_.back());
    }
  }

  std::string section(const CallSpelling& spelling, const std::string& list) const {
    if (!spelling.untagged || !spelling.has_section()) {
      return sequence(spelling.section, {.calls = list});
    }
    const std::size_t slot = find_part(spelling.section, MarkupPart::Kind::calls);
    return fmt::format("{} {}", tag(section_opening(spelling)),
                       sequence(std::span(spelling.section).subspan(slot), {.calls = list}));
  }

  std::string untagged_call(const Markup& form, const std::string& name, const Slots& slots) const {
    const std::span<const MarkupPart> parts = form;
    const auto [begin, end] = opener_parts(form);
    return fmt::format("{} {} {}", sequence(parts.first(begin)), tag(opener_text(form, name)),
                       sequence(parts.subspan(end), slots));
  }

  std::string arguments_of(const Tool& tool) const {
    Json schema = parameters_of(tool);
    schema.emplace("type", "object");
    if (declares_no_parameters(schema)) schema.emplace("maxProperties", 0);
    const int least_whitespace = format_.indented ? kIndentedGapBytes : 0;
    grammar::Notation notation = {
        .max_whitespace = std::max(*params_.json_max_whitespace, least_whitespace),
        .any_order = true,
        .closed = true,
        .python = format_.python_literals,
        .multiline = format_.is_python(),
        .bare_keys = format_.bare_keys,
        .strings = tool.text_input,
        .label = fmt::format("the parameters of '{}'", tool.name)};
    std::string raw_end = format_.string_delimiter;
    if (!raw_end.empty()) notation.string_delimiter = tag(raw_end);
    if (!format_.parameter.empty()) notation.members = members();
    if (format_.raw_strings) {
      const Markup marks = fixed_parts(format_.parameter);
      // Where values nest, the start of any tag ends a string.
      raw_end = format_.array_item.empty()
                    ? marks[find_part(marks, MarkupPart::Kind::value) + 1].text
                    : marks.front().text;
    }
    if (!raw_end.empty()) notation.raw_excludes = spelled_as_text({raw_end});
    return grammar::schema_term(schema, notation);
  }

  grammar::MemberLayout members() const {
    const std::span<const MarkupPart> parts = format_.parameter;
    const std::size_t key = find_part(format_.parameter, MarkupPart::Kind::key);
    const std::size_t value = find_part(format_.parameter, MarkupPart::Kind::value);
    const std::span<const MarkupPart> middle = parts.subspan(key + 1, value - key - 1);
    const std::size_t again = find_part(format_.parameter, MarkupPart::Kind::key_again);
    const std::span<const MarkupPart> after = parts.first(again).subspan(value + 1);
    grammar::MemberLayout layout = {.before_name = sequence(parts.first(key)),
                                    .before_value = sequence(middle),
                                    .after_value = sequence(after),
                                    .separator = sequence(format_.parameter_separator)};
    if (again < parts.size()) layout.after_name_again = sequence(parts.subspan(again + 1));
    layout.array_item = format_.array_item;
    if (!format_.raw_strings) return layout;
    // Whitespace beside a raw string is part of it, but for exactly what the markup has there.
    const std::string prefix = gap_at(format_.parameter, value - 1);
    const std::string suffix = gap_at(format_.parameter, value + 1);
    layout.raw = {.before = sequence(middle.first(middle.size() - (prefix.empty() ? 0 : 1)),
                                     {.is_string = true}),
                  .after = sequence(after.subspan(suffix.empty() ? 0 : 1)),
                  .prefix = prefix,
                  .suffix = suffix,
                  .cdata = format_.cdata};
    return layout;
  }

  std::string sequence(std::span<const MarkupPart> parts, const Slots& slots = {}) const {
    std::string text;
    for (const MarkupPart& part : parts) text += (text.empty() ? "" : " ") + term(part, slots);
    return text;
  }

  std::string term(const MarkupPart& part, const Slots& slots) const {
    switch (part.kind) {
      case MarkupPart::Kind::gap: return gap(part.text.size());
      case MarkupPart::Kind::optional_begin: return "(";
      case MarkupPart::Kind::optional_end: return ")?";
      case MarkupPart::Kind::id: return std::string(kCallId);
      case MarkupPart::Kind::index: return std::string(kCallIndex);
      case MarkupPart::Kind::calls: return slots.calls;
      case MarkupPart::Kind::name:
      case MarkupPart::Kind::name_again: return slots.name;
      case MarkupPart::Kind::arguments: return slots.arguments;
      case MarkupPart::Kind::is_string:
        if (part.text == kTypeSlot)
          return std::string(slots.is_string ? R"("string")" : kOtherTypes);
        return grammar::literal_term(slots.is_string ? "true" : "false");
      default: return tag(part.text);
    }
  }

  /// Markup, with its special tokens as tokens.
  std::string tag(std::string_view markup) const {
    std::string terms;
    std::string text;
    const auto end_text = [&] {
      if (!text.empty()) terms += grammar::literal_term(std::exchange(text, {})) + " ";
    };
    for (const char byte : plan_.tokens.code_markup(markup)) {
      if (const MarkupTokens::Entry* entry = plan_.tokens.find(byte)) {
        end_text();
        terms += grammar::token_term(entry->token) + " ";
      } else {
        text += byte;
      }
    }
    end_text();
    terms.pop_back();
    return terms;
  }

  /// Text cannot match a tag that holds a special token, so it may spell such a tag freely.
  std::vector<std::string> spelled_as_text(std::vector<std::string> tags) const {
    std::erase_if(tags,
                  [&](const std::string& one) { return plan_.tokens.code_markup(one) != one; });
    return tags;
  }

  std::string text_without(std::vector<std::string> tags) const {
    return grammar::text_term(spelled_as_text(std::move(tags)));
  }

  std::string rule(std::string name, std::string_view body) {
    rules_ += fmt::format("{} ::= {}\n", name, body);
    return name;
  }

  const ReplyPlan& plan_;
  const ReplyFormat& format_;
  const Params& params_;
  std::string rules_;
  std::vector<std::string> calls_;  // The names of the rules that write_calls() has made.
  std::vector<std::string> calls_in_thinking_;
};

}  // namespace

std::string reply_grammar(const ReplyPlan& plan, const Params& params) {
  return GrammarWriter(plan, params).write();
}

}  // namespace lockstep::chat
