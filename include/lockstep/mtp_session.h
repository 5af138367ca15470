#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "lockstep/token.h"

namespace lockstep {

namespace engine {
class Generator;
}

struct MtpOptions {
  int n_max = 3;    ///< The longest draft; less than the engine's `logit_rows`.
  int n_min = 0;    ///< A shorter draft is discarded.
  float p_min = 0;  ///< A draft stops before a token whose confidence is lower.
};

/// One sequence with the model's multi-token prediction head, for writing your own speculation
/// loop. Requests need none of this: they use the head by themselves.
///
///     session.begin(prompt);
///     Token last = pick(session.logits(0));
///     while (...) {
///       const auto draft = session.draft(last);
///       session.process(last followed by draft);
///       size_t a = 0;
///       while (last = pick(session.logits(a)), a < draft.size() && last == draft[a]) ++a;
///       if (!draft.empty()) session.accept(a);
///     }
///
/// One thread at a time may use a session. It takes turns on the model with requests, and keeps the
/// model loaded. A call out of order is an invalid_argument error that changes nothing.
class MtpSession {
 public:
  /// A model without a head is an unsupported error.
  explicit MtpSession(std::shared_ptr<engine::Generator> generator, const MtpOptions& options = {});
  ~MtpSession();
  MtpSession(MtpSession&&) noexcept;
  MtpSession& operator=(MtpSession&&) noexcept;

  /// Starts again with this prompt, from the prefix cache, and drops any pending draft. It leaves
  /// one row of logits.
  void begin(std::span<const Token> prompt);
  /// Runs the model and the head over more tokens, and leaves a row of logits for each. While a
  /// draft is pending they must be its `last` and then the draft.
  void process(std::span<const Token> tokens);
  /// The head's best guesses at what follows `last`, which comes after tokens() and has not been
  /// processed. Unless there are none they are pending until accept(). The view lasts until the
  /// next draft() or begin().
  std::span<const Token> draft(Token last);
  /// Keeps `last` and the first `count` tokens of the processed draft, and takes back the rest.
  void accept(std::size_t count);

  /// The view lasts until the next begin() or process().
  std::span<const float> logits(std::size_t row) const;
  std::span<const Token> tokens() const;

 private:
  class Sequence;
  std::unique_ptr<Sequence> sequence_;
};

}  // namespace lockstep
