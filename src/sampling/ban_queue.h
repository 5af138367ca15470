// Keeps banned strings and patterns out of the output. When one appears, the tokens since its start
// are taken back and sampled again with the first of them banned.
#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "sampling/sampler.h"
#include "text/utf8_gate.h"

namespace lockstep::sampling {

/// Whether any string or pattern is banned.
bool bans_text(const Params& params);

/// One more than the bytes of the longest banned string or pattern. At least this many tokens are
/// held back, unless `banbuffer_size` gives the number.
std::size_t usual_ban_window(const Params& params);

/// Holds the newest tokens back and searches their text for banned strings and patterns.
///
/// By default a token is held for as long as a match could start in it, and patterns see the whole
/// output as its reader will. With `banbuffer_size` the queue is a window of that many tokens, and
/// patterns see only the bytes in it.
class BanQueue {
 public:
  /// What the engine is to do with the tokens that it holds. At most one count is not zero.
  struct Verdict {
    std::size_t released = 0;   ///< Pass on this many of the oldest.
    std::size_t discarded = 0;  ///< Drop this many of the newest, and rewind the model by as many.
  };

  explicit BanQueue(const Params& params);

  /// Call this in place of sampler.accept(pick); `piece` is the text that the token adds. After a
  /// match the sampler is back before the discarded tokens, with bans at that position. Without
  /// banned strings each token is released at once. When generation ends, release the rest.
  Verdict accept(const Pick& pick, std::string_view piece, Sampler& sampler);

 private:
  struct Rules;

  struct Held {
    Token token;
    std::size_t offset;   // The size of text_ before this token.
    text::Utf8Gate gate;  // Before this token.
    Sampler before;

    /// A character that starts here or later does not start in an earlier token.
    std::size_t start() const { return offset + (gate.holding() ? 1 : 0); }
  };

  std::size_t index_at(std::size_t offset) const;
  std::size_t search_start(std::size_t index) const;
  bool completes_released_match() const;
  std::optional<std::size_t> find_match() const;
  std::size_t rewind_to(std::size_t index, Sampler& sampler);
  std::size_t releasable() const;
  void release(std::size_t count);

  std::shared_ptr<const Rules> rules_;  // Null if nothing is banned.
  std::deque<Held> held_;
  std::string text_;  // What patterns see.
  text::Utf8Gate gate_;
  std::size_t open_from_ = 0;  // The first byte at which the released text alone may start a match.
  std::size_t most_held_ = 0;  // The furthest that the output has got past the released tokens.
  std::size_t rewinds_ = 0;    // Since the output last made progress.
};

}  // namespace lockstep::sampling
