#include "tokenizer/added_tokens.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/utf8.h"

namespace lockstep::tokenizer {
namespace {

bool is_within(std::span<const text::Range> ranges, text::Range part) {
  const auto around = std::partition_point(ranges.begin(), ranges.end(),
                                           [&](text::Range range) { return range.end < part.end; });
  return around != ranges.end() && around->begin <= part.begin;
}

bool touches_word(std::string_view text, text::Range range) {
  return (range.begin > 0 &&
          text::is_word_character(text::character_before(text, range.begin).code)) ||
         (range.end < text.size() &&
          text::is_word_character(text::character_at(text, range.end).code));
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(const Definition& definition, bool normalized) {
  std::vector<std::string> texts;
  for (const AddedToken& token : definition.added) {
    const std::string_view spelling = definition.vocabulary.spelling(token.id);
    // Part of a character would cut one in two.
    if (token.normalized != normalized || valid_utf8_length(spelling) < spelling.size()) continue;
    texts.push_back(normalized ? normalize(definition.normalizers, spelling)
                               : std::string(spelling));
    if (texts.back().size() > kMaxAddedTokenBytes) {
      fail(ErrorKind::limit_exceeded, "added token {} has {} bytes; the limit is {}", token.id,
           texts.back().size(), kMaxAddedTokenBytes);
    }
    entries_.push_back(
        {token, texts.back().size(), is_control(definition.vocabulary.kind(token.id))});
  }
  automaton_ = text::StringAutomaton(std::vector<std::string_view>(texts.begin(), texts.end()));
}

bool AddedTokenFinder::has_control() const {
  return std::any_of(entries_.begin(), entries_.end(),
                     [](const Entry& entry) { return entry.control; });
}

const AddedTokenFinder::Entry* AddedTokenFinder::longest_at(
    std::string_view text, std::size_t begin, std::span<const text::Range> trusted) const {
  const Entry* longest = nullptr;
  text::StringAutomaton::State state = text::StringAutomaton::kStart;
  for (std::size_t end = begin + 1; end <= text.size(); ++end) {
    state = automaton_.next(state, text[end - 1]);
    const text::StringAutomaton::Node& node = automaton_[state];
    if (node.length != end - begin) break;
    if (node.match == text::StringAutomaton::kNoString) continue;
    const Entry& entry = entries_[node.match];
    if (entry.length == node.length && (!entry.control || is_within(trusted, {begin, end}))) {
      longest = &entry;
    }
  }
  return longest;
}

std::optional<AddedTokenFinder::Found> AddedTokenFinder::find(
    std::string_view text, std::size_t offset, std::span<const text::Range> trusted) const {
  if (entries_.empty()) return std::nullopt;
  for (std::size_t at = offset; at < text.size();) {
    const Entry* entry = longest_at(text, at, trusted);
    if (entry == nullptr) {
      ++at;
      continue;
    }
    text::Range range{at, at + entry->length};
    at = range.end;
    if (entry->token.single_word && touches_word(text, range)) continue;
    if (entry->token.lstrip) {
      range.begin = offset + text::skip_white_space_back(text.substr(offset), range.begin - offset);
    }
    if (entry->token.rstrip) range.end = text::skip_white_space(text, range.end);
    return Found{range, entry->token.id};
  }
  return std::nullopt;
}

}  // namespace lockstep::tokenizer
