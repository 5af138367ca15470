#include "sampling/sampler_plan.h"

#include <algorithm>

namespace lockstep::sampling {
namespace {

std::vector<SamplerPlan::Bias> resolve_biases(const Params& params,
                                              const tokenizer::Tokenizer& tokenizer) {
  std::vector<SamplerPlan::Bias> biases;
  const auto add = [&](std::span<const Token> tokens, float amount) {
    for (const Token token : tokens) biases.push_back({token, amount});
  };
  for (const LogitBias& entry : *params.logit_bias) {
    if (const auto* text = std::get_if<std::string>(&entry.target)) {
      add(tokenizer.encode(*text, {.add_special = false}), entry.bias);
    } else {
      biases.push_back({std::get<Token>(entry.target), entry.bias});
    }
  }
  if (params.ignore_eos) add(tokenizer.end_tokens(), kRemoved);
  add(tokenizer.suppressed_tokens(), kRemoved);
  return biases;
}

std::vector<Token> resolve_penalty_prompt(const TextOrTokens& given,
                                          const tokenizer::Tokenizer& tokenizer) {
  if (const auto* text = std::get_if<std::string>(&given)) {
    return tokenizer.encode(*text, {.add_special = false});
  }
  std::vector<Token> tokens = std::get<std::vector<Token>>(given);
  std::erase_if(tokens,
                [&](Token token) { return static_cast<std::size_t>(token) >= tokenizer.size(); });
  return tokens;
}

}  // namespace

SamplerPlan::SamplerPlan(const Params& params, tokenizer::Tokenizer vocabulary,
                         std::span<const Token> prompt_tokens, const ExpiringBias& script)
    : tokenizer(std::move(vocabulary)),
      settings(chain_settings(params)),
      stages(running_order(*params.samplers)),
      biases(resolve_biases(params, tokenizer)),
      processors(params.logit_processors),
      prompt(prompt_tokens.begin(), prompt_tokens.end()),
      context_size(params.n_ctx > 0 ? *params.n_ctx : std::numeric_limits<int>::max()),
      first_choice(params.choice_index),
      guidance_scale(params.cfg_scale),
      banned_bias(params.banned_bias) {
  std::erase_if(prompt, [](Token token) { return token < 0; });
  if (const auto& given = *params.penalty_prompt)
    penalty_prompt = resolve_penalty_prompt(*given, tokenizer);
  if (!params.penalize_nl) unpenalised = tokenizer.special().newline;
  if (lists(Stage::dry) && (settings.dry_multiplier != 0 || script.may_offset("dry_multiplier"))) {
    breakers.emplace(*params.dry_sequence_breakers, tokenizer);
  }
  const bool long_penalties = settings.repeat_last_n < 0 ||
                              settings.repeat_last_n > static_cast<int>(History::kBlock) ||
                              script.may_offset("repeat_last_n");
  if (long_penalties || breakers || !processors.empty()) reach = History::Reach::everything;
}

bool SamplerPlan::lists(Stage stage) const {
  return std::find(stages.begin(), stages.end(), stage) != stages.end();
}

}  // namespace lockstep::sampling
