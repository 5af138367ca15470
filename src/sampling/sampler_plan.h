#pragma once

#include <optional>
#include <span>
#include <vector>

#include "lockstep/params.h"
#include "sampling/chain_settings.h"
#include "sampling/history.h"
#include "sampling/stages/expiring_bias.h"
#include "sampling/stages/repetition.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::sampling {

/// What a request fixes for its sampler, prepared once and shared by every copy.
struct SamplerPlan {
  struct Bias {
    Token token;
    float amount;
  };

  SamplerPlan(const Params& params, tokenizer::Tokenizer vocabulary,
              std::span<const Token> prompt_tokens, const ExpiringBias& script);

  bool lists(Stage stage) const;

  tokenizer::Tokenizer tokenizer;
  ChainSettings settings;  ///< Before a script's offsets.
  std::vector<Stage> stages;
  std::vector<Bias> biases;
  std::vector<LogitProcessor> processors;

  std::vector<Token> prompt;  ///< Without media placeholders.
  std::optional<std::vector<Token>> penalty_prompt;
  std::optional<Token> unpenalised;
  std::optional<SequenceBreakers> breakers;  ///< If DRY can ever run.
  History::Reach reach = History::Reach::one_block;
  std::size_t context_size;

  int first_choice;
  float guidance_scale;
  float banned_bias;
};

}  // namespace lockstep::sampling
