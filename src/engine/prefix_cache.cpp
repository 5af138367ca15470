#include "engine/prefix_cache.h"

#include <algorithm>
#include <functional>

namespace lockstep::engine {

Reuse PrefixCache::find(const StateKey& key) {
  Reuse best;
  auto found = entries_.end();
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    best.consider(entry->state, common_prefix(entry->key(), key));
    if (best.state == &entry->state) found = entry;
  }
  if (found != entries_.end()) touch(found);
  return best;
}

int PrefixCache::longest_common(const StateKey& key) const {
  int longest = 0;
  for (const Entry& entry : entries_) {
    longest = std::max(longest, common_prefix(entry.key(), key));
  }
  return longest;
}

std::vector<Reuse> PrefixCache::chain(const StateKey& key) {
  const Reuse best = find(key);
  if (best.state == nullptr) return {};
  std::vector<Reuse> result = {best};
  for (const Entry& entry : entries_) {
    if (!cuts_anywhere_ && count(entry.tokens) < best.length &&
        common_prefix(entry.key(), key) == count(entry.tokens)) {
      result.push_back({&entry.state, count(entry.tokens)});
    }
  }
  std::ranges::sort(result, std::greater(), &Reuse::length);
  return result;
}

void PrefixCache::insert(Entry entry) {
  std::vector<Position> earlier;
  for (auto other = entries_.begin(); other != entries_.end(); ++other) {
    const int common = common_prefix(other->key(), entry.key());
    const bool is_prefix = common == count(other->tokens);
    if (common == count(entry.tokens) && (is_prefix || cuts_anywhere_)) {
      other->unsaved |= entry.unsaved;
      touch(other);
      return;
    }
    if (is_prefix) earlier.push_back(other);
  }
  entries_.push_front(std::move(entry));
  if (cuts_anywhere_) {
    for (const Position other : earlier) entries_.erase(other);
  } else {
    limit_checkpoints(std::move(earlier));
  }
  if (entries_.size() > kMaxEntries) evict();
}

void PrefixCache::limit_checkpoints(std::vector<Position> chain) {
  if (chain.empty()) return;
  // The shortest goes last: it usually ends the system prompt, which other conversations share.
  const auto shortest =
      std::ranges::min_element(chain, {}, [](Position entry) { return entry->tokens.size(); });
  std::rotate(chain.begin(), shortest, shortest + 1);

  int kept = 0;
  std::size_t bytes = 0;
  for (const Position entry : chain) {
    // Its attention pages are the newer entry's too, which leaves the recurrent or window state.
    const std::size_t size = entry->state.exclusive_bytes() + entry->tokens.size() * sizeof(Token);
    if (bytes + size > checkpoints_.max_bytes || (kept > 0 && kept == checkpoints_.max_count)) {
      entries_.erase(entry);
    } else {
      bytes += size;
      ++kept;
    }
  }
}

bool PrefixCache::evict() {
  if (entries_.empty()) return false;
  entries_.pop_back();
  ++evictions_;
  return true;
}

PrefixCache::Entry* PrefixCache::newest_unsaved() {
  const auto found = std::ranges::find_if(entries_, &Entry::unsaved);
  return found != entries_.end() ? &*found : nullptr;
}

std::size_t PrefixCache::token_bytes() const {
  std::size_t bytes = 0;
  for (const Entry& entry : entries_) bytes += entry.tokens.size() * sizeof(Token);
  return bytes;
}

}  // namespace lockstep::engine
