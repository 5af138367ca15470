// The stages that read the earlier tokens: the penalties and DRY. Each takes time linear in its
// window.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sampling/candidates.h"
#include "sampling/chain_settings.h"
#include "text/string_automaton.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::sampling {

struct RepetitionScratch {
  std::vector<std::uint32_t> by_token;  ///< All zero between calls.
  std::vector<std::uint32_t> matches;
};

/// The repeat, frequency and presence penalties.
void apply_penalties(Candidates& candidates, std::span<const Token> window,
                     const ChainSettings& settings, std::optional<Token> exempt,
                     RepetitionScratch& scratch);

/// The strings at which DRY stops counting a repeat. Pieces are matched when they are needed, which
/// spares each request a pass over the vocabulary.
class SequenceBreakers {
 public:
  SequenceBreakers(std::span<const std::string> breakers, tokenizer::Tokenizer tokenizer);

  /// Whether the token's piece contains a breaker.
  bool breaks_alone(Token token) const { return scan(token).contains_breaker; }

  /// The number of tokens after the end of the last breaker, or all of them.
  std::size_t tokens_since_break(std::span<const Token> window) const;

 private:
  using State = text::StringAutomaton::State;

  struct Scan {
    bool contains_breaker = false;
    State state = text::StringAutomaton::kStart;
  };

  Scan scan(Token token) const;

  tokenizer::Tokenizer tokenizer_;
  text::StringAutomaton automaton_;
  // For the state of each proper prefix of a breaker, the tokens of the rest.
  std::vector<std::vector<std::vector<Token>>> tails_;
};

void apply_dry(Candidates& candidates, std::span<const Token> window, const ChainSettings& settings,
               const SequenceBreakers& breakers, RepetitionScratch& scratch);

}  // namespace lockstep::sampling
