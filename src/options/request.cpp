// The rows of a request: its parameters, and the options of a chat.

#include <set>

#include "base/log.h"
#include "base/spelling.h"
#include "formats/metadata.h"
#include "options/tables.h"
#include "options/tools.h"
#include "os/random.h"

namespace lockstep::options {
namespace {

void add_sequence_breaker(std::string_view text, Params& params) {
  Strings& breakers = params.dry_sequence_breakers.edit();
  if (text == "none") breakers.clear();
  breakers.push_back(text == "none" ? "" : unescape(text));
}

void add_tools(std::string_view text, ChatOptions& chat) {
  for (Tool& tool : read_tools(JsonReader::parse(text, "tools")))
    chat.tools.push_back(std::move(tool));
}

void parse_tool_choice(std::string_view choice, ChatOptions& chat) {
  chat.tool_choice = choice == "auto"       ? ToolChoice::automatic
                     : choice == "none"     ? ToolChoice::none
                     : choice == "required" ? ToolChoice::required
                                            : ToolChoice::named;
  chat.tool_name = chat.tool_choice == ToolChoice::named ? choice : "";
}

/// A choice of the type allowed_tools drops the other tools, and has a mode for those that stay.
void keep_allowed_tools(const JsonReader& allowed, ChatOptions& chat) {
  parse_tool_choice(allowed["mode"].one_of({"auto", "required"}), chat);
  std::set<std::string> names;
  allowed["tools"].each([&](const JsonReader& tool) { names.insert(read_tool(tool).name); });
  std::erase_if(chat.tools, [&](const Tool& tool) { return !names.contains(tool.name); });
  for (const Tool& tool : chat.tools) names.erase(tool.name);
  if (names.empty()) return;
  fail(ErrorKind::invalid_argument, "tool_choice allows '{}', which is not among the tools",
       *names.begin());
}

void read_tool_choice(const JsonReader& choice, ChatOptions& chat) {
  if (!choice->is_object()) return parse_tool_choice(choice.text(), chat);
  if (choice["type"].json() == "allowed_tools") {
    return keep_allowed_tools(choice["allowed_tools"] ? choice["allowed_tools"] : choice, chat);
  }
  chat.tool_choice = ToolChoice::named;
  chat.tool_name = function_of(choice)["name"].text();
}

Json write_tool_choice(const ChatOptions& chat) {
  switch (chat.tool_choice) {
    case ToolChoice::automatic: return "auto";
    case ToolChoice::none: return "none";
    case ToolChoice::required: return "required";
    case ToolChoice::named: break;
  }
  return {{"type", "function"}, {"function", {{"name", chat.tool_name}}}};
}

void parse_thinking(std::string_view text, ChatOptions& chat) {
  const std::string_view choice = parse_choice(text, {"on", "off", "auto"});
  chat.enable_thinking = choice == "auto" ? std::nullopt : std::optional(choice == "on");
}

void parse_reasoning_format(std::string_view text, ChatOptions& chat) {
  const std::string_view name = parse_choice(text, {"auto", "deepseek", "deepseek-legacy", "none"});
  chat.reasoning_format = name == "none"              ? ReasoningFormat::none
                          : name == "deepseek-legacy" ? ReasoningFormat::deepseek_legacy
                                                      : ReasoningFormat::automatic;
}

void read_reasoning_format(const JsonReader& name, ChatOptions& chat) {
  const std::string& text = name.text();
  if (text.empty()) return;
  name.locate_errors([&] { parse_reasoning_format(text, chat); });
}

Json template_variables(std::string_view text) {
  return text.empty() ? Json::object() : JsonReader::parse(text, "chat_template_kwargs").object();
}

/// A request's variables go over the default ones, one by one.
void add_template_variables(const Json& more, ChatOptions& chat) {
  Json variables = template_variables(chat.chat_template_kwargs);
  variables.update(more);
  chat.chat_template_kwargs = variables.empty() ? "" : dump_json(variables);
  const JsonReader given(more, "chat_template_kwargs");
  if (given["enable_thinking"]) chat.enable_thinking = given["enable_thinking"].boolean();
}

void read_reasoning_effort(const JsonReader& effort, ChatOptions& chat) {
  if (effort.text() == "none") {
    chat.enable_thinking = false;
  } else if (!effort.text().empty()) {
    add_template_variables({{"reasoning_effort", effort.text()}}, chat);
  }
}

void read_continuation(const JsonReader& continues, ChatOptions& chat) {
  chat.prefill_assistant = continues.boolean();
  // vLLM's clients switch the generation prompt off when they ask to continue.
  chat.add_generation_prompt |= chat.prefill_assistant;
}

// clang-format off

Table<Params> param_rows() {
  using P = Params;
  Table<P> rows;
  rows.add("Length and stopping", Effect::tokens, {
    {"n_predict", &P::n_predict,
     "The most tokens to generate. -1 is no limit; 0 only reads the prompt.",
     {.range = {-1}, .aliases = "max_tokens max_completion_tokens",
      .flags = "-n --predict --n-predict"}},
    {"stop", &P::stop, "Strings that end the output and are left out of it.",
     {.flags = "--stop -r --reverse-prompt", .form = TextForm::escaped}},
    {"stop_token_ids", &P::stop_token_ids,
     "Tokens that end the output as the model's own end tokens do.",
     {.flags = "--stop-token-ids", .value_name = "ID,..."}},
    {"min_tokens", &P::min_tokens,
     "Neither an end token nor a stop string ends the output within this many tokens, unless a "
     "constraint allows nothing else.", {.range = {0}, .flags = "--min-tokens"}},
    {"ignore_eos", &P::ignore_eos, "Never pick a token that ends the generation.",
     {.flags = "--ignore-eos"}},
    {"n_choices", &P::n_choices, "Completions to generate from one reading of the prompt.",
     {.range = {1, 1024}, .aliases = "n_cmpl n", .flags = "--n-choices"}},
    {"choice_index", &P::choice_index,
     "The index of the first choice. Each index has noise of its own.",
     {.range = {0, 1e9}, .flags = "--choice-index"}},
    {"n_indent", &P::n_indent,
     "End the output at the first later line with fewer spaces or tabs before its text than "
     "this.", {.range = {0}, .flags = "--n-indent"}},
    {"t_max_predict_ms", &P::t_max_predict_ms,
     "End the output at the first line end that comes this many milliseconds after the first "
     "token. 0 or -1 is no limit.", {.range = {-1}, .flags = "--t-max-predict-ms"}},
  });
  rows.add("Sampling", Effect::tokens, {
    {"seed", &P::seed,
     "The seed of the noise. -1 or 4294967295 picks one, which the result reports.",
     {.flags = "-s --seed"}},
    {"samplers", &P::samplers, "The stages to run, in order: names, or a string of letters.",
     {.range = {0, 64}, .aliases = "samplers_sequence",
      .flags = "--samplers --sampler-seq --sampling-seq", .model_key = "sequence"}},
    {"temperature", &P::temperature, "Divides the logits. 0 or less keeps only the best candidate.",
     {.aliases = "temp", .flags = "--temp --temperature", .model_key = "temp"}},
    {"dynatemp_range", &P::dynatemp_range,
     "Moves the temperature by up to this much with the entropy. 0 is off.",
     {.flags = "--dynatemp-range"}},
    {"dynatemp_exponent", &P::dynatemp_exponent,
     "The power of the normalised entropy in dynamic temperature.",
     {.range = {0}, .flags = "--dynatemp-exp"}},
    {"top_k", &P::top_k, "Keep this many of the best candidates. 0 or less is off.",
     {.flags = "--top-k", .model_key = "top_k"}},
    {"top_p", &P::top_p,
     "Keep the fewest best candidates that have this much probability. 1 or more is off.",
     {.range = {0}, .flags = "--top-p", .model_key = "top_p"}},
    {"min_p", &P::min_p,
     "Keep candidates at least this many times as likely as the best. 0 or less is off.",
     {.range = {.max = 1}, .flags = "--min-p", .model_key = "min_p"}},
    {"typical_p", &P::typical_p,
     "Keep the most typical candidates, up to this much probability. 1 or more is off.",
     {.range = {0}, .aliases = "typ_p", .flags = "--typical --typical-p",
      .model_key = "typical_p"}},
    {"tfs_z", &P::tfs_z,
     "Tail-free sampling: cut where this share of the curvature is passed. 1 or more is off.",
     {.range = {0}, .flags = "--tfs"}},
    {"top_n_sigma", &P::top_n_sigma,
     "Keep logits within this many standard deviations of the best. 0 or less is off.",
     {.flags = "--top-n-sigma --top-nsigma"}},
    {"xtc_probability", &P::xtc_probability,
     "The chance that XTC removes the top choices at a position. 0 or less is off.",
     {.range = {.max = 1}, .flags = "--xtc-probability", .model_key = "xtc_probability"}},
    {"xtc_threshold", &P::xtc_threshold,
     "XTC removes all but the least likely of the candidates that reach this probability. Above "
     "0.5 is off.", {.range = {0}, .flags = "--xtc-threshold", .model_key = "xtc_threshold"}},
    {"min_keep", &P::min_keep,
     "The fewest candidates that TFS, typical, top-p, min-p and XTC leave.",
     {.flags = "--min-keep"}},
    {"mirostat", &P::mirostat,
     "The version of mirostat to run after plain temperature, in place of the stages. 0 is off.",
     {.range = {0, 2}, .flags = "--mirostat", .model_key = "mirostat"}},
    {"mirostat_tau", &P::mirostat_tau, "Mirostat's target surprise, in bits.",
     {.range = {0}, .flags = "--mirostat-ent", .model_key = "mirostat_tau"}},
    {"mirostat_eta", &P::mirostat_eta, "Mirostat's learning rate.",
     {.range = {0}, .flags = "--mirostat-lr", .model_key = "mirostat_eta"}},
    {"adaptive_target", &P::adaptive_target,
     "Adaptive-p favours tokens near this probability, taken as at most 1. Negative is off.",
     {.flags = "--adaptive-target"}},
    {"adaptive_decay", &P::adaptive_decay,
     "How long adaptive-p remembers; taken as between 0 and 0.99.", {.flags = "--adaptive-decay"}},
    {"adaptive_updt_w_cur", &P::adaptive_updt_w_cur,
     "Adaptive-p learns from a token's probability after the other stages, rather than before "
     "them.", {.flags = "--adaptive-updt-w-cur --no-adaptive-updt-w-cur"}},
  });
  rows.add("Repetition", Effect::tokens, {
    {"repeat_last_n", &P::repeat_last_n,
     "The tokens of history that the penalties see. 0 is off; -1 is the context size.",
     {.range = {-1}, .aliases = "penalty_last_n", .flags = "--repeat-last-n",
      .model_key = "penalty_last_n"}},
    {"repeat_penalty", &P::repeat_penalty,
     "Divides a seen token's positive logit and multiplies any other. 1 is off.",
     {.range = {kLeastPositive}, .aliases = "penalty_repeat", .flags = "--repeat-penalty",
      .model_key = "penalty_repeat"}},
    {"repetition_penalty", &P::repetition_penalty,
     "The same for every token of the prompt and the output, as in vLLM and transformers. It "
     "takes the place of repeat_penalty, and comes before the stages. 0 is unset.",
     {.range = {0}, .flags = "--repetition-penalty"}},
    {"frequency_penalty", &P::frequency_penalty,
     "Subtracted from a logit for each time that its token was seen.",
     {.aliases = "penalty_freq", .flags = "--frequency-penalty", .model_key = "penalty_freq"}},
    {"presence_penalty", &P::presence_penalty,
     "Subtracted once from the logit of a token that was seen.",
     {.aliases = "penalty_present", .flags = "--presence-penalty", .model_key = "penalty_present"}},
    {"penalize_nl", &P::penalize_nl, "Whether the penalties apply to the newline token.",
     {.flags = "--penalize-nl --no-penalize-nl"}},
    {"penalty_prompt", &P::penalty_prompt, "What the penalties see in place of the prompt.",
     {.aliases = "penalty_prompt_tokens", .flags = "--penalty-prompt"}},
    {"dry_multiplier", &P::dry_multiplier,
     "DRY's penalty for a token that extends a repeated sequence. 0 is off.",
     {.flags = "--dry-multiplier"}},
    {"dry_base", &P::dry_base,
     "DRY's penalty grows by this factor with each further token repeated. Below 1 is off.",
     {.flags = "--dry-base"}},
    {"dry_allowed_length", &P::dry_allowed_length,
     "The shortest repeat whose extension DRY penalises.",
     {.range = {0}, .flags = "--dry-allowed-length"}},
    {"dry_penalty_last_n", &P::dry_penalty_last_n,
     "The tokens of history that DRY sees. 0 is off; -1 is the context size.",
     {.range = {-1}, .flags = "--dry-penalty-last-n"}},
    {"dry_sequence_breakers", &P::dry_sequence_breakers,
     "Strings that no repeat reaches across. For none, give one empty string, or the word none "
     "to the flag.",
     {.range = {1, 1024}, .flags = "--dry-sequence-breaker", .form = TextForm::escaped},
     {.parse = add_sequence_breaker}},
  });
  rows.add("Bias and guidance", Effect::tokens, {
    {"logit_bias", &P::logit_bias,
     "Added to the logit of a token id, or of each token of a text; false forbids it. The flag "
     "takes ID+BIAS, ID-BIAS or TEXT=BIAS.", {.range = {0, 1e6}, .flags = "-l --logit-bias"}},
    {"expiring_logit_bias", &P::expiring_logit_bias,
     "The lines of a script of biases and parameter offsets that expire.",
     {.range = {0, 1e4}, .aliases = "elb_params", .file_flags = "--expiring-logit-bias-file",
      .form = TextForm::script_lines}},
    {"cfg_negative_prompt", &P::cfg_negative_prompt,
     "The prompt that guidance steers away from. It gets no chat template.",
     {.flags = "--cfg-negative-prompt", .file_flags = "--cfg-negative-prompt-file",
      .form = TextForm::prompt}},
    {"cfg_scale", &P::cfg_scale, "The strength of guidance. 1 or less is off.",
     {.flags = "--cfg-scale"}},
  });
  rows.add("Banned strings", Effect::tokens, {
    {"banned_strings", &P::banned_strings,
     "Text that the output must avoid, in any ASCII case. The file has one a line, which may be "
     "in double quotes.",
     {.range = {0, 1e5}, .flags = "--banned-string", .file_flags = "--banned-string-file",
      .form = TextForm::quoted_lines}},
    {"banned_regex", &P::banned_regex, "ECMAScript patterns that the output must avoid.",
     {.range = {0, 1e4}, .flags = "--banned-regex"}},
    {"banned_regex_case_insensitive", &P::banned_regex_case_insensitive,
     "Patterns that the output must avoid in any case.",
     {.range = {0, 1e4}, .flags = "--banned-regex-case-insensitive"}},
    {"banbuffer_size", &P::banbuffer_size,
     "Tokens held back, which are then all that a pattern sees. 0 holds as many as a match "
     "needs.", {.range = {0, 65536}, .flags = "--banbuffer-size"}},
    {"banned_n", &P::banned_n,
     "How many of the discarded tokens are banned where the match began. Negative is all; 0 is "
     "1.", {.flags = "--banned-n"}},
    {"banned_bias", &P::banned_bias, "Added to those tokens' logits, at that position only.",
     {.flags = "--banned-bias"}},
    {"rewind_count_max", &P::rewind_count_max,
     "Rewinds allowed since a token was last released. 0 is no limit; -1 is 20, or more for long "
     "lists.", {.range = {-1}, .flags = "--rewind-count-max"}},
    {"saturate_predict", &P::saturate_predict, "Discarded tokens do not count towards n_predict.",
     {.flags = "--saturate-predict"}},
  });
  rows.add("Reasoning", Effect::tokens, {
    {"reasoning_budget_tokens", &P::reasoning_budget_tokens,
     "The most tokens in each reasoning block. -1 is no limit.",
     {.range = {-1}, .aliases = "thinking_budget_tokens thinking_token_budget",
      .flags = "--reasoning-budget"}},
    {"reasoning_budget_start_tag", &P::reasoning_budget_start_tag,
     "What opens a block. A chat takes it from the template.",
     {.flags = "--reasoning-budget-start-tag"}},
    {"reasoning_budget_end_tags", &P::reasoning_budget_end_tags,
     "What closes a block; the first is the one forced. A chat takes them from the template.",
     {.range = {0, 64}, .aliases = "reasoning_budget_end_tag",
      .flags = "--reasoning-budget-end-tag"}},
    {"reasoning_budget_message", &P::reasoning_budget_message,
     "Forced before the end tag when the budget runs out.",
     {.flags = "--reasoning-budget-message"}},
  });
  rows.add("Constraints", Effect::tokens, {
    {"grammar", &P::grammar, "A GBNF grammar for the output.",
     {.flags = "--grammar", .file_flags = "--grammar-file", .refuses_empty_file = true}},
    {"grammar_root", &P::grammar_root, "The grammar's start rule.", {.flags = "--grammar-root"}},
    {"grammar_type", &P::grammar_type,
     "A user's grammar starts at the output; the others start at generation_prompt, unless they "
     "are lazy.", {.choices = {"user", "output_format", "tool_calls"}}},
    {"json_schema", &P::json_schema, "A JSON Schema for the output.",
     {.flags = "-j --json-schema", .file_flags = "-jf --json-schema-file", .form = TextForm::json}},
    {"json_max_whitespace", &P::json_max_whitespace,
     "The most bytes of whitespace between two JSON tokens.",
     {.range = {0, 4096}, .flags = "--json-max-whitespace"}},
    {"json_max_digits", &P::json_max_digits,
     "The most digits on each side of a JSON number's point, unless the schema needs more. 0 is "
     "no limit.", {.range = {0, 4096}, .flags = "--json-max-digits"}},
    {"json_additional_properties", &P::json_additional_properties,
     "An output schema's objects may have keys that it does not mention, as in the standard.",
     {.flags = "--json-additional-properties"}},
    {"regex", &P::regex, "A regular expression for the whole output.", {.flags = "--regex"}},
    {"choices", &P::choices, "The output is one of these strings.", {.flags = "--choice"}},
    {"grammar_lazy", &P::grammar_lazy, "Leave the output free until a trigger fires."},
    {"grammar_triggers", &P::grammar_triggers,
     "What switches a lazy grammar on. The types are 0 token, 1 word, 2 pattern and 3 full "
     "pattern.", {.range = {0, 1024}}},
    {"preserved_tokens", &P::preserved_tokens, "Control tokens that appear in the output's text."},
    {"generation_prompt", &P::generation_prompt,
     "The end of the prompt that belongs to the reply: the template's header and any prefill."},
  });
  rows.add("What the result reports", Effect::tokens, {
    {"n_probs", &P::n_probs,
     "Report each token's probability and this many alternatives. 0 is off. OpenAI's logprobs "
     "gives the number too, or is true, which means top_logprobs or else 20.",
     {.range = {0, 1e6}, .aliases = "top_logprobs", .flags = "--n-probs"}},
    {"post_sampling_probs", &P::post_sampling_probs,
     "Report the final candidates' probabilities, rather than the model's log-probabilities.",
     {.flags = "--post-sampling-probs"}},
    {"prompt_logprobs", &P::prompt_logprobs,
     "Report each prompt token's log-probability and this many alternatives. -1 is off.",
     {.range = {-1, 1000}, .flags = "--prompt-logprobs"}},
    {"return_tokens", &P::return_tokens, "Report the ids of the generated tokens."},
    {"return_hidden_states", &P::return_hidden_states,
     "Report for each generated token the hidden state that its logits came from."},
    {"return_progress", &P::return_progress, "Report progress while the prompt is read."},
    {"special", &P::special, "Show control tokens in the output's text.",
     {.flags = "-sp --special"}},
  });
  rows.add("The context", Effect::tokens, {
    {"n_ctx", &P::n_ctx, "The context size for this request. 0 is the engine's.", {.range = {0}}},
    {"cache_prompt", &P::cache_prompt,
     "Reuse the cached part of the prompt. It changes the speed only.",
     {.flags = "--cache-prompt --no-cache-prompt", .effect = Effect::speed}},
    {"trim_prompt", &P::trim_prompt,
     "Remove the middle of a prompt that does not fit, rather than fail.",
     {.flags = "--trim-prompt"}},
    {"ctx_shift", &P::ctx_shift,
     "Drop old tokens when the context fills, rather than stop. Also trims the prompt.",
     {.aliases = "context_shift", .flags = "--context-shift --no-context-shift"}},
    {"n_keep", &P::n_keep,
     "Leading tokens that trimming and shifting protect. Negative is the whole prompt.",
     {.flags = "--keep"}},
    {"n_discard", &P::n_discard, "Tokens that a shift drops. 0 is half of those not protected.",
     {.range = {0}, .flags = "--discard"}},
  });
  rows.add("LoRA", Effect::tokens, {
    {"lora", &P::lora,
     "The loaded adapters to apply, each with its scale. Any that the list leaves out are off, and "
     "an empty list is the default.", {.range = {0, kMaxAdapters}}},
  });
  rows.add("Speculation", Effect::speed, {
    {"draft", &P::draft, "Where draft tokens come from. It changes the speed only.",
     {.choices = {"auto", "off", "history", "model", "self", "mtp"}, .flags = "--draft"}},
    {"speculative.n_max", &P::speculative_n_max, "The longest draft.",
     {.range = {0, 1024}, .flags = "--spec-draft-n-max --draft-max"}},
    {"speculative.n_min", &P::speculative_n_min, "A shorter draft is discarded.",
     {.flags = "--spec-draft-n-min --draft-min"}},
    {"speculative.p_min", &P::speculative_p_min,
     "Drafting stops before a token of lower confidence.",
     {.range = {0, 1}, .flags = "--spec-draft-p-min --draft-p-min"}},
    {"prediction", &P::prediction, "The output that the caller expects, used as a draft.",
     {.flags = "--prediction", .file_flags = "--prediction-file"}},
  });
  return rows;
}

/// The rows are read in order, so where two set the same thing, the later wins.
Table<ChatOptions> chat_rows() {
  using C = ChatOptions;
  Table<C> rows;
  rows.add("Chat", Effect::request, {
    {"system_prompt", &C::system_prompt, "The system message, for a conversation that has none.",
     {.flags = "-sys --system --system-prompt", .file_flags = "-sysf --system-prompt-file",
      .form = TextForm::prompt, .refuses_empty_file = true}},
    {"tools", &C::tools, "Functions that the model may call, in OpenAI's form.",
     {.flags = "--tools", .file_flags = "--tools-file", .value_name = "JSON",
      .refuses_empty_file = true},
     {.parse = add_tools}},
    {"tool_choice", &C::tool_choice,
     "Whether the model calls a tool. It may also name a function, or be OpenAI's object.",
     {.choices = {"auto", "none", "required"}, .flags = "--tool-choice", .value_name = "CHOICE"},
     {.read = read_tool_choice, .write = write_tool_choice, .parse = parse_tool_choice}},
    {"parallel_tool_calls", &C::parallel_tool_calls, "Allow several calls in one answer.",
     {.flags = "--no-parallel-tool-calls"}},
    {"reply_format", &C::reply_format,
     "How the model writes calls and thinking. Unset is what its template shows.",
     {.flags = "--reply-format", .file_flags = "--reply-format-file", .value_name = "FORMAT",
      .form = TextForm::name_or_json, .refuses_empty_file = true}},
    {"reasoning_effort", &C::chat_template_kwargs,
     "The template's variable of that name. none turns thinking off.",
     {.is_shorthand = true}, {.read = read_reasoning_effort}},
    {"enable_thinking", &C::enable_thinking,
     "Whether the model thinks first. Unset, or auto for the flag, leaves it to the template.",
     {.flags = "-rea --reasoning", .value_name = "on|off|auto"}, {.parse = parse_thinking}},
    {"reasoning_format", &C::reasoning_format,
     "auto, also called deepseek, takes thinking out of the answer. The others leave it in.",
     {.choices = {"auto", "none", "deepseek-legacy"}, .flags = "--reasoning-format"},
     {.read = read_reasoning_format, .parse = parse_reasoning_format}},
    {"chat_template_kwargs", &C::chat_template_kwargs, "More variables for the template.",
     {.flags = "--chat-template-kwargs", .form = TextForm::json},
     {.read = [](const JsonReader& more, C& chat) {
        add_template_variables(template_variables(json_text(more)), chat);
      },
      .write = [](const C& chat) { return template_variables(chat.chat_template_kwargs); },
      .parse = [](std::string_view text, C& chat) {
        JsonReader::parse(text, "the value").object();
        chat.chat_template_kwargs = text;
      }}},
    {"add_generation_prompt", &C::add_generation_prompt,
     "End the prompt with the header of the assistant's turn."},
    {"continue_final_message", &C::prefill_assistant, "vLLM's name for prefill_assistant.",
     {.is_shorthand = true}, {.read = read_continuation}},
    {"prefill_assistant", &C::prefill_assistant, "Continue a last message from the assistant.",
     {.flags = "--no-prefill-assistant"}},
    {"template_time", &C::template_time,
     "What the template's clock reads, in seconds since 1970. Unset is SOURCE_DATE_EPOCH, or now."},
  });
  return rows;
}

}  // namespace

template <> const Table<Params>& table() { return made_once<param_rows>(); }
template <> const Table<ChatOptions>& table() { return made_once<chat_rows>(); }

// clang-format on

Params read_params(const JsonReader& request) {
  const Table<Params>& rows = table<Params>();
  Params params;
  request.object();
  // In OpenAI's chat, `logprobs` is a switch for `top_logprobs`. Elsewhere it is the number itself.
  constexpr int kUsualAlternatives = 20;
  const JsonReader logprobs = request["logprobs"];
  if (logprobs.json() == true) {
    params.n_probs = kUsualAlternatives;
  } else if (const JsonReader count = request["top_logprobs"]; count && count.json() != 0) {
    // Some clients send a 0 with every request.
    fail(ErrorKind::invalid_argument, "top_logprobs is given, but logprobs is not true");
  } else if (logprobs && !logprobs->is_boolean()) {
    rows.find("n_probs")->read(logprobs, params);
  }
  // The names with a dot may also be nested.
  if (const Json* nested = optional_field(request.json(), "speculative");
      nested && nested->is_object()) {
    Json::object_t dotted;
    for (const auto& [key, value] : nested->items())
      dotted.emplace_back("speculative." + key, value);
    const JsonReader fields(Json(std::move(dotted)), request["speculative"].path());
    rows.read(fields, params);
    fields.warn_of_unread();
  }
  rows.read(request, params);
  return params;
}

std::vector<LoraScale> read_lora(const JsonReader& list) {
  Params params;
  table<Params>().find("lora")->read(list, params);
  return params.lora;
}

Params params_from_metadata(const formats::Metadata& metadata) {
  Params params;
  for (const Row<Params>& row : table<Params>()) {
    const std::string key = fmt::format("general.sampling.{}", row.model_key);
    if (row.model_key.empty() || !metadata.contains(key)) continue;
    try {
      const bool is_text = metadata.value(key)->type == formats::ValueType::string;
      Params own;
      row.parse(
          is_text ? metadata.get<std::string>(key) : fmt::to_string(metadata.get<double>(key)),
          own);
      row.check(own);
      row.copy(own, params);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::out_of_memory) throw;
      notify(LogLevel::warning, "ignoring {} in {}: {}", key, metadata.source(), error.what());
    }
  }
  return params;
}

bool asks_for_random_seed(const Params& params) {
  constexpr std::int64_t kUnsignedMinusOne = 0xFFFFFFFF;
  return params.seed == -1 || params.seed == kUnsignedMinusOne;
}

void pin_seed(Params& params) {
  if (!asks_for_random_seed(params)) return;
  // 31 bits fit every client's integers.
  params.seed = static_cast<std::int32_t>(random_word() >> 1);
}

}  // namespace lockstep::options
