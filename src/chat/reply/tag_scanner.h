#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "text/string_automaton.h"

namespace lockstep::chat {

/// Looks for tags in a stream of bytes, holding back only what may be the start of one.
class TagScanner {
 public:
  /// Appends to `text` the bytes that belong to no tag, and gives the tag that `byte` completes.
  /// `tags` may change only while nothing is held.
  std::optional<std::size_t> push(const text::StringAutomaton& tags, char byte, std::string& text) {
    held_ += byte;
    state_ = tags.next(state_, byte);
    const std::uint32_t match = tags[state_].match;
    if (match == text::StringAutomaton::kNoString) {
      release(held_.size() - tags[state_].length, text);
      return std::nullopt;
    }
    // The match may be shorter than what was held; its own state is the last on the way down.
    auto own = state_;
    while (tags[tags[own].fallback].match == match) own = tags[own].fallback;
    release(held_.size() - tags[own].length, text);
    take_held();
    return match;
  }

  bool holding() const { return !held_.empty(); }

  std::string take_held() {
    state_ = text::StringAutomaton::kStart;
    return std::exchange(held_, {});
  }

 private:
  void release(std::size_t size, std::string& text) {
    text.append(held_, 0, size);
    held_.erase(0, size);
  }

  text::StringAutomaton::State state_ = text::StringAutomaton::kStart;
  std::string held_;
};

}  // namespace lockstep::chat
