#include "chat/reply/reply_grammar.h"

#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/error.h"
#include "chat/prompt/template_context.h"
#include "grammar/compose.h"

namespace lockstep::chat {
namespace {

// Bounded, so that a model that prefers whitespace still gets to the end.
constexpr std::string_view kGap = R"([ \t\r\n]{0,8})";
constexpr std::string_view kCallId = "[0-9A-Za-z_-]{1,64}";
constexpr std::string_view kCallIndex = "[0-9]{1,4}";

std::string either(const std::vector<std::string>& terms) {
  std::string text;
  for (const std::string& term : terms) text += (text.empty() ? "" : " | ") + term;
  return "(" + text + ")";
}

/// Deeper in a schema, empty `properties` usually mean a free-form object; at the top they do not.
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

/// The terms for the slots of a pattern.
struct Slots {
  std::string calls, name, arguments, is_string;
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
  bool must_call() const {
    return plan_.choice == ToolChoice::required || plan_.choice == ToolChoice::named;
  }

  std::string reply() {
    std::string rest = rule("answer", answer());
    if (!format_.reasoning) return rest;
    const std::string block = tag(format_.reasoning->start) + " " + thought();
    const std::string end = fmt::format("{} {}", tag(format_.reasoning->end), kGap);
    // Whitespace first would commit a model to thinking when it only meant to indent its answer.
    if (plan_.constrains_content || must_call()) {
      return fmt::format("({} {})? {}", block, end, rest);
    }
    return fmt::format("{} {} ({} {})? | {}", kGap, block, end, rest, rest);
  }

  /// A model may think about its own tags.
  std::string thought() {
    const std::string end = plan_.tokens.code_markup(format_.reasoning->end);
    const std::string text = rule("thought", text_without({format_.reasoning->end}));
    std::vector<std::string> tokens;
    for (const MarkupTokens::Entry& entry : plan_.tokens.entries()) {
      if (entry.is_control || end.find(entry.code) != std::string::npos) continue;
      tokens.push_back(grammar::token_term(entry.token));
    }
    return tokens.empty() ? text : fmt::format("{} ({} {})*", text, either(tokens), text);
  }

  std::string answer() {
    if (plan_.constrains_content && !must_call()) {
      const std::string text = content(grammar::request_term(params_).value());
      return plan_.may_call() ? either({text, calls()}) : text;
    }
    if (must_call()) return fmt::format("{} {}", kGap, calls());
    std::vector<std::string> openers;
    for (CallOpener& opener : call_openers(format_, plan_.tools)) {
      openers.push_back(std::move(opener.text));
    }
    const std::string text = content(text_without(openers));
    return plan_.may_call() ? fmt::format("{} ({})?", text, calls()) : text;
  }

  std::string content(const std::string& term) const {
    return fmt::format("{} {} {}", any_or_none(format_.content_starts), term,
                       any_or_none(format_.content_ends));
  }

  std::string any_or_none(const std::vector<std::string>& tags) const {
    std::vector<std::string> terms;
    for (const std::string& one : tags) terms.push_back(tag(one));
    return terms.empty() ? "" : either(terms) + "?";
  }

  std::string calls() {
    std::vector<std::string> alternatives;
    for (std::size_t i = 0; i < plan_.tools.size(); ++i) {
      const Tool& tool = plan_.tools[i];
      if (plan_.choice == ToolChoice::named && tool.name != plan_.tool_name) continue;
      const std::string arguments = rule(fmt::format("arguments-{}", i), arguments_of(tool));
      for (const Pattern& pattern : format_.call) {
        alternatives.push_back(call(pattern, tool.name, arguments));
      }
    }
    std::string list = rule("call", either(alternatives));
    if (format_.parallel && plan_.parallel && plan_.choice != ToolChoice::named) {
      list += fmt::format(" ({} call)*", sequence(format_.call_separator));
    }
    return fmt::format("{} {}", sequence(format_.section, {.calls = list}), kGap);
  }

  std::string call(const Pattern& pattern, const std::string& name, const std::string& arguments) {
    const Slots slots = {.name = grammar::literal_term(name), .arguments = arguments};
    const std::span<const Step> steps = pattern;
    if (!format_.untagged) return sequence(steps, slots);
    const auto [begin, end] = opener_steps(pattern);
    return fmt::format("{} {} {}", sequence(steps.first(begin)), tag(opener_text(pattern, name)),
                       sequence(steps.subspan(end), slots));
  }

  std::string arguments_of(const Tool& tool) const {
    Json schema = parameters_of(tool);
    schema.emplace("type", "object");
    if (declares_no_parameters(schema)) schema.emplace("maxProperties", 0);
    grammar::Notation notation = {.max_whitespace = params_.json_max_whitespace,
                                  .any_order = true,
                                  .closed = true,
                                  .python = format_.python_literals,
                                  .bare_keys = format_.bare_keys,
                                  .label = fmt::format("the parameters of '{}'", tool.name)};
    std::string raw_end = format_.string_delimiter;
    if (!raw_end.empty()) notation.string_delimiter = tag(raw_end);
    if (!format_.parameter.empty()) notation.members = members();
    if (format_.raw_strings) {
      const Pattern marks = landmarks(format_.parameter);
      raw_end = marks[find_step(marks, Step::Kind::value) + 1].text;
    }
    if (!raw_end.empty()) notation.raw_excludes = spelled_as_text({raw_end});
    return grammar::schema_term(schema, notation);
  }

  grammar::MemberLayout members() const {
    const std::span<const Step> steps = format_.parameter;
    const std::size_t key = find_step(format_.parameter, Step::Kind::key);
    const std::size_t value = find_step(format_.parameter, Step::Kind::value);
    const std::span<const Step> middle = steps.subspan(key + 1, value - key - 1);
    grammar::MemberLayout layout = {
        .before_name = sequence(steps.first(key)),
        .before_value = sequence(middle, {.is_string = grammar::literal_term("false")}),
        .after_value = sequence(steps.subspan(value + 1)),
        .separator = sequence(format_.parameter_separator)};
    if (!format_.raw_strings) return layout;
    // Whitespace beside a raw string is part of it, but for exactly what the pattern has there.
    const std::string prefix = gap_at(format_.parameter, value - 1);
    const std::string suffix = gap_at(format_.parameter, value + 1);
    layout.raw = {.before = sequence(middle.first(middle.size() - (prefix.empty() ? 0 : 1)),
                                     {.is_string = grammar::literal_term("true")}),
                  .after = sequence(steps.subspan(value + (suffix.empty() ? 1 : 2))),
                  .prefix = prefix,
                  .suffix = suffix};
    return layout;
  }

  std::string sequence(std::span<const Step> steps, const Slots& slots = {}) const {
    std::string text;
    for (const Step& step : steps) text += (text.empty() ? "" : " ") + term(step, slots);
    return text;
  }

  std::string term(const Step& step, const Slots& slots) const {
    switch (step.kind) {
      case Step::Kind::gap: return std::string(kGap);
      case Step::Kind::optional_begin: return "(";
      case Step::Kind::optional_end: return ")?";
      case Step::Kind::id: return std::string(kCallId);
      case Step::Kind::index: return std::string(kCallIndex);
      case Step::Kind::calls: return slots.calls;
      case Step::Kind::name: return slots.name;
      case Step::Kind::arguments: return slots.arguments;
      case Step::Kind::is_string: return slots.is_string;
      default: return tag(step.text);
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
};

}  // namespace

std::string reply_grammar(const ReplyPlan& plan, const Params& params) {
  return GrammarWriter(plan, params).write();
}

}  // namespace lockstep::chat
