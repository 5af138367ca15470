// Checks a request's tools, and gives its prompt the layout, grammar and tags of the reply.

#include "chat/reply/setup.h"

#include <algorithm>
#include <string>
#include <unordered_set>

#include "base/error.h"
#include "base/hash.h"
#include "chat/reply/grammar.h"
#include "chat/reply/graph.h"
#include "chat/reply/parser.h"
#include "chat/reply/plan.h"
#include "chat/strings.h"
#include "grammar/compose.h"
#include "lockstep/params.h"

namespace lockstep::chat {
namespace {

bool has_constraint(const Params& params) {
  return !params.grammar->empty() || !params.json_schema->empty() || !params.regex->empty() ||
         !params.choices->empty();
}

/// Whether the request's own constraint, if any, is all that the reply needs.
bool needs_no_grammar(const ReplyPlan& plan, const ReplyRules& rules, const Params& params) {
  const bool is_plugged_in = grammar::needs_other_engine(*params.grammar);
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
  if (!plan.format.reasoning) return;
  std::vector<std::string>& tags = params.reasoning_budget_end_tags.edit();
  const auto add = [&](const std::string& tag) {
    tags.push_back(tag);
    // The budget matches tokens, and an ordinary token may join a tag's last byte to line ends.
    if (plan.tokens.code_markup(tag) == tag) tags.insert(tags.end(), {tag + "\n", tag + "\n\n"});
  };
  if (tags.empty()) {
    params.reasoning_budget_start_tag = plan.format.reasoning->start;
    std::ranges::for_each(plan.reasoning_ends(), add);
  }
  // Otherwise a spent budget would force the closing tag into the middle of such a call.
  std::ranges::for_each(plan.openers_in_thinking(), add);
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
  prompt.layout = {
      .format = format.source,
      .reasoning = format.reasoning,
      .tools = options.tool_choice == ToolChoice::none ? std::vector<Tool>() : options.tools,
      .constrains_content = constrains_content,
      .reasoning_format = options.reasoning_format,
      .id_seed =
          hash_text(prompt.text, static_cast<std::uint64_t>(*params.seed) + *params.choice_index),
      .opening = start.opening,
      .prefill = start.prefill};
  ReplySyntax rules = make_syntax(prompt.layout, tokenizer);
  ReplyPlan plan = {.format = std::move(format),
                    .tokens = rules->tokens,
                    .tools = options.tools,
                    .choice = options.tool_choice,
                    .tool_name = options.tool_name,
                    .parallel = options.parallel_tool_calls,
                    .constrains_content = constrains_content};

  params.generation_prompt = start.opening + start.prefill.str();
  // A call that is demanded follows the text of a prefill at once.
  if (plan.must_call() && !start.prefill.empty() && starts_in_content(*rules)) {
    params.generation_prompt = "";
    plan.format.reasoning.reset();
  }
  const bool has_grammar = !needs_no_grammar(plan, *rules, params);
  if (has_grammar) set_grammar(plan, params);
  set_reasoning_tags(plan, params);
  // A caller's own constraint would take these tokens for text, which the parser then leaves out.
  if (has_grammar || !constrains_content) {
    for (const MarkupTokens::Entry& token : plan.tokens.entries()) {
      params.preserved_tokens.edit().push_back(token.spelling);
    }
  }
  prompt.syntax = std::move(rules);
}

}  // namespace lockstep::chat
