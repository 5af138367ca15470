#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lockstep/lora.h"
#include "lockstep/setting.h"
#include "lockstep/token.h"
#include "lockstep/variant.h"

namespace lockstep {

/// A step of the sampler chain.
enum class Stage : std::uint8_t {
  penalties,
  dry,
  top_n_sigma,
  top_k,
  tfs_z,
  typ_p,
  top_p,
  min_p,
  xtc,
  temperature,
  adaptive_p,
  infill,
};

/// Where guesses at the next tokens come from. It changes the speed only.
enum class DraftMode : std::uint8_t { automatic, off, history, model, self, mtp };

/// A user's grammar starts at the output. The other two start at `generation_prompt`, unless lazy.
enum class GrammarType : std::uint8_t { user, output_format, tool_calls };

using TextOrTokens = Variant<std::string, std::vector<Token>>;

struct LogitBias {
  Variant<Token, std::string> target;  ///< A token, or every token of a text.
  float bias = 0;                      ///< Minus infinity forbids it.
};

/// What switches a lazy grammar on.
struct GrammarTrigger {
  enum class Type : std::uint8_t { token, word, pattern, full_pattern };
  Type type = Type::word;
  std::string value;
  Token token = -1;  ///< For Type::token.
};

/// Edits the logits of the whole vocabulary before the stages run. `tokens` is the prompt and the
/// output so far. It must depend on its arguments alone: speculation and rewinds call it for
/// positions that are then discarded. A token that a constraint forbids stays forbidden.
using LogitProcessor = std::function<void(std::span<const Token> tokens, std::span<float> logits)>;

/// Everything about a request but its prompt. docs/parameters.md describes each field, under the
/// same name as in JSON.
struct Params {
  // Length and stopping.
  Setting<int> n_predict = Default{-1};
  Setting<std::vector<std::string>> stop;
  Setting<bool> ignore_eos;
  Setting<int> n_choices = Default{1};
  Setting<int> choice_index;  ///< Of the first choice. Each index has noise of its own.

  // The chain.
  Setting<std::int64_t> seed = Default<std::int64_t>{-1};
  Setting<std::vector<Stage>> samplers = Default{std::vector{
      Stage::penalties, Stage::dry, Stage::top_n_sigma, Stage::top_k, Stage::tfs_z, Stage::typ_p,
      Stage::top_p, Stage::min_p, Stage::xtc, Stage::temperature, Stage::adaptive_p}};
  Setting<float> temperature = Default{0.8F};
  Setting<float> dynatemp_range;
  Setting<float> dynatemp_exponent = Default{1.0F};
  Setting<int> top_k = Default{40};
  Setting<float> top_p = Default{0.95F};
  Setting<float> min_p = Default{0.05F};
  Setting<float> typical_p = Default{1.0F};
  Setting<float> tfs_z = Default{1.0F};
  Setting<float> top_n_sigma = Default{-1.0F};
  Setting<float> xtc_probability;
  Setting<float> xtc_threshold = Default{0.1F};
  Setting<int> min_keep;
  Setting<int> mirostat;
  Setting<float> mirostat_tau = Default{5.0F};
  Setting<float> mirostat_eta = Default{0.1F};
  Setting<float> adaptive_target = Default{-1.0F};
  Setting<float> adaptive_decay = Default{0.9F};
  Setting<bool> adaptive_updt_w_cur = Default{true};

  // Repetition.
  Setting<int> repeat_last_n = Default{64};
  Setting<float> repeat_penalty = Default{1.0F};
  Setting<float> frequency_penalty;
  Setting<float> presence_penalty;
  Setting<bool> penalize_nl = Default{true};
  Setting<std::optional<TextOrTokens>> penalty_prompt;
  Setting<float> dry_multiplier;
  Setting<float> dry_base = Default{1.75F};
  Setting<int> dry_allowed_length = Default{2};
  Setting<int> dry_penalty_last_n = Default{-1};
  Setting<std::vector<std::string>> dry_sequence_breakers =
      Default{std::vector<std::string>{"\n", ":", "\"", "*"}};

