#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::jinja {

/// Who wrote a piece of text. Only trusted text may yield control tokens.
enum class Origin : bool { caller, trusted };

/// UTF-8 text that knows the origin of each of its bytes.
class MarkedText {
 public:
  struct Range {
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  MarkedText() = default;
  MarkedText(std::string_view text, Origin origin) { append(text, origin); }

  const std::string& str() const { return bytes_; }
  std::size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }

  /// The caller's bytes: ascending, never empty and never adjacent. All others are trusted.
  const std::vector<Range>& caller_ranges() const { return caller_; }

  /// Trusted only if every byte of [begin, end) is.
  Origin origin(std::size_t begin, std::size_t end) const;

  void append(std::string_view text, Origin origin);
  void append(const MarkedText& other) { append(other, 0, other.size()); }

  /// Appends bytes [begin, end) of another text.
  void append(const MarkedText& other, std::size_t begin, std::size_t end);
  MarkedText slice(std::size_t begin, std::size_t end) const;

 private:
  void mark(std::size_t begin, std::size_t end);

  std::string bytes_;
  std::vector<Range> caller_;
};

}  // namespace lockstep::jinja
