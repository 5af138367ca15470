#include "sampling/ban_queue.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "text/pattern.h"
#include "text/string_automaton.h"

namespace lockstep::sampling {

struct BanQueue::Rules {
  static constexpr std::size_t kMaxBytes = std::size_t{4} << 20;

  explicit Rules(const Params& params) {
    std::size_t count = 0;
    std::size_t bytes = 0;
    const auto note = [&](const std::string& rule) {
      count += rule.empty() ? 0 : 1;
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
    is_window = params.banbuffer_size > 0;
    capacity = is_window ? *params.banbuffer_size : usual_ban_window(params);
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

  // Where the earliest match at or after `from` could start once the text has grown.
  std::size_t earliest_undecided(std::string_view text, std::size_t from) const {
    auto state = text::StringAutomaton::kStart;
    for (const char byte : text.substr(from)) state = literals.next(state, ascii_lower(byte));
    std::size_t earliest = text.size() - literals[state].length;
    for (const text::EcmaPattern& pattern : patterns) {
      earliest = std::min(earliest, pattern.first_undecided(text, from));
    }
    return earliest;
  }

  text::StringAutomaton literals;
  std::vector<std::size_t> lengths;  // of the literals
  std::vector<text::EcmaPattern> patterns;
  bool is_window;  // Whether a token is released even if a match could still start in it.
  std::size_t capacity;
  std::size_t tokens_to_ban;
  std::size_t max_rewinds;
};

bool bans_text(const Params& params) {
  return !params.banned_strings->empty() || !params.banned_regex->empty() ||
         !params.banned_regex_case_insensitive->empty();
}

std::size_t usual_ban_window(const Params& params) {
  std::size_t longest = 0;
  for (const auto* list :
       {&params.banned_strings, &params.banned_regex, &params.banned_regex_case_insensitive}) {
    for (const std::string& rule : **list) longest = std::max(longest, rule.size());
  }
  return longest + 1;
}

BanQueue::BanQueue(const Params& params) {
  if (bans_text(params)) rules_ = std::make_shared<Rules>(params);
}

BanQueue::Verdict BanQueue::accept(const Pick& pick, std::string_view piece, Sampler& sampler) {
  if (!rules_) {
    sampler.accept(pick);
    return {.released = 1};
  }
  Held held{pick.token, text_.size(), gate_, sampler};
  sampler.accept(pick);
  held_.push_back(std::move(held));
  if (rules_->is_window) {
    text_ += piece;
  } else {
    gate_.push(piece, text_);
  }
  if (rewinds_ < rules_->max_rewinds) {
    if (const auto index = find_match()) return {.discarded = rewind_to(*index, sampler)};
  }
  if (held_.size() < rules_->capacity) return {};
  // With no rewinds left, the oldest token is released in any case, so that the output advances.
  const std::size_t count = rules_->is_window || rewinds_ == rules_->max_rewinds ? 1 : releasable();
  // Holding more tokens than ever before counts as progress too. Otherwise one long undecided match
  // would use up all the rewinds.
  if (count > 0 || held_.size() > most_held_) rewinds_ = 0;
  most_held_ = std::max(most_held_, held_.size()) - count;
  release(count);
  return {.released = count};
}

// The held token with the first byte of the character at `offset`.
std::size_t BanQueue::index_at(std::size_t offset) const {
  const auto later = std::ranges::upper_bound(held_, offset, {}, &Held::start);
  return std::max<std::size_t>(later - held_.begin(), 1) - 1;
}

// The first offset at which a match that belongs to this token can start. It skips the rest of a
// character, because a search that began inside one could not look behind it.
std::size_t BanQueue::search_start(std::size_t index) const {
  if (rules_->is_window) return held_[index].offset;
  return text::next_character(text_, held_[index].start());
}

// Whether the newest token completes a match that starts in a released token. That happens when a
// rewind has changed what follows the released one. It cannot be taken back, so the newest token is
// banned instead.
bool BanQueue::completes_released_match() const {
  if (rules_->is_window || open_from_ >= search_start(0)) return false;
  const std::size_t start = rules_->earliest_match(text_, open_from_);
  const std::string_view before = std::string_view(text_).substr(0, held_.back().offset);
  return start < search_start(0) && start < rules_->earliest_match(before, open_from_) &&
         !held_.back().before.is_banned(held_.back().token);
}

std::optional<std::size_t> BanQueue::find_match() const {
  if (completes_released_match()) return held_.size() - 1;
  for (std::size_t index = 0; index < held_.size() && search_start(index) < text_.size(); ++index) {
    const std::size_t start = rules_->earliest_match(text_, search_start(index));
    if (start == text_.size()) break;
    index = std::max(index, index_at(start));
    // A token that was picked in spite of its ban would be picked again, so its match stands.
    if (!held_[index].before.is_banned(held_[index].token)) return index;
  }
  return std::nullopt;
}

std::size_t BanQueue::rewind_to(std::size_t index, Sampler& sampler) {
  const std::size_t discarded = held_.size() - index;
  sampler = std::move(held_[index].before);
  for (std::size_t i = 0; i < std::min(discarded, rules_->tokens_to_ban); ++i) {
    sampler.ban(held_[index + i].token);
  }
  text_.resize(held_[index].offset);
  gate_ = held_[index].gate;
  while (held_.size() > index) held_.pop_back();
  ++rewinds_;
  return discarded;
}

// How many of the oldest tokens of a full queue can no longer start a match.
std::size_t BanQueue::releasable() const {
  return std::min(held_.size() + 1 - rules_->capacity,
                  index_at(rules_->earliest_undecided(text_, search_start(0))));
}

void BanQueue::release(std::size_t count) {
  for (; count > 0; --count) held_.pop_front();
  const std::size_t bytes = held_.empty() ? text_.size() : held_.front().offset;
  if (!rules_->is_window) {
    open_from_ = rules_->earliest_undecided(std::string_view(text_).substr(0, bytes), open_from_);
    return;
  }
  text_.erase(0, bytes);
  for (Held& held : held_) held.offset -= bytes;
}

}  // namespace lockstep::sampling
