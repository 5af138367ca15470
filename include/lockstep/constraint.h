#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/token.h"

namespace lockstep {

/// A mask has one bit for each token: token t is bit t % 64 of word t / 64.
constexpr std::size_t mask_words(std::size_t vocabulary_size) {
  return (vocabulary_size + 63) / 64;
}

constexpr bool mask_allows(std::span<const std::uint64_t> mask, Token token) {
  const auto index = static_cast<std::size_t>(token);
  return index / 64 < mask.size() && (mask[index / 64] >> index % 64 & 1) != 0;
}

/// A position in a language of allowed outputs. Implement it to plug in another engine.
///
/// Every answer must depend on the accepted tokens alone, or runs will not repeat. One object is
/// used by one thread at a time, but its clones may be used by others. A method reports a failure
/// by throwing an Error, which ends that request only.
class Constraint {
 public:
  virtual ~Constraint() = default;

  /// An independent copy. Speculation takes one for each drafted token, so it should be cheap.
  virtual std::unique_ptr<Constraint> clone() const = 0;

  /// False while every token is allowed, as before a lazy grammar's trigger. The mask can then be
  /// skipped, but accept() must still see each token.
  virtual bool active() const { return true; }

  /// Writes every word of `mask`, which covers at least the tokenizer's vocabulary. The tokens
  /// that end a generation are set where can_end() holds.
  virtual void fill_mask(std::span<std::uint64_t> mask) const = 0;

  /// One bit of the mask.
  virtual bool allows(Token token) const = 0;

  /// Moves past a token. One that is not allowed is an invalid_argument error and changes nothing.
  virtual void accept(Token token) = 0;

  /// Whether the output so far is complete.
  virtual bool can_end() const = 0;

  /// Up to `max_bytes` that every continuation starts with.
  virtual std::string forced_bytes(std::size_t /*max_bytes*/) const { return {}; }

  /// A draft: the forced bytes, carried on past optional whitespace by copying the layout of
  /// `recent_output`. A wrong guess costs only time.
  virtual std::string likely_bytes(std::string_view /*recent_output*/,
                                   std::size_t max_bytes) const {
    return forced_bytes(max_bytes);
  }
};

/// Makes the constraint for a grammar that starts with `%NAME`, where NAME is the name that the
/// engine was added under. It gets the whole text, and may be called from any thread.
using ConstraintEngine = std::function<std::unique_ptr<Constraint>(std::string_view grammar)>;

}  // namespace lockstep
