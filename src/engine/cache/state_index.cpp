#include "engine/cache/state_index.h"

#include <iterator>
#include <tuple>

namespace lockstep::engine {
namespace {

/// On each side of a key. The nearest has the most in common with it, but a farther one may have
/// nearly as much in a file that is quicker to read.
constexpr int kIndexNeighbours = 8;
/// Bounds the search for whole prefixes.
constexpr int kMaxIndexSearches = 32;

}  // namespace

bool StateIndex::Entry::operator<(const Entry& other) const {
  if (const std::strong_ordering order = key <=> other.key; std::is_neq(order)) {
    return std::is_lt(order);
  }
  return std::tie(other.file_length, name) < std::tie(file_length, other.name);
}

StateIndex::Entry StateIndex::make_entry(std::string_view name, const StateHeader& header,
                                         int length) {
  return {StateKey{header.identity, header.tokens}.first(length), count(header.tokens), name};
}

void StateIndex::add(std::string_view name, const StateHeader& header) {
  for (const int length : header.lengths) entries_.insert(make_entry(name, header, length));
}

void StateIndex::remove(std::string_view name, const StateHeader& header) {
  for (const int length : header.lengths) entries_.erase(make_entry(name, header, length));
}

std::vector<StateIndex::Match> StateIndex::best_matches(const StateKey& key) const {
  if (!cuts_anywhere_) return whole_prefixes(key);
  auto first = entries_.lower_bound({key});
  auto last = first;
  std::ranges::advance(first, -kIndexNeighbours, entries_.begin());
  std::ranges::advance(last, kIndexNeighbours, entries_.end());
  std::vector<Match> matches;
  for (; first != last; ++first) {
    const int common = common_prefix(first->key, key);
    if (common > 0) matches.push_back({first->name, common, first->file_length});
  }
  return matches;
}

/// The entry just before a key is its longest prefix, unless it parts from the key somewhere. Then
/// no prefix reaches past that place, and the search goes on with the tokens before it.
std::vector<StateIndex::Match> StateIndex::whole_prefixes(StateKey key) const {
  std::vector<Match> matches;
  for (int search = 0; search < kMaxIndexSearches; ++search) {
    const auto next = entries_.lower_bound({key});
    if (next == entries_.begin()) break;
    const Entry& entry = *std::prev(next);
    const int common = common_prefix(entry.key, key);
    if (common == 0) break;
    const bool is_prefix = common == count(entry.key.tokens);
    if (is_prefix) matches.push_back({entry.name, common, entry.file_length});
    key = key.first(is_prefix ? common - 1 : common);
  }
  return matches;
}

}  // namespace lockstep::engine
