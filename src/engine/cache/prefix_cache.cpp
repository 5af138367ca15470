#include "engine/cache/prefix_cache.h"

#include <algorithm>
#include <bit>
#include <functional>

namespace lockstep::engine {
namespace {

std::vector<int> spaced_out(const std::vector<int>& boundaries, int min_gap) {
  std::vector<int> kept;
  for (const int boundary : boundaries) {
    if (boundary - (kept.empty() ? 0 : kept.back()) >= min_gap) kept.push_back(boundary);
  }
  return kept;
}

bool any_within(const std::vector<int>& ascending, int position, int distance) {
  const auto next = std::ranges::upper_bound(ascending, position - distance);
  return next != ascending.end() && *next < position + distance;
}

/// The lengths at which a checkpoint could be taken, the most useful first.
std::vector<int> rank_checkpoints(const std::vector<int>& boundaries, int length, int resume,
                                  int common, const CheckpointOptions& options) {
  std::vector<int> ranked;
  // The last two boundaries start the reply and the last message. They serve regenerating the one
  // and editing the other.
  std::copy_n(boundaries.rbegin(), std::min<std::size_t>(boundaries.size(), 2),
              std::back_inserter(ranked));
  const int interval = options.fallback_interval;
  if (interval > 0 && !any_within(boundaries, length, options.min_gap)) {
    ranked.push_back(length - options.min_gap / 2);
  }
  const std::vector<int> spaced = spaced_out(boundaries, options.min_gap);
  ranked.push_back(spaced.empty() ? interval : spaced.front());
  // This prompt departs from an earlier one at `common`, so later prompts probably will too.
  ranked.push_back(common);
  ranked.push_back(resume);
  ranked.insert(ranked.end(), spaced.rbegin(), spaced.rend());
  for (int at = interval > 0 ? length / interval * interval : 0; at > resume; at -= interval) {
    if (!any_within(spaced, at, options.min_gap)) ranked.push_back(at);
  }
  return ranked;
}

}  // namespace

PrefixCache::PrefixCache(const CheckpointOptions& checkpoints, bool cuts_anywhere)
    : checkpoints_(checkpoints), cuts_anywhere_(cuts_anywhere) {}

std::size_t PrefixCache::measure(const StateKey& key) {
  const auto common_with = [&](const Sorted& other) {
    const int common = common_prefix(other.entry->key(), key);
    compared_tokens_ += common + 1;
    return common;
  };
  const auto comes_before = [&](const Sorted& other) {
    const Entry& entry = *other.entry;
    const int common = common_with(other);
    return StateKey{entry.salt, std::span(entry.tokens).subspan(common)} <
           StateKey{key.salt, key.tokens.subspan(common)};
  };
  const std::size_t place = std::ranges::partition_point(sorted_, comes_before) - sorted_.begin();

  // Moving away from the key's place, the common length can only shrink.
  for (std::size_t i = place; i < sorted_.size(); ++i) {
    sorted_[i].entry->common =
        i == place ? common_with(sorted_[i])
                   : std::min(sorted_[i - 1].entry->common, sorted_[i].common_with_previous);
  }
  for (std::size_t i = place; i-- > 0;) {
    sorted_[i].entry->common = i + 1 == place ? common_with(sorted_[i])
                                              : std::min(sorted_[i + 1].entry->common,
                                                         sorted_[i + 1].common_with_previous);
  }
  return place;
}

std::pair<Reuse, PrefixCache::Position> PrefixCache::best_for(const StateKey& key) {
  measure(key);
  Reuse best;
  auto found = entries_.end();
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    best.consider(entry->state, key.reusable(entry->common));
    if (best.state == &entry->state) found = entry;
  }
  return {best, found};
}

Reuse PrefixCache::find(const StateKey& key) {
  const auto [best, found] = best_for(key);
  if (found != entries_.end()) touch(found);
  return best;
}

int PrefixCache::longest_common(const StateKey& key) {
  measure(key);
  int longest = 0;
  for (const Entry& entry : entries_) longest = std::max(longest, entry.common);
  return longest;
}

std::vector<Reuse> PrefixCache::chain(const StateKey& key) {
  const Reuse best = best_for(key).first;
  if (best.state == nullptr) return {};
  std::vector<Reuse> result = {best};
  for (const Entry& entry : entries_) {
    const int length = count(entry.tokens);
    if (!cuts_anywhere_ && length < best.length && entry.common == length) {
      result.push_back({&entry.state, length});
    }
  }
  std::ranges::sort(result, std::greater(), &Reuse::length);
  return result;
}

void PrefixCache::insert(Entry entry) {
  sorted_.reserve(std::bit_ceil(sorted_.size() + 1));
  const std::size_t place = measure(entry.key());
  entry.may_spill = entry.unsaved;
  for (Entry& other : entries_) {
    other.may_spill |= entry.unsaved && other.common == count(other.tokens);
  }
  std::vector<Position> earlier;
  for (auto other = entries_.begin(); other != entries_.end(); ++other) {
    const bool is_prefix = other->common == count(other->tokens);
    if (other->common == count(entry.tokens) && (is_prefix || cuts_anywhere_)) {
      other->unsaved |= entry.unsaved;
      other->may_spill |= entry.unsaved;
      other->in_question |= entry.in_question;
      touch(other);
      return;
    }
    if (is_prefix) earlier.push_back(other);
  }
  entries_.push_front(std::move(entry));
  if (place < sorted_.size()) sorted_[place].common_with_previous = sorted_[place].entry->common;
  sorted_.insert(sorted_.begin() + static_cast<std::ptrdiff_t>(place),
                 {entries_.begin(), place > 0 ? sorted_[place - 1].entry->common : 0});
  if (cuts_anywhere_) {
    for (const Position other : earlier) erase(other);
  } else {
    limit_checkpoints(std::move(earlier));
  }
}

