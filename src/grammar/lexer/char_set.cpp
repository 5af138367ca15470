#include "grammar/lexer/char_set.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "base/error.h"
#include "base/utf8.h"
#include "text/characters.h"

namespace lockstep::grammar {
namespace {

constexpr char32_t kFirstSurrogate = 0xd800;
constexpr char32_t kLastSurrogate = 0xdfff;

std::map<std::string, CharSet, std::less<>> read_categories() {
  std::map<std::string, std::vector<CharRange>> ranges;
  for (const auto& [first, last, category] : text::category_runs()) {
    const std::string name(text::category_name(category));
    ranges[name].push_back({first, last});
    ranges[name.substr(0, 1)].push_back({first, last});
  }
  std::map<std::string, CharSet, std::less<>> categories;
  for (auto& [name, members] : ranges) categories.emplace(name, CharSet(std::move(members)));
  return categories;
}

constexpr char32_t kPastCasedPlanes = 0x20000;

using CasePair = std::pair<char32_t, char32_t>;

/// Ascending, and each pair is there both ways round.
std::vector<CasePair> read_case_pairs() {
  std::vector<CasePair> pairs;
  for (char32_t code = 0; code < kPastCasedPlanes; ++code) {
    const char32_t upper = text::simple_uppercase(code);
    if (upper == code || text::simple_lowercase(upper) != code) continue;
    pairs.emplace_back(code, upper);
    pairs.emplace_back(upper, code);
  }
  std::ranges::sort(pairs);
  return pairs;
}

/// Ascending. It has every two characters that fold to the same one.
std::vector<CasePair> read_folding_pairs() {
  constexpr char32_t kDottedCapitalI = 0x130, kDotlessI = 0x131;  // They fold to no other.
  std::map<char32_t, std::vector<char32_t>> by_folded;
  for (char32_t code = 0; code < kPastCasedPlanes; ++code) {
    const char32_t folded = text::simple_lowercase(text::simple_uppercase(code));
    if (folded == code || code == kDottedCapitalI || code == kDotlessI) continue;
    by_folded[folded].push_back(code);
  }
  std::vector<CasePair> pairs;
  for (auto& [folded, codes] : by_folded) {
    codes.push_back(folded);
    for (const char32_t one : codes) {
      for (const char32_t other : codes) pairs.emplace_back(one, other);
    }
  }
  std::ranges::sort(pairs);
  return pairs;
}

CharSet with_partners(const CharSet& set, const std::vector<CasePair>& pairs) {
  std::vector<CharRange> ranges = set.ranges();
  for (const auto& [first, last] : set.ranges()) {
    for (auto pair = std::ranges::lower_bound(pairs, first, {}, &CasePair::first);
         pair != pairs.end() && pair->first <= last; ++pair) {
      const char32_t other = pair->second;
      if (other < first || other > last) ranges.push_back({other, other});
    }
  }
  return CharSet(std::move(ranges));
}

}  // namespace

CharSet::CharSet(std::vector<CharRange> ranges) {
  std::sort(ranges.begin(), ranges.end());
  const auto append = [&](char32_t first, char32_t last) {
    if (first > last) return;
    if (!ranges_.empty() && first <= ranges_.back().last + 1) {
      ranges_.back().last = std::max(ranges_.back().last, last);
    } else {
      ranges_.push_back({first, last});
    }
  };
  for (const auto& [first, last] : ranges)
    append(first, std::min<char32_t>(last, kFirstSurrogate - 1));
  for (const auto& [first, last] : ranges) {
    append(std::max<char32_t>(first, kLastSurrogate + 1), std::min(last, kMaxCodePoint));
  }
}

std::optional<CharSet> CharSet::category(std::string_view name) {
  static const auto categories = read_categories();
  const auto found = categories.find(name);
  return found == categories.end() ? std::nullopt : std::optional(found->second);
}

bool CharSet::has(char32_t code) const {
  const auto range = std::partition_point(ranges_.begin(), ranges_.end(),
                                          [&](const CharRange& r) { return r.last < code; });
  return range != ranges_.end() && range->first <= code;
}

CharSet CharSet::in_either_case() const {
  static const std::vector<CasePair> pairs = read_case_pairs();
  return with_partners(*this, pairs);
}

CharSet CharSet::case_folded() const {
  static const std::vector<CasePair> pairs = read_folding_pairs();
  return with_partners(*this, pairs);
}

CharSet CharSet::operator|(const CharSet& other) const {
  std::vector<CharRange> ranges = ranges_;
  ranges.insert(ranges.end(), other.ranges_.begin(), other.ranges_.end());
  return CharSet(std::move(ranges));
}

CharSet CharSet::operator~() const {
  std::vector<CharRange> gaps;
  char32_t next = 0;
  for (const auto& [first, last] : ranges_) {
    if (first > next) gaps.push_back({next, first - 1});
    next = last + 1;
  }
  gaps.push_back({next, kMaxCodePoint});
  return CharSet(std::move(gaps));
}

char32_t take_code_point(std::string_view& text) {
  if (valid_utf8_length(text.substr(0, 4)) == 0) {
    fail(ErrorKind::invalid_argument, "the grammar is not UTF-8 at a byte 0x{:02x}",
         static_cast<std::uint8_t>(text.front()));
  }
  const auto [code, length] = text::character_at(text, 0);
  text.remove_prefix(length);
  return code;
}

std::optional<char32_t> take_hex(std::string_view& text, std::size_t count) {
  if (count > text.size()) return std::nullopt;
  std::uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + count, value, 16);
  if (error != std::errc{} || end != text.data() + count) return std::nullopt;
  text.remove_prefix(count);
  return value;
}

}  // namespace lockstep::grammar
