// Turns a stream of bytes into valid UTF-8, with the same result however the stream is cut.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep::text {

/// A stray byte, or the longest valid start of a broken sequence, becomes one U+FFFD. A small
/// copyable value.
class Utf8Gate {
 public:
  /// Appends to `out` everything but a trailing sequence that can still become a character.
  void push(std::string_view bytes, std::string& out);

  /// Ends the stream: whatever is held becomes one U+FFFD.
  void finish(std::string& out);

  bool holding() const { return held_count_ > 0; }

 private:
  bool continues(std::uint8_t byte) const;

  std::array<char, 4> held_{};
  std::uint8_t held_count_ = 0;
};

/// `bytes` through a gate, whole.
std::string to_valid_utf8(std::string_view bytes);

}  // namespace lockstep::text
