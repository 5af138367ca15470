// What one reply may hold, and the special tokens of its markup.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply/format.h"
#include "lockstep/chat.h"
#include "lockstep/result.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::chat {

/// The special tokens in a format's markup. In *coded* text each of them is one byte that UTF-8
/// never uses, so plain string matching tells the token </think> from text that spells it.
class MarkupTokens {
 public:
  struct Entry {
    char code;
    Token token;
    std::string spelling;
    bool is_control;
  };

  MarkupTokens() = default;
  MarkupTokens(const ReplyFormat& format, const tokenizer::Tokenizer& tokenizer);

  const std::vector<Entry>& entries() const { return entries_; }

  /// Null for a byte of text.
  const Entry* find(char code) const;

  /// Every spelling in `markup` is its token.
  std::string code_markup(std::string_view markup) const;

  /// Only the `markers` of `text` are tokens.
  std::string code_output(std::string_view text, std::span<const Marker> markers) const;

  void append_decoded(std::string_view coded, std::string& out) const;

 private:
  void add_tokens_of(std::string_view markup, const tokenizer::Tokenizer& tokenizer);

  std::vector<Entry> entries_;
};

/// The reply's grammar and its parser are both made from this.
struct ReplyPlan {
  ReplyFormat format;  ///< Without reasoning tags if the prompt has already closed the block.
  MarkupTokens tokens;

  std::span<const Tool> tools;  ///< All that the model is shown.
  ToolChoice choice = ToolChoice::automatic;
  std::string tool_name;
  bool parallel = true;

  bool constrains_content = false;  ///< The request has a grammar, schema, regex or choices.

  bool may_call() const { return !tools.empty() && choice != ToolChoice::none; }
  bool must_call() const { return choice == ToolChoice::required || choice == ToolChoice::named; }

  // The format's own tags, and then those of its habits. The first two need a format that thinks.
  std::vector<std::string> reasoning_starts() const;
  std::vector<std::string> reasoning_ends() const;
  std::vector<std::string> content_starts() const;

  /// Whether a call in this spelling may start inside a reasoning block, which ends the block.
  bool ends_thinking(const CallSpelling& spelling) const;
  /// The tags that start such calls.
  std::vector<std::string> openers_in_thinking() const;
};

}  // namespace lockstep::chat
