#include "sampling/ban_queue.h"

#include <algorithm>

#include "base/error.h"
#include "sampling/spelling.h"
#include "text/ecma_pattern.h"
#include "text/string_automaton.h"

namespace lockstep::sampling {

struct BanQueue::Rules {
  static constexpr std::size_t kMaxBytes = std::size_t{4} << 20;

  explicit Rules(const Params& params) {
    std::size_t count = 0;
    std::size_t bytes = 0;
    std::size_t longest = 0;
    const auto note = [&](const std::string& rule) {
      count += rule.empty() ? 0 : 1;
      longest = std::max(longest, rule.size());
      if ((bytes += rule.size()) > kMaxBytes) {
        fail(ErrorKind::limit_exceeded, "the banned strings and patterns exceed {} bytes",
             kMaxBytes);
      }
      return std::string_view(rule);
    };
    std::vector<std::string> lower;
    for (const std::string& text : *params.banned_strings) {
      lower.push_back(ascii_lower(note(text)));
      lengths.push_back(text.size());
    }
    literals = text::StringAutomaton(std::vector<std::string_view>(lower.begin(), lower.end()));
    for (const std::string& source : *params.banned_regex)
      patterns.emplace_back(note(source), "banned_regex");
    for (const std::string& source : *params.banned_regex_case_insensitive) {
      patterns.emplace_back(note(source), "banned_regex_case_insensitive",
                            text::EcmaPattern::Case::insensitive);
    }
    capacity = params.banbuffer_size > 0 ? *params.banbuffer_size : longest + 1;
    tokens_to_ban = params.banned_n < 0 ? SIZE_MAX : std::max(1, *params.banned_n);
    max_rewinds = params.rewind_count_max == 0 ? SIZE_MAX : *params.rewind_count_max;
    if (params.rewind_count_max < 0) max_rewinds = std::max<std::size_t>(20, 2 * count + 1);
  }

  // Where the earliest match at or after `from` starts; text.size() if there is none.
  std::size_t earliest_match(std::string_view text, std::size_t from) const {
    std::size_t earliest = text.size();
    auto state = text::StringAutomaton::kStart;
    for (std::size_t at = from; at < text.size(); ++at) {
      state = literals.next(state, ascii_lower(text[at]));
      const std::uint32_t match = literals[state].match;
      if (match != text::StringAutomaton::kNoString)
        earliest = std::min(earliest, at + 1 - lengths[match]);
    }
    for (const text::EcmaPattern& pattern : patterns) {
      if (const auto match = pattern.search(text, from))
        earliest = std::min(earliest, match->begin);
    }
    return earliest;
  }

  text::StringAutomaton literals;
  std::vector<std::size_t> lengths;  // of the literals
  std::vector<text::EcmaPattern> patterns;
  std::size_t capacity;
  std::size_t tokens_to_ban;
  std::size_t max_rewinds;
};

bool bans_text(const Params& params) {
  return !params.banned_strings->empty() || !params.banned_regex->empty() ||
         !params.banned_regex_case_insensitive->empty();
}

BanQueue::BanQueue(const Params& params) {
  if (bans_text(params)) rules_ = std::make_shared<Rules>(params);
}

BanQueue::Verdict BanQueue::accept(const Pick& pick, std::string_view piece, Sampler& sampler) {
  if (!rules_) {
    sampler.accept(pick);
    return {.released = 1};
  }
  Held held{pick.token, piece.size(), sampler};
  sampler.accept(pick);
  held_.push_back(std::move(held));
  text_ += piece;
  if (rewinds_ < rules_->max_rewinds) {
    if (const auto place = find_match()) return {.discarded = rewind_to(*place, sampler)};
  }
  if (held_.size() < rules_->capacity) return {};
  text_.erase(0, held_.front().bytes);
  held_.pop_front();
  rewinds_ = 0;
  return {.released = 1};
}

std::optional<BanQueue::Place> BanQueue::find_match() const {
  for (Place place; place.offset < text_.size(); place.offset += held_[place.index++].bytes) {
    const std::size_t start = rules_->earliest_match(text_, place.offset);
    if (start == text_.size()) break;
    while (place.offset + held_[place.index].bytes <= start)
      place.offset += held_[place.index++].bytes;
    // A token that was picked in spite of its ban would be picked again, so its match stands.
    const Held& first = held_[place.index];
    if (!first.before.is_banned(first.token)) return place;
  }
  return std::nullopt;
}

std::size_t BanQueue::rewind_to(Place place, Sampler& sampler) {
  const std::size_t discarded = held_.size() - place.index;
  sampler = std::move(held_[place.index].before);
  for (std::size_t i = 0; i < std::min(discarded, rules_->tokens_to_ban); ++i) {
    sampler.ban(held_[place.index + i].token);
  }
  while (held_.size() > place.index) held_.pop_back();
  text_.resize(place.offset);
  ++rewinds_;
  return discarded;
}

}  // namespace lockstep::sampling