  // Bias and guidance.
  Setting<std::vector<LogitBias>> logit_bias;
  Setting<std::vector<std::string>> expiring_logit_bias;  ///< The lines of a script.
  Setting<std::string> cfg_negative_prompt;
  Setting<float> cfg_scale = Default{1.0F};
  std::vector<LogitProcessor> logit_processors;  ///< Has no JSON form.

  // Banned strings.
  Setting<std::vector<std::string>> banned_strings;
  Setting<std::vector<std::string>> banned_regex;
  Setting<std::vector<std::string>> banned_regex_case_insensitive;
  Setting<int> banbuffer_size;
  Setting<int> banned_n = Default{1};
  Setting<float> banned_bias = Default{-999.0F};
  Setting<int> rewind_count_max = Default{-1};
  Setting<bool> saturate_predict;

  // Reasoning.
  Setting<int> reasoning_budget_tokens = Default{-1};
  Setting<std::string> reasoning_budget_start_tag;
  Setting<std::vector<std::string>> reasoning_budget_end_tags;  ///< The first is the one forced.
  Setting<std::string> reasoning_budget_message;

  // Constraints. At most one of grammar, json_schema, regex and choices.
  Setting<std::string> grammar;  ///< GBNF or Lark.
  Setting<std::string> grammar_root = Default<std::string>{"root"};
  Setting<GrammarType> grammar_type;
  Setting<std::string> json_schema;  ///< JSON text.
  Setting<int> json_max_whitespace = Default{12};
  Setting<int> json_max_digits = Default{20};
  Setting<bool> json_additional_properties;
  Setting<std::string> regex;
  Setting<std::vector<std::string>> choices;
  Setting<bool> grammar_lazy;
  Setting<std::vector<GrammarTrigger>> grammar_triggers;
  Setting<std::vector<std::string>> preserved_tokens;
  Setting<std::string> generation_prompt;  ///< The end of the prompt, assistant prefill included.
  /// Ends a request whose grammar has become so ambiguous that it would delay the others. It has no
  /// JSON form, so that a server's client cannot turn it off.
  bool limit_ambiguity = true;

  // What the result reports.
  Setting<int> n_probs;
  Setting<bool> post_sampling_probs;
  Setting<int> prompt_logprobs = Default{-1};  ///< Alternatives for each prompt token; -1 is off.
  Setting<bool> return_tokens;
  Setting<bool> return_hidden_states;
  Setting<bool> return_progress;
  Setting<bool> special;  ///< Show control tokens in the text.

  // The context.
  Setting<int> n_ctx;  ///< 0 is the engine's.
  Setting<bool> cache_prompt = Default{true};
  Setting<bool> trim_prompt;
  Setting<bool> ctx_shift;  ///< Also trims the prompt.
  Setting<int> n_keep;
  Setting<int> n_discard;

  // Speculation.
  Setting<DraftMode> draft;
  Setting<int> speculative_n_max = Default{32};
  Setting<int> speculative_n_min;
  Setting<float> speculative_p_min;
  Setting<TextOrTokens> prediction;  ///< Expected output, used as a draft.

  // Limits that end the output at a line, for an editor's suggestions.
  Setting<int> n_indent;
  Setting<int> t_max_predict_ms;

  // As in vLLM.
  Setting<int> min_tokens;
  Setting<std::vector<Token>> stop_token_ids;
  Setting<float> repetition_penalty;  ///< 0 is unset.

  /// The adapters to apply. Those that a list leaves out are off, and an empty list is the default.
  Setting<std::vector<LoraScale>> lora;

  /// Reads the fields of a JSON object. Unknown ones are logged and ignored.
  static Params from_json(std::string_view json);

  /// The fields that are set, as a JSON object that from_json() reads back exactly.
  std::string to_json() const;

  /// Sets the field with this name or alias from text, as a command line gives it.
  void set(std::string_view name, std::string_view value);

  /// These settings, with `fallback`'s for those that are not set here.
  Params over(const Params& fallback) const;

  /// Throws an invalid_argument Error that gives the name, the value and the range.
  void validate() const;

  /// The sampler's settings and the order of the stages in force, for people to read.
  std::string describe() const;
};

}  // namespace lockstep
