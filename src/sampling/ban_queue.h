#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "sampling/sampler.h"

namespace lockstep::sampling {

/// Whether any string or pattern is banned.
bool bans_text(const Params& params);

/// Holds the newest tokens back and searches their text for banned strings and patterns.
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
    std::size_t bytes;
    Sampler before;
  };

  struct Place {
    std::size_t index = 0;   // in held_
    std::size_t offset = 0;  // of that token in text_
  };

  std::optional<Place> find_match() const;
  std::size_t rewind_to(Place place, Sampler& sampler);

  std::shared_ptr<const Rules> rules_;  // Null if nothing is banned.
  std::deque<Held> held_;
  std::string text_;
  std::size_t rewinds_ = 0;  // since a token was last released
};

}  // namespace lockstep::sampling
