// Finds stop strings in a stream of text, in time linear in the text however many there are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lockstep::text {

/// The most bytes in all the stop strings of a request together.
constexpr std::size_t kMaxStopBytes = std::size_t{1} << 20;

/// A small copyable value: copies share the strings.
class StopMatcher {
 public:
  /// Passes all text through.
  StopMatcher() = default;

  /// Empty strings are ignored. One that is not UTF-8 is an error.
  explicit StopMatcher(std::span<const std::string> stops);

  /// Takes one token's gated text, and appends to `out` whatever can no longer be part of a stop
  /// string. On a match `out` ends where the match starts, and the result is its index in `stops`.
  /// The match that starts earliest wins, then the one listed first.
  std::optional<std::size_t> push(std::string_view text, std::string& out);

  /// Appends the held text, for a generation that ends for another reason.
  void finish(std::string& out);

  /// The longest suffix of the text so far that begins a stop string.
  std::string_view held() const;

 private:
  struct Automaton;
  std::shared_ptr<const Automaton> automaton_;
  std::uint32_t state_ = 0;
};

}  // namespace lockstep::text
