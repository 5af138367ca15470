#pragma once

#include <string>
#include <string_view>

#include "chat/reply/markup_tokens.h"
#include "chat/reply/tag_scanner.h"

namespace lockstep::chat {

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
