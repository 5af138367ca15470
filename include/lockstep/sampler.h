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
