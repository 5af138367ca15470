#include "chat/reply/plan.h"

#include <algorithm>

#include "base/error.h"
#include "chat/strings.h"

namespace lockstep::chat {
namespace {

constexpr std::string_view kCodes = "\xFF\xFE\xFD\xFC\xFB\xFA\xF9\xF8\xF7\xF6\xF5\xC1\xC0";

std::vector<std::string> joined(std::vector<std::string> tags,
                                const std::vector<std::string>& more) {
  for (const std::string& tag : more) {
    if (std::ranges::count(tags, tag) == 0) tags.push_back(tag);
  }
  return tags;
}

}  // namespace

MarkupTokens::MarkupTokens(const ReplyFormat& format, const tokenizer::Tokenizer& tokenizer) {
  const auto add = [&](std::string_view markup) { add_tokens_of(markup, tokenizer); };
  const auto add_words = [&](const Markup& form) {
    for (const MarkupPart& part : form) {
      if (part.kind == MarkupPart::Kind::word) add(part.text);
    }
  };
  if (format.reasoning) {
    add(format.reasoning->start);
    add(format.reasoning->end);
  }
  std::ranges::for_each(format.content_starts, add);
  std::ranges::for_each(format.content_ends, add);
  add(format.string_delimiter);
  for (const CallSpelling& spelling : format.spellings) {
    std::ranges::for_each(spelling.call, add_words);
    add_words(spelling.section);
  }
  add_words(format.call_separator);
  add_words(format.parameter);
  add_words(format.parameter_separator);
  const Habits& habits = format.habits;
  if (format.reasoning) {
    std::ranges::for_each(habits.reasoning_starts, add);
    std::ranges::for_each(habits.reasoning_ends, add);
  }
  std::ranges::for_each(habits.content_starts, add);
  std::ranges::for_each(habits.strays, add);
}

void MarkupTokens::add_tokens_of(std::string_view markup, const tokenizer::Tokenizer& tokenizer) {
  for (const Token token : tokenizer.encode(markup, {.add_special = false})) {
    const bool is_control = tokenizer.kind(token) == tokenizer::TokenKind::control;
    const std::string_view piece = tokenizer.piece(token);
    const bool is_special =
        is_control || tokenizer.kind(token) == tokenizer::TokenKind::user_defined;
    // Some vocabularies add runs of whitespace as tokens, which are no markup.
    if (!is_special || trim(piece).empty()) continue;
    if (std::ranges::count(entries_, token, &Entry::token) > 0) continue;
    if (entries_.size() == kCodes.size()) {
      fail(ErrorKind::limit_exceeded, "the reply format uses more than {} special tokens",
           kCodes.size());
    }
    entries_.push_back({kCodes[entries_.size()], token, std::string(piece), is_control});
  }
}

const MarkupTokens::Entry* MarkupTokens::find(char code) const {
  const std::size_t index = (code & 0x80) != 0 ? kCodes.find(code) : kCodes.size();
  return index < entries_.size() ? &entries_[index] : nullptr;
}

std::string MarkupTokens::code_markup(std::string_view markup) const {
  std::string coded;
  while (!markup.empty()) {
    const auto entry = std::ranges::find_if(
        entries_, [&](const Entry& one) { return markup.starts_with(one.spelling); });
    const bool found = entry != entries_.end();
    coded += found ? entry->code : markup.front();
    markup.remove_prefix(found ? entry->spelling.size() : 1);
  }
  return coded;
}

std::string MarkupTokens::code_output(std::string_view text,
                                      std::span<const Marker> markers) const {
  std::string coded;
  std::size_t done = 0;
  for (const Marker& marker : markers) {
    const auto entry = std::ranges::find(entries_, marker.token, &Entry::token);
    if (entry == entries_.end()) continue;
    coded += text.substr(done, marker.offset - done);
    coded += entry->code;
    done = marker.offset + marker.size;
  }
  return coded += text.substr(done);
}

void MarkupTokens::append_decoded(std::string_view coded, std::string& out) const {
  for (const char byte : coded) {
    if (const Entry* entry = find(byte)) {
      out += entry->spelling;
    } else {
      out += byte;
    }
  }
}

std::vector<std::string> ReplyPlan::reasoning_starts() const {
  return joined({format.reasoning.value().start}, format.habits.reasoning_starts);
}

std::vector<std::string> ReplyPlan::reasoning_ends() const {
  return joined({format.reasoning.value().end}, format.habits.reasoning_ends);
}

std::vector<std::string> ReplyPlan::content_starts() const {
  return joined(format.content_starts, format.habits.content_starts);
}

bool ReplyPlan::ends_thinking(const CallSpelling& spelling) const {
  return format.reasoning && format.habits.calls_end_thinking && may_call() && !spelling.untagged;
}

std::vector<std::string> ReplyPlan::openers_in_thinking() const {
  std::vector<std::string> tags;
  for (const CallSpelling& spelling : format.spellings) {
    if (!ends_thinking(spelling)) continue;
    for (CallOpener& opener : call_openers(spelling, tools)) tags.push_back(std::move(opener.text));
  }
  return tags;
}

}  // namespace lockstep::chat
