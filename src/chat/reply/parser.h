// Takes a model's output apart into content, reasoning and tool calls as it streams, in linear
// time.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "lockstep/chat.h"
#include "lockstep/result.h"

namespace lockstep::chat {

struct ReplyRules;

/// How one request's output is to be read. Null makes everything content.
using ReplySyntax = std::shared_ptr<const ReplyRules>;

/// The deltas add up to reply(), which does not depend on how the output was cut. No output makes
/// it fail.
class ReplyParser {
 public:
  /// `choice` keeps the call ids of a request's choices apart.
  explicit ReplyParser(ReplySyntax syntax = nullptr, int choice = 0);
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  /// Takes the next text and its special tokens, as the engine streams them. They tell a token such
  /// as </think> from ordinary text that spells it. An assistant prefill is in reply() from the
  /// start, and in no delta.
  ReplyDelta push(std::string_view text, std::span<const Marker> markers);

  /// Ends the output, and gives what was held back. If the output was cut short, the start of a tag
  /// is taken for markup and left out.
  ReplyDelta finish(StopReason reason = StopReason::end_token);

  const Reply& reply() const;

  /// The prefill and the output, unparsed.
  const std::string& accumulated_text() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

/// Whether the reply's start, which is already in the prompt, ends inside the content.
bool starts_in_content(const ReplyRules& rules);

}  // namespace lockstep::chat