void PrefixCache::erase(Position entry) {
  const auto place = std::ranges::find(sorted_, entry, &Sorted::entry);
  if (const auto next = place + 1; next != sorted_.end()) {
    next->common_with_previous = std::min(next->common_with_previous, place->common_with_previous);
  }
  sorted_.erase(place);
  entries_.erase(entry);
}

void PrefixCache::clear() {
  sorted_.clear();
  entries_.clear();
}

void PrefixCache::limit_checkpoints(std::vector<Position> chain) {
  if (chain.empty()) return;
  // The shortest is the last to be dropped: it usually ends the system prompt, which other
  // conversations share.
  const auto shortest =
      std::ranges::min_element(chain, {}, [](Position entry) { return entry->tokens.size(); });
  std::rotate(chain.begin(), shortest, shortest + 1);
  // The next turn needs the most recent one, and the next question the end of the latest question.
  const auto question = std::ranges::max_element(
      chain, {}, [](Position entry) { return entry->in_question ? entry->tokens.size() : 0; });
  if (question - chain.begin() > 2) std::rotate(chain.begin() + 2, question, question + 1);

  int kept = 0;
  std::size_t bytes = 0;
  for (const Position entry : chain) {
    // Its KV pages are shared with the newer entry, so this counts only recurrent or window state.
    const std::size_t size = entry->state.exclusive_bytes() + entry->tokens.size() * sizeof(Token);
    if (bytes + size > checkpoints_.max_bytes || (kept > 0 && kept == checkpoints_.max_count)) {
      erase(entry);
    } else {
      bytes += size;
      ++kept;
    }
  }
}

bool PrefixCache::evict() {
  if (entries_.empty()) return false;
  erase(std::prev(entries_.end()));
  ++evictions_;
  return true;
}

PrefixCache::Entry* PrefixCache::newest_unsaved() {
  const auto found = std::ranges::find_if(entries_, &Entry::unsaved);
  return found != entries_.end() ? &*found : nullptr;
}

PrefixCache::Entry* PrefixCache::longest_unsaved(const StateKey& key) {
  measure(key);
  Entry* longest = nullptr;
  for (Entry& entry : entries_) {
    if (!entry.unsaved || entry.common < count(key.tokens)) continue;
    if (longest == nullptr || entry.tokens.size() > longest->tokens.size()) longest = &entry;
  }
  return longest;
}

PrefixCache::Entry* PrefixCache::next_to_spill(std::int64_t tokens, std::int64_t entries) {
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry, --entries) {
    if (tokens <= 0 && entries <= 0) break;
    if (entry->may_spill) return &*entry;
    tokens -= count(entry->tokens);
  }
  return nullptr;
}

std::size_t PrefixCache::token_bytes() const {
  std::size_t bytes = 0;
  for (const Entry& entry : entries_) bytes += entry.tokens.size() * sizeof(Token);
  return bytes;
}

std::vector<int> message_boundaries(const tokenizer::Tokenizer& tokenizer,
                                    std::span<const Token> prompt) {
  std::vector<int> boundaries;
  bool in_run = false;
  for (int i = 0; i < count(prompt); ++i) {
    const tokenizer::TokenKind kind = tokenizer.kind(prompt[i]);
    if (kind == tokenizer::TokenKind::control || kind == tokenizer::TokenKind::user_defined) {
      in_run = true;
    } else if (in_run) {
      const std::string_view piece = tokenizer.piece(prompt[i]);
      in_run = !piece.empty() && piece.find_first_not_of(" \t\r\n") == std::string_view::npos;
      if (!in_run) boundaries.push_back(i);
    }
  }
  return boundaries;
}

std::vector<int> plan_checkpoints(const tokenizer::Tokenizer& tokenizer, const StateKey& prompt,
                                  int resume, int common, const CheckpointOptions& options) {
  std::vector<int> plan;
  if (options.max_bytes == 0) return plan;
  const int length = count(prompt.tokens);
  const std::vector<int> boundaries = message_boundaries(tokenizer, prompt.tokens);
  for (int at : rank_checkpoints(boundaries, length, resume, common, options)) {
    // Nothing can go on from inside a chunk. At its end, a checkpoint also spares the encoding.
    if (const model::PlacedChunk* cut = model::chunk_at(prompt.media, at);
        cut != nullptr && cut->start < at) {
      at = cut->end() < length ? cut->end() : cut->start;
    }
    if (at <= 0 || at < resume || at >= length || std::ranges::binary_search(plan, at)) continue;
    plan.insert(std::ranges::upper_bound(plan, at), at);
    if (std::ssize(plan) == options.max_count) break;
  }
  return plan;
}

}  // namespace lockstep::engine
