// Text whose long stretches are written only when a reader reaches them. A response can be many
// times the size of the numbers behind it, so it is held as those numbers until it is sent.
#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <string>
#include <string_view>

namespace lockstep {

/// A sequence of plain text and of parts that functions write on demand. It is consumed from the
/// front, and a copy can be read by itself. If an operation throws, the text is as it was, so a
/// reader that ran out of memory can try again.
class LazyText {
 public:
  /// It may be called later and on another thread, so it must own whatever it reads.
  using WritePart = std::function<LazyText(std::size_t index)>;

  /// A good amount to read at a time, in bytes.
  static constexpr std::size_t kBlockBytes = std::size_t{64} << 10;

  LazyText() = default;
  LazyText(std::string text) : front_(std::move(text)) {}
  LazyText(const char* text) : front_(text) {}
  /// The parts from 0 to `count` - 1, one after another.
  LazyText(std::size_t count, WritePart write_part);

  LazyText& operator+=(LazyText more);
  friend LazyText operator+(LazyText first, LazyText second) {
    first += std::move(second);
    return first;
  }

  /// The start of the text: at least `bytes` of it, or else all. It is valid until the next change.
  std::string_view peek(std::size_t bytes);
  /// Removes the first `bytes` of what peek() gave.
  void drop(std::size_t bytes) noexcept;
  /// All of the text.
  std::string str() &&;

  /// Whether the last peek() gave all that is left.
  bool is_written() const { return rest_.empty(); }
  bool empty() const { return front_.empty() && rest_.empty(); }
  /// Roughly the memory in use, without what the functions own.
  std::size_t held_bytes() const { return front_.size() + rest_bytes_; }

 private:
  /// The parts from `next` to `count` - 1, and then `after`.
  struct Stretch {
    WritePart write_part;
    std::size_t next = 0;
    std::size_t count = 0;
    std::string after;
  };

  void write_more();

  std::string front_;
  std::list<Stretch> rest_;
  std::size_t rest_bytes_ = 0;
};

}  // namespace lockstep
