#include "chat/reply/setup.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <unordered_set>

#include "base/error.h"
#include "base/hash.h"
#include "chat/prompt/template_context.h"
#include "chat/reply/graph.h"
#include "chat/reply/parser.h"
#include "chat/reply/plan.h"
#include "chat/strings.h"
#include "grammar/compose.h"
#include "lockstep/params.h"

namespace lockstep::chat {
namespace {

/// GBNF for a whole reply: free thinking, then content or calls as the plan allows. The constraint
/// in `params`, if any, applies to the content.
///
/// It is in force from the first token rather than lazy, so no output can start a call that the
/// grammar then has to reject.
std::string reply_grammar(const ReplyPlan& plan, const Params& params);

// Bounded, so that a model that prefers whitespace still gets to the end.
constexpr std::string_view kGap = R"([ \t\r\n]{0,8})";
constexpr std::string_view kCallId = "[0-9A-Za-z_-]{1,64}";
constexpr std::string_view kCallIndex = "[0-9]{1,4}";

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

  /// The text of a reasoning block, which may mention the format's own tags.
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
      for (const Markup& form : format_.call) {
        alternatives.push_back(call(form, tool.name, arguments));
      }
    }
    std::string list = rule("call", either(alternatives));
    if (format_.parallel && plan_.parallel && plan_.choice != ToolChoice::named) {
      list += fmt::format(" ({} call)*", sequence(format_.call_separator));
    }
    return fmt::format("{} {}", sequence(format_.section, {.calls = list}), kGap);
  }

  std::string call(const Markup& form, const std::string& name, const std::string& arguments) {
    const Slots slots = {.name = grammar::literal_term(name), .arguments = arguments};
    const std::span<const MarkupPart> parts = form;
    if (!format_.untagged) return sequence(parts, slots);
    const auto [begin, end] = opener_parts(form);
    return fmt::format("{} {} {}", sequence(parts.first(begin)), tag(opener_text(form, name)),
                       sequence(parts.subspan(end), slots));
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
      const Markup marks = fixed_parts(format_.parameter);
      raw_end = marks[find_part(marks, MarkupPart::Kind::value) + 1].text;
    }
    if (!raw_end.empty()) notation.raw_excludes = spelled_as_text({raw_end});
    return grammar::schema_term(schema, notation);
  }

  grammar::MemberLayout members() const {
    const std::span<const MarkupPart> parts = format_.parameter;
    const std::size_t key = find_part(format_.parameter, MarkupPart::Kind::key);
    const std::size_t value = find_part(format_.parameter, MarkupPart::Kind::value);
    const std::span<const MarkupPart> middle = parts.subspan(key + 1, value - key - 1);
    grammar::MemberLayout layout = {
        .before_name = sequence(parts.first(key)),
        .before_value = sequence(middle, {.is_string = grammar::literal_term("false")}),
        .after_value = sequence(parts.subspan(value + 1)),
        .separator = sequence(format_.parameter_separator)};
    if (!format_.raw_strings) return layout;
    // Whitespace beside a raw string is part of it, but for exactly what the markup has there.
    const std::string prefix = gap_at(format_.parameter, value - 1);
    const std::string suffix = gap_at(format_.parameter, value + 1);
    layout.raw = {.before = sequence(middle.first(middle.size() - (prefix.empty() ? 0 : 1)),
                                     {.is_string = grammar::literal_term("true")}),
                  .after = sequence(parts.subspan(value + (suffix.empty() ? 1 : 2))),
                  .prefix = prefix,
                  .suffix = suffix};
    return layout;
  }

  std::string sequence(std::span<const MarkupPart> parts, const Slots& slots = {}) const {
    std::string text;
    for (const MarkupPart& part : parts) text += (text.empty() ? "" : " ") + term(part, slots);
    return text;
  }

  std::string term(const MarkupPart& part, const Slots& slots) const {
    switch (part.kind) {
      case MarkupPart::Kind::gap: return std::string(kGap);
      case MarkupPart::Kind::optional_begin: return "(";
      case MarkupPart::Kind::optional_end: return ")?";
      case MarkupPart::Kind::id: return std::string(kCallId);
      case MarkupPart::Kind::index: return std::string(kCallIndex);
      case MarkupPart::Kind::calls: return slots.calls;
      case MarkupPart::Kind::name:
      case MarkupPart::Kind::name_again: return slots.name;
      case MarkupPart::Kind::arguments: return slots.arguments;
      case MarkupPart::Kind::is_string: return slots.is_string;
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
};

std::string reply_grammar(const ReplyPlan& plan, const Params& params) {
  return GrammarWriter(plan, params).write();
}

bool has_constraint(const Params& params) {
  return !params.grammar->empty() || !params.json_schema->empty() || !params.regex->empty() ||
         !params.choices->empty();
}

/// Whether the request's own constraint, if any, is all that the reply needs.
bool needs_no_grammar(const ReplyPlan& plan, const ReplyRules& rules, const Params& params) {
  const bool is_plugged_in = params.grammar->starts_with('%');
  if (!plan.tools.empty() && params.grammar_lazy) {
    fail(ErrorKind::unsupported, "grammar_lazy cannot be combined with tools");
  }
  if (is_plugged_in && (!plan.tools.empty() || (plan.format.reasoning && !params.grammar_lazy))) {
    fail(ErrorKind::unsupported,
         "a plugged-in engine's grammar cannot be combined with tools or with thinking");
  }
  if (!plan.tools.empty()) return false;
  if (is_plugged_in) return true;
  if (!plan.constrains_content) return true;
  // A caller's GBNF starts at the output, whereas a schema takes in the prefill.
  if (!params.grammar->empty() && starts_in_content(rules)) return true;
  return !plan.format.reasoning && plan.format.content_starts.empty() && rules.prefill.empty();
}

void set_grammar(const ReplyPlan& plan, Params& params) {
  params.grammar = reply_grammar(plan, params);
  params.grammar_root = "root";
  params.grammar_type = plan.tools.empty() ? GrammarType::output_format : GrammarType::tool_calls;
  params.json_schema = "";
  params.regex = "";
  params.choices.edit().clear();
}

void set_reasoning_tags(const ReplyPlan& plan, Params& params) {
  if (!plan.format.reasoning || !params.reasoning_budget_end_tags->empty()) return;
  const auto& [start, end] = *plan.format.reasoning;
  params.reasoning_budget_start_tag = start;
  params.reasoning_budget_end_tags = {end};
  // The budget matches tokens, and an ordinary token may join a tag's last byte to line ends.
  if (plan.tokens.code_markup(end) == end) {
    params.reasoning_budget_end_tags = {end, end + "\n", end + "\n\n"};
  }
}

}  // namespace

