#include "sampling/param_rows.h"

#include <unordered_map>

#include "sampling/spelling.h"

namespace lockstep::sampling {
namespace {

std::vector<ParamRow> length_rows() {
  return {
      {.name = "n_predict",
       .member = &Params::n_predict,
       .help = "The most tokens to generate. -1 is no limit; 0 only reads the prompt.",
       .range = {-1},
       .aliases = "max_tokens max_completion_tokens",
       .flags = "-n --predict --n-predict"},
      {.name = "stop",
       .member = &Params::stop,
       .help = "Strings that end the output and are left out of it.",
       .flags = "--stop -r --reverse-prompt",
       .form = TextForm::escaped},
      {.name = "ignore_eos",
       .member = &Params::ignore_eos,
       .help = "Never pick a token that ends the generation.",
       .flags = "--ignore-eos"},
      {.name = "n_choices",
       .member = &Params::n_choices,
       .help = "Completions to generate from one reading of the prompt.",
       .range = {1, 1024},
       .aliases = "n_cmpl n",
       .flags = "--n-choices"},
      {.name = "choice_index",
       .member = &Params::choice_index,
       .help = "The index of the first choice. Each index has noise of its own.",
       .range = {0, 1e9},
       .flags = "--choice-index"},
  };
}

std::vector<ParamRow> chain_rows() {
  return {
      {.name = "seed",
       .member = &Params::seed,
       .help = "The seed of the noise. -1 or 4294967295 picks one, which the result reports.",
       .flags = "-s --seed"},
      {.name = "samplers",
       .member = &Params::samplers,
       .help = "The stages to run, in order: names, or a string of letters.",
       .range = {0, 64},
       .aliases = "samplers_sequence",
       .flags = "--samplers --sampler-seq --sampling-seq",
       .model_key = "sequence"},
      {.name = "temperature",
       .member = &Params::temperature,
       .help = "Divides the logits. 0 or less keeps only the best candidate.",
       .aliases = "temp",
       .flags = "--temp --temperature",
       .model_key = "temp"},
      {.name = "dynatemp_range",
       .member = &Params::dynatemp_range,
       .help = "Moves the temperature by up to this much with the entropy. 0 is off.",
       .flags = "--dynatemp-range"},
      {.name = "dynatemp_exponent",
       .member = &Params::dynatemp_exponent,
       .help = "The power of the normalised entropy in dynamic temperature.",
       .range = {0},
       .flags = "--dynatemp-exp"},
      {.name = "top_k",
       .member = &Params::top_k,
       .help = "Keep this many of the best candidates. 0 or less is off.",
       .flags = "--top-k",
       .model_key = "top_k"},
      {.name = "top_p",
       .member = &Params::top_p,
       .help = "Keep the fewest best candidates that have this much probability. 1 or more is off.",
       .range = {0},
       .flags = "--top-p",
       .model_key = "top_p"},
      {.name = "min_p",
       .member = &Params::min_p,
       .help = "Keep candidates at least this many times as likely as the best. 0 or less is off.",
       .range = {.max = 1},
       .flags = "--min-p",
       .model_key = "min_p"},
      {.name = "typical_p",
       .member = &Params::typical_p,
       .help = "Keep the most typical candidates, up to this much probability. 1 or more is off.",
       .range = {0},
       .aliases = "typ_p",
       .flags = "--typical --typical-p",
       .model_key = "typical_p"},
      {.name = "tfs_z",
       .member = &Params::tfs_z,
       .help =
           "Tail-free sampling: cut where this share of the curvature is passed. 1 or more is off.",
       .range = {0},
       .flags = "--tfs"},
      {.name = "top_n_sigma",
       .member = &Params::top_n_sigma,
       .help = "Keep logits within this many standard deviations of the best. 0 or less is off.",
       .flags = "--top-n-sigma --top-nsigma"},
      {.name = "xtc_probability",
       .member = &Params::xtc_probability,
       .help = "The chance that XTC removes the top choices at a position. 0 or less is off.",
       .range = {.max = 1},
       .flags = "--xtc-probability",
       .model_key = "xtc_probability"},
      {.name = "xtc_threshold",
       .member = &Params::xtc_threshold,
       .help = "XTC removes all but the least likely of the candidates that reach this "
               "probability. Above 0.5 is off.",
       .range = {0},
       .flags = "--xtc-threshold",
       .model_key = "xtc_threshold"},
      {.name = "min_keep",
       .member = &Params::min_keep,
       .help = "The fewest candidates that TFS, typical, top-p, min-p and XTC leave.",
       .flags = "--min-keep"},
      {.name = "mirostat",
       .member = &Params::mirostat,
       .help = "The version of mirostat to run after plain temperature, in place of the stages. 0 "
               "is off.",
       .range = {0, 2},
       .flags = "--mirostat",
       .model_key = "mirostat"},
      {.name = "mirostat_tau",
       .member = &Params::mirostat_tau,
       .help = "Mirostat's target surprise, in bits.",
       .range = {0},
       .flags = "--mirostat-ent",
       .model_key = "mirostat_tau"},
      {.name = "mirostat_eta",
       .member = &Params::mirostat_eta,
       .help = "Mirostat's learning rate.",
       .range = {0},
       .flags = "--mirostat-lr",
       .model_key = "mirostat_eta"},
      {.name = "adaptive_target",
       .member = &Params::adaptive_target,
       .help =
           "Adaptive-p favours tokens near this probability, taken as at most 1. Negative is off.",
       .flags = "--adaptive-target"},
      {.name = "adaptive_decay",
       .member = &Params::adaptive_decay,
       .help = "How long adaptive-p remembers; taken as between 0 and 0.99.",
       .flags = "--adaptive-decay"},
      {.name = "adaptive_updt_w_cur",
       .member = &Params::adaptive_updt_w_cur,
       .help = "Adaptive-p learns from a token's probability after the other stages, rather than "
               "before them.",
       .flags = "--adaptive-updt-w-cur --no-adaptive-updt-w-cur"},
  };
}

std::vector<ParamRow> repetition_rows() {
  return {
      {.name = "repeat_last_n",
       .member = &Params::repeat_last_n,
       .help = "The tokens of history that the penalties see. 0 is off; -1 is the context size.",
       .range = {-1},
       .aliases = "penalty_last_n",
       .flags = "--repeat-last-n",
       .model_key = "penalty_last_n"},
      {.name = "repeat_penalty",
       .member = &Params::repeat_penalty,
       .help = "Divides a seen token's positive logit and multiplies any other. 1 is off.",
       .range = {kLeastPositive},
       .aliases = "penalty_repeat",
       .flags = "--repeat-penalty",
       .model_key = "penalty_repeat"},
      {.name = "frequency_penalty",
       .member = &Params::frequency_penalty,
       .help = "Subtracted from a logit for each time that its token was seen.",
       .aliases = "penalty_freq",
       .flags = "--frequency-penalty",
       .model_key = "penalty_freq"},
      {.name = "presence_penalty",
       .member = &Params::presence_penalty,
       .help = "Subtracted once from the logit of a token that was seen.",
       .aliases = "penalty_present",
       .flags = "--presence-penalty",
       .model_key = "penalty_present"},
      {.name = "penalize_nl",
       .member = &Params::penalize_nl,
       .help = "Whether the penalties apply to the newline token.",
       .flags = "--penalize-nl --no-penalize-nl"},
      {.name = "penalty_prompt",
       .member = &Params::penalty_prompt,
       .help = "What the penalties see in place of the prompt.",
       .aliases = "penalty_prompt_tokens",
       .flags = "--penalty-prompt"},
      {.name = "dry_multiplier",
       .member = &Params::dry_multiplier,
       .help = "DRY's penalty for a token that extends a repeated sequence. 0 is off.",
       .flags = "--dry-multiplier"},
      {.name = "dry_base",
       .member = &Params::dry_base,
       .help =
           "DRY's penalty grows by this factor with each further token repeated. Below 1 is off.",
       .flags = "--dry-base"},
      {.name = "dry_allowed_length",
       .member = &Params::dry_allowed_length,
       .help = "The shortest repeat whose extension DRY penalises.",
       .range = {0},
       .flags = "--dry-allowed-length"},
      {.name = "dry_penalty_last_n",
       .member = &Params::dry_penalty_last_n,
       .help = "The tokens of history that DRY sees. 0 is off; -1 is the context size.",
       .range = {-1},
       .flags = "--dry-penalty-last-n"},
      {.name = "dry_sequence_breakers",
       .member = &Params::dry_sequence_breakers,
       .help = "Strings that no repeat reaches across. For none, give one empty string, or the "
               "word none to the flag.",
       .range = {1, 1024},
       .flags = "--dry-sequence-breaker",
       .form = TextForm::escaped},
  };
}

std::vector<ParamRow> bias_rows() {
  return {
      {.name = "logit_bias",
       .member = &Params::logit_bias,
       .help = "Added to the logit of a token id, or of each token of a text; false forbids it. "
               "The flag takes ID+BIAS, ID-BIAS or TEXT=BIAS.",
       .range = {0, 1e6},
       .flags = "-l --logit-bias"},
      {.name = "expiring_logit_bias",
       .member = &Params::expiring_logit_bias,
       .help = "The lines of a script of biases and parameter offsets that expire.",
       .range = {0, 1e4},
       .aliases = "elb_params",
       .file_flags = "--expiring-logit-bias-file",
       .form = TextForm::script_lines},
      {.name = "cfg_negative_prompt",
       .member = &Params::cfg_negative_prompt,
       .help = "The prompt that guidance steers away from. It gets no chat template.",
       .flags = "--cfg-negative-prompt",
       .file_flags = "--cfg-negative-prompt-file",
       .form = TextForm::prompt},
      {.name = "cfg_scale",
       .member = &Params::cfg_scale,
       .help = "The strength of guidance. 1 or less is off.",
       .flags = "--cfg-scale"},
  };
}

std::vector<ParamRow> ban_rows() {
  return {
      {.name = "banned_strings",
       .member = &Params::banned_strings,
       .help = "Text that the output must avoid, in any ASCII case. The file has one a line, "
               "which may be in double quotes.",
       .range = {0, 1e5},
       .flags = "--banned-string",
       .file_flags = "--banned-string-file",
       .form = TextForm::quoted_lines},
      {.name = "banned_regex",
       .member = &Params::banned_regex,
       .help = "ECMAScript patterns that the output must avoid.",
       .range = {0, 1e4},
       .flags = "--banned-regex"},
      {.name = "banned_regex_case_insensitive",
       .member = &Params::banned_regex_case_insensitive,
       .help = "Patterns that the output must avoid in any case.",
       .range = {0, 1e4},
       .flags = "--banned-regex-case-insensitive"},
      {.name = "banbuffer_size",
       .member = &Params::banbuffer_size,
       .help = "Tokens held back, which are then all that a pattern sees. 0 holds as many as a "
               "match needs.",
       .range = {0, 65536},
       .flags = "--banbuffer-size"},
      {.name = "banned_n",
       .member = &Params::banned_n,
       .help = "How many of the discarded tokens are banned where the match began. Negative is "
               "all; 0 is 1.",
       .flags = "--banned-n"},
      {.name = "banned_bias",
       .member = &Params::banned_bias,
       .help = "Added to those tokens' logits, at that position only.",
       .flags = "--banned-bias"},
      {.name = "rewind_count_max",
       .member = &Params::rewind_count_max,
       .help = "Rewinds allowed since a token was last released. 0 is no limit; -1 is 20, or more "
               "for long lists.",
       .range = {-1},
       .flags = "--rewind-count-max"},
      {.name = "saturate_predict",
       .member = &Params::saturate_predict,
       .help = "Discarded tokens do not count towards n_predict.",
       .flags = "--saturate-predict"},
  };
}

std::vector<ParamRow> reasoning_rows() {
  return {
      {.name = "reasoning_budget_tokens",
       .member = &Params::reasoning_budget_tokens,
       .help = "The most tokens in each reasoning block. -1 is no limit.",
       .range = {-1},
       .aliases = "thinking_budget_tokens",
       .flags = "--reasoning-budget"},
      {.name = "reasoning_budget_start_tag",
       .member = &Params::reasoning_budget_start_tag,
       .help = "What opens a block. A chat takes it from the template.",
       .flags = "--reasoning-budget-start-tag"},
      {.name = "reasoning_budget_end_tags",
       .member = &Params::reasoning_budget_end_tags,
       .help =
           "What closes a block; the first is the one forced. A chat takes them from the template.",
       .range = {0, 64},
       .aliases = "reasoning_budget_end_tag",
       .flags = "--reasoning-budget-end-tag"},
      {.name = "reasoning_budget_message",
       .member = &Params::reasoning_budget_message,
       .help = "Forced before the end tag when the budget runs out.",
       .flags = "--reasoning-budget-message"},
  };
}

std::vector<ParamRow> constraint_rows() {
  return {
      {.name = "grammar",
       .member = &Params::grammar,
       .help = "A GBNF grammar for the output.",
       .flags = "--grammar",
       .file_flags = "--grammar-file"},
      {.name = "grammar_root",
       .member = &Params::grammar_root,
       .help = "The grammar's start rule.",
       .flags = "--grammar-root"},
      {.name = "grammar_type",
       .member = &Params::grammar_type,
       .help = "A user's grammar starts at the output; the others start at generation_prompt, "
               "unless they are lazy."},
      {.name = "json_schema",
       .member = &Params::json_schema,
       .help = "A JSON Schema for the output.",
       .flags = "-j --json-schema",
       .file_flags = "-jf --json-schema-file",
       .form = TextForm::json},
      {.name = "json_max_whitespace",
       .member = &Params::json_max_whitespace,
       .help = "The most bytes of whitespace between two JSON tokens.",
       .range = {0, 4096},
       .flags = "--json-max-whitespace"},
      {.name = "json_max_digits",
       .member = &Params::json_max_digits,
       .help = "The most digits on each side of a JSON number's point, unless the schema needs "
               "more. 0 is no limit.",
       .range = {0, 4096},
       .flags = "--json-max-digits"},
      {.name = "json_additional_properties",
       .member = &Params::json_additional_properties,
       .help = "An output schema's objects may have keys that it does not mention, as in the "
               "standard.",
       .flags = "--json-additional-properties"},
      {.name = "regex",
       .member = &Params::regex,
       .help = "A regular expression for the whole output.",
       .flags = "--regex"},
      {.name = "choices",
       .member = &Params::choices,
       .help = "The output is one of these strings.",
       .flags = "--choice"},
      {.name = "grammar_lazy",
       .member = &Params::grammar_lazy,
       .help = "Leave the output free until a trigger fires."},
      {.name = "grammar_triggers",
       .member = &Params::grammar_triggers,
       .help = "What switches a lazy grammar on. The types are 0 token, 1 word, 2 pattern and 3 "
               "full pattern.",
       .range = {0, 1024}},
      {.name = "preserved_tokens",
       .member = &Params::preserved_tokens,
       .help = "Control tokens that appear in the output's text."},
      {.name = "generation_prompt",
       .member = &Params::generation_prompt,
       .help = "The end of the prompt that belongs to the reply: the template's header and any "
               "prefill."},
  };
}

std::vector<ParamRow> report_rows() {
  return {
      {.name = "n_probs",
       .member = &Params::n_probs,
       .help =
           "Report each token's probability and this many alternatives. 0 is off. "
           "OpenAI's logprobs may be true, which means 20 unless top_logprobs gives the number.",
       .range = {0, 1e6},
       .aliases = "top_logprobs logprobs",
       .flags = "--n-probs"},
      {.name = "post_sampling_probs",
       .member = &Params::post_sampling_probs,
       .help =
           "Report the final candidates' probabilities, rather than the model's log-probabilities.",
       .flags = "--post-sampling-probs"},
      {.name = "prompt_logprobs",
       .member = &Params::prompt_logprobs,
       .help = "Report each prompt token's log-probability and this many alternatives. -1 is off.",
       .range = {-1, 1000},
       .flags = "--prompt-logprobs"},
      {.name = "return_tokens",
       .member = &Params::return_tokens,
       .help = "Report the ids of the generated tokens."},
      {.name = "return_progress",
       .member = &Params::return_progress,
       .help = "Report progress while the prompt is read."},
      {.name = "special",
       .member = &Params::special,
       .help = "Show control tokens in the output's text.",
       .flags = "-sp --special"},
  };
}

std::vector<ParamRow> context_rows() {
  return {
      {.name = "n_ctx",
       .member = &Params::n_ctx,
       .help = "The context size for this request. 0 is the engine's.",
       .range = {0}},
      {.name = "cache_prompt",
       .member = &Params::cache_prompt,
       .help = "Reuse the cached part of the prompt. It changes the speed only.",
       .flags = "--cache-prompt --no-cache-prompt",
       .decides_tokens = false},
      {.name = "trim_prompt",
       .member = &Params::trim_prompt,
       .help = "Remove the middle of a prompt that does not fit, rather than fail.",
       .flags = "--trim-prompt"},
      {.name = "ctx_shift",
       .member = &Params::ctx_shift,
       .help = "Drop old tokens when the context fills, rather than stop. Also trims the prompt.",
       .aliases = "context_shift",
       .flags = "--context-shift --no-context-shift"},
      {.name = "n_keep",
       .member = &Params::n_keep,
       .help = "Leading tokens that trimming and shifting protect. Negative is the whole prompt.",
       .flags = "--keep"},
      {.name = "n_discard",
       .member = &Params::n_discard,
       .help = "Tokens that a shift drops. 0 is half of those not protected.",
       .range = {0},
       .flags = "--discard"},
  };
}

std::vector<ParamRow> speculation_rows() {
  return {
      {.name = "draft",
       .member = &Params::draft,
       .help = "Where guesses at the next tokens come from. It changes the speed only.",
       .flags = "--draft",
       .decides_tokens = false},
      {.name = "speculative.n_max",
       .member = &Params::speculative_n_max,
       .help = "The longest draft.",
       .range = {0, 1024},
       .flags = "--spec-draft-n-max --draft-max",
       .decides_tokens = false},
      {.name = "speculative.n_min",
       .member = &Params::speculative_n_min,
       .help = "A shorter draft is discarded.",
       .flags = "--spec-draft-n-min --draft-min",
       .decides_tokens = false},
      {.name = "speculative.p_min",
       .member = &Params::speculative_p_min,
       .help = "Drafting stops before a token of lower confidence.",
       .range = {0, 1},
       .flags = "--spec-draft-p-min --draft-p-min",
       .decides_tokens = false},
      {.name = "prediction",
       .member = &Params::prediction,
       .help = "The output that the caller expects, used as a draft.",
       .flags = "--prediction",
       .file_flags = "--prediction-file",
       .decides_tokens = false},
  };
}

}  // namespace

std::span<const ParamRow> param_rows() {
  static const std::vector<ParamRow> table = [] {
    std::vector<ParamRow> rows;
    const auto add = [&](std::string_view group, const std::vector<ParamRow>& members) {
      for (const ParamRow& row : members) rows.emplace_back(row).group = group;
    };
    add("Length and stopping", length_rows());
    add("Sampling", chain_rows());
    add("Repetition", repetition_rows());
    add("Bias and guidance", bias_rows());
    add("Banned strings", ban_rows());
    add("Reasoning", reasoning_rows());
    add("Constraints", constraint_rows());
    add("What the result reports", report_rows());
    add("The context", context_rows());
    add("Speculation", speculation_rows());
    return rows;
  }();
  return table;
}

const ParamRow* find_param(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, const ParamRow*> index;
    for (const ParamRow& row : param_rows()) {
      index[row.name] = &row;
      for (const std::string_view alias : words(row.aliases)) index[alias] = &row;
    }
    return index;
  }();
  const auto found = by_name.find(name);
  return found == by_name.end() ? nullptr : found->second;
}

}  // namespace lockstep::sampling
