#pragma once

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "lockstep/params.h"

namespace lockstep::text {
class Tokenizer;
}
namespace lockstep::grammar {
class Compiler;
}

namespace lockstep::sampling {

/// Scratch memory for Sampler::sample(), one for each thread that samples.
class Workspace {};

/// What sample() chose.
struct Pick {
  Token token = 0;
  float feedback = -1;  ///< The probability that mirostat or adaptive-p learns from; negative if none.
};

/// Turns logits into tokens. Copies are cheap and independent, and rewinding is assigning an
/// older one. Sampling changes nothing; accepting does.
class Sampler {
 public:
  /// `params` has its seed pinned and its n_ctx set. The tokenizer must outlive every copy.
  /// Builds the constraint too. Negative ids in the prompt are media placeholders.
  Sampler(const Params& params, const text::Tokenizer& tokenizer, std::span<const Token> prompt);

  /// Gives this copy the noise of choice `index`, counted from Params::choice_index.
  void set_choice(int index);

  /// `negative_logits` is the row of the guidance sequence, if there is one.
  Pick sample(std::span<const float> logits, Workspace& workspace,
              std::span<const float> negative_logits = {}) const;

  void accept(const Pick& pick);
  /// For a token that this sampler did not draw.
  void accept(Token token) { accept(Pick{token}); }

  /// Whether accept() would take the token.
  bool allows(Token token) const;

  /// Up to `max_count` next tokens that the reasoning budget or the constraint leaves little or no
  /// choice about. They are a draft, never to be injected.
  std::vector<Token> forced_tokens(std::size_t max_count) const;

  /// Whether a reasoning block is open.
  bool reasoning() const;
  /// Starts to force the block's closing message. False if no block is being counted.
  bool end_reasoning();

  /// Whether sample() needs the row of a second sequence, which holds the negative prompt.
  bool guided() const;
};

}  // namespace lockstep::sampling
