// Chooses among the built-in formats, a derived one and the generic one, and finds the tags of
// thinking.

#include "chat/style/style.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "chat/reply/known_formats.h"
#include "chat/style/derive.h"
#include "chat/style/samples.h"

namespace lockstep::chat {
namespace {

template <class Test>
std::optional<ReasoningTags> known_tags_where(const Test& test) {
  const std::span<const ReasoningTags> known = known_reasoning_tags();
  const auto found = std::ranges::find_if(known, test, &ReasoningTags::end);
  return found != known.end() ? std::optional(*found) : std::nullopt;
}

ReplyFormat find_format(const Samples& samples, std::string_view evidence,
                        const tokenizer::Tokenizer& tokenizer,
                        const std::optional<ReasoningTags>& tags) {
  const std::vector<const ReplyFormat*> likely = formats_with_signs_in(evidence);
  for (const ReplyFormat* format : likely) {
    if (samples.are_read_by(*format, Samples::Values::flat)) return *format;
  }
  if (std::optional<ReplyFormat> derived = derive_format(samples, tags, tokenizer)) {
    return std::move(*derived);
  }
  // Some templates only explain their format, and never write a call.
  return likely.empty() ? format_named(kGenericFormat) : *likely.front();
}

}  // namespace

ReplyStyle find_reply_style(const ChatTemplate& chat, const tokenizer::Tokenizer& tokenizer,
                            const Json* variables) {
  const Samples samples(chat, variables);
  const std::string evidence = chat.source() + samples.whole_exchange();
  std::optional<ReasoningTags> tags =
      known_tags_where([&](const std::string& end) { return contains(evidence, end); });
  if (!tags) tags = derive_reasoning_tags(samples);

  ReplyStyle style = {.format = find_format(samples, evidence, tokenizer, tags)};
  style.replaces_own_format = style.format.name == kGenericFormat && chat.dialect().shows_calls;
  std::optional<ReasoningTags>& reasoning = style.format.reasoning;
  if (!reasoning) reasoning = std::move(tags);
  style.thinks = reasoning.has_value();
  // Some models think although their template never says so.
  if (!reasoning) {
    reasoning =
        known_tags_where([&](const std::string& end) { return tokenizer.find(end).has_value(); });
  }
  return style;
}

}  // namespace lockstep::chat
