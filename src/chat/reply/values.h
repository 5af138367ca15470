// Rewrites one value of a tool call as JSON while it streams in.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "chat/reply/plan.h"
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

/// Appends a byte as it is written inside a JSON string.
void append_escaped(char byte, std::string& out);

/// The ways in which a format's values depart from JSON, beyond Python's literals.
struct ValueSyntax {
  bool bare_keys = false;
  text::StringAutomaton string_delimiter;  ///< Coded; without a string if there is none.
};

/// Rewrites one value as JSON while it arrives. JSON itself passes unchanged. It does not judge
/// what it reads, since the grammar has done that.
class JsonTranscoder {
 public:
  JsonTranscoder(const ValueSyntax& syntax, const MarkupTokens& tokens)
      : syntax_(&syntax), tokens_(&tokens) {}

  /// Takes a byte of coded text.
  void push(char byte, std::string& out);

  /// Writes a last word or number, whose end only the markup after it shows.
  void finish(std::string& out);

  /// Inside a string, array or object, where nothing is markup.
  bool is_open() const { return quote_ != Quote::none || !containers_.empty(); }

 private:
  enum class Quote : char { none, single = '\'', twofold = '"', delimiter = 'd' };

  void push_text(char byte, std::string& out);
  void push_quoted(char byte, std::string& out);
  void push_structure(char byte, std::string& out);

  const ValueSyntax* syntax_;
  const MarkupTokens* tokens_;
  TagScanner delimiters_;
  Quote quote_ = Quote::none;
  bool after_backslash_ = false;
  bool expects_key_ = false;
  std::string containers_;  // Their opening brackets.
  std::string word_;        // A literal, number or bare key so far.
};

}  // namespace lockstep::chat
