#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "lockstep/params.h"
#include "lockstep/token.h"

namespace lockstep {

struct Candidate {
  Token token;
  float logit;
  float probability;
};

/// The distributions of the next token, in the order in which a sampler derives them.
enum class Distribution {
  model,          ///< The softmax of the raw logits.
  before_stages,  ///< After guidance, the grammar, the biases and the logit processors.
  after_stages,   ///< What the token is drawn from.
};

/// The engine's sampler, for callers who get logits themselves. Given the same logits it picks the
/// tokens that a request with the same parameters and prompt would. Banned strings need the model
/// rewound, so they are refused.
///
/// Copying, reset() and rewind() cover the whole state: history, constraint, reasoning budget,
/// bias script, mirostat and adaptive-p. Use each object from one thread at a time.
class Sampler {
 public:
  struct State;

  /// Engine::sampler() makes one.
  explicit Sampler(std::unique_ptr<State> state);
  Sampler(const Sampler& other);
  Sampler& operator=(const Sampler& other);
  Sampler(Sampler&&) noexcept;
  Sampler& operator=(Sampler&&) noexcept;
  ~Sampler();

  /// Picks a token without moving on, so the same logits give the same token again. With a
  /// cfg_scale above 1, `negative_logits` is the row after the negative prompt.
  Token sample(std::span<const float> logits, std::span<const float> negative_logits = {});

  /// Moves past a token. Mirostat and adaptive-p learn from it only if sample() has just picked it.
  void accept(Token token);

  /// What this object's last sample() drew from, the most likely first.
  std::vector<Candidate> candidates(std::size_t max_count = SIZE_MAX) const;

  /// What the stages would start from if sample() got these logits, the most likely first.
  std::vector<Candidate> candidates_before_stages(
      std::span<const float> logits, std::size_t max_count = SIZE_MAX,
      std::span<const float> negative_logits = {}) const;

  /// Samples and accepts from one row after another, until a pick differs from the draft or ends
  /// the generation, and returns the picks. `logits` is [draft.size() + 1, vocabulary]: the row
  /// before each token of the draft, and the one after the last. A failure accepts nothing.
  std::vector<Token> check_draft(std::span<const Token> draft, std::span<const float> logits,
                                 std::span<const float> negative_logits = {});

  /// The number of tokens accepted.
  std::size_t position() const;
  /// The last `max_count` of them, oldest first.
  std::vector<Token> recent_tokens(std::size_t max_count = SIZE_MAX) const;

  /// Takes back the last `count` tokens.
  void rewind(std::size_t count);
  /// Takes back every token. The seed and the processors stay.
  void reset() { rewind(position()); }

  std::int64_t seed() const;
  /// -1 picks a seed.
  void reseed(std::int64_t seed);

  void add_processor(LogitProcessor processor);

  /// Whether a reasoning block is open.
  bool reasoning() const;
  /// Makes the next tokens close that block. False if there is none, or it is already closing.
  bool end_reasoning();

  /// The settings in force; Params::describe() prints them.
  const Params& params() const;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