void check_tools(const ChatOptions& options) {
  if (options.tools.size() > kMaxTools) {
    fail(ErrorKind::limit_exceeded, "there are {} tools; the limit is {}", options.tools.size(),
         kMaxTools);
  }
  std::unordered_set<std::string_view> names;
  for (const Tool& tool : options.tools) {
    if (tool.name.empty() || tool.name.size() > kMaxToolNameBytes ||
        !std::ranges::all_of(tool.name, is_name_byte)) {
      fail(ErrorKind::invalid_argument,
           "a function is named '{:.300}'; expected 1 to {} bytes of letters, digits and _-.:/",
           tool.name, kMaxToolNameBytes);
    }
    if (!names.insert(tool.name).second) {
      fail(ErrorKind::invalid_argument, "two functions are named '{}'", tool.name);
    }
  }
  if (options.tool_choice == ToolChoice::required && names.empty()) {
    fail(ErrorKind::invalid_argument, "tool_choice is 'required', but there are no tools");
  }
  if (options.tool_choice == ToolChoice::named && !names.contains(options.tool_name)) {
    fail(ErrorKind::invalid_argument, "tool_choice names '{:.300}', which is not among the tools",
         options.tool_name);
  }
}

void set_up_reply(Prompt& prompt, ReplyFormat format, const ReplyStart& start,
                  const ChatOptions& options, const tokenizer::Tokenizer& tokenizer) {
  Params& params = prompt.params;
  const bool constrains_content = has_constraint(params) && !params.grammar_lazy;
  // Without a constraint a model may think although thinking is off, so its tags are still parsed.
  if (start.is_past_thinking ||
      (options.enable_thinking == false && constrains_content && start.is_empty())) {
    format.reasoning.reset();
  }
  const std::string_view given_format = trim(options.reply_format);
  prompt.layout = {
      .format = given_format.empty() ? format.name : std::string(given_format),
      .reasoning = format.reasoning,
      .tools = options.tool_choice == ToolChoice::none ? std::vector<Tool>() : options.tools,
      .constrains_content = constrains_content,
      .reasoning_format = options.reasoning_format,
      .id_seed =
          hash_text(prompt.text, static_cast<std::uint64_t>(*params.seed) + *params.choice_index),
      .opening = start.opening,
      .prefill = start.prefill};
  ReplySyntax rules = make_syntax(prompt.layout, tokenizer);
  const ReplyPlan plan = {.format = std::move(format),
                          .tokens = rules->tokens,
                          .tools = options.tools,
                          .choice = options.tool_choice,
                          .tool_name = options.tool_name,
                          .parallel = options.parallel_tool_calls,
                          .constrains_content = constrains_content};

  const bool has_grammar = !needs_no_grammar(plan, *rules, params);
  if (has_grammar) set_grammar(plan, params);
  set_reasoning_tags(plan, params);
  params.generation_prompt = start.opening + start.prefill.str();
  // A caller's own constraint would take these tokens for text, which the parser then leaves out.
  if (has_grammar || !constrains_content) {
    for (const MarkupTokens::Entry& token : plan.tokens.entries()) {
      params.preserved_tokens.edit().push_back(token.spelling);
    }
  }
  prompt.syntax = std::move(rules);
}

}  // namespace lockstep::chat
