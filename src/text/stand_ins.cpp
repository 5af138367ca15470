#include "text/stand_ins.h"

#include <pcre2.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <iterator>

#include "base/error.h"
#include "text/pattern.h"
#include "text/unicode.h"

namespace lockstep::text {
namespace {

struct StandIn {
  char32_t first, last, replacement;
};

// These cover all that changed from Unicode 14 to 16, and give the categories of `tokenizers`.
constexpr StandIn kStandIns[] = {
#include "text/stand_ins.inc"
};
constexpr int kOldestListed = 14, kNewestListed = 16;

char32_t listed_stand_in(char32_t code) {
  const StandIn* row = std::ranges::lower_bound(kStandIns, code, {}, &StandIn::last);
  return row == std::end(kStandIns) || code < row->first ? code : row->replacement;
}

const AgreedRuns& agreed_runs() {
  static const AgreedRuns runs = find_agreed_runs();
  return runs;
}

}  // namespace

int pcre2_unicode_version() {
  static const int major = [] {
    std::array<char, 32> version{};  // PCRE2 needs 24 bytes.
    pcre2_config(PCRE2_CONFIG_UNICODE_VERSION, version.data());
    int number = 0;
    std::from_chars(version.data(), version.data() + version.size(), number);
    return number;
  }();
  return major;
}

std::vector<char32_t> named_characters(std::string_view pattern) {
  constexpr std::string_view kEscape = "\\x{";
  std::vector<char32_t> named;
  for (std::size_t at = 0; at < pattern.size(); at += character_at(pattern, at).length) {
    std::uint32_t code = character_at(pattern, at).code;
    if (pattern.substr(at).starts_with(kEscape)) {
      std::from_chars(pattern.data() + at + kEscape.size(), pattern.data() + pattern.size(), code,
                      16);
    }
    named.push_back(code);
  }
  std::ranges::sort(named);
  named.erase(std::unique(named.begin(), named.end()), named.end());
  return named;
}

AgreedRuns find_agreed_runs() {
  AgreedRuns agreed;
  std::string run;
  for (const auto& [first, last, category] : category_runs()) {
    std::vector<CodeRange>& ranges = agreed[category];
    if (category == Category::cs || category == Category::co) {  // These never change.
      ranges.push_back({first, last});
      continue;
    }
    run.clear();
    for (char32_t code = first; code <= last; ++code) append_character(code, run);
    const EcmaPattern members(fmt::format("\\p{{{}}}+", category_name(category)), "a category");
    for (auto found = members.search(run); found; found = members.search(run, found->end)) {
      ranges.push_back(
          {character_at(run, found->begin).code, character_before(run, found->end).code});
    }
  }
  return agreed;
}

char32_t nearest_agreed(char32_t code, const AgreedRuns& agreed, std::span<const char32_t> named) {
  const std::vector<CodeRange>& runs = agreed.at(category_of(code));
  const auto after = std::ranges::lower_bound(runs, code, {}, &CodeRange::last);
  if (after != runs.end() && after->first <= code) return code;
  const auto fits = [&](char32_t other) {
    const auto between = std::ranges::lower_bound(named, std::min(code, other));
    return (between == named.end() || *between > std::max(code, other)) &&
           to_utf8(other).size() == to_utf8(code).size();
  };
  const bool above = after != runs.end() && fits(after->first);
  if (after != runs.begin()) {
    const char32_t below = std::prev(after)->last;
    if (fits(below) && (!above || code - below <= after->first - code)) return below;
  }
  return above ? after->first : code;
}

std::optional<std::string> with_stand_ins(std::string_view text, std::span<const char32_t> named) {
  const int version = pcre2_unicode_version();
  const bool listed = version >= kOldestListed && version <= kNewestListed;
  const std::uint8_t lowest_lead = listed ? 0xE0 : 0xC0;  // The listed have three or four bytes.
  std::optional<std::string> swapped;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (static_cast<std::uint8_t>(text[at]) < lowest_lead) continue;
    const auto [code, length] = character_at(text, at);
    char32_t stand_in = listed_stand_in(code);
    if (!listed) stand_in = nearest_agreed(stand_in, agreed_runs(), named);
    if (stand_in == code) continue;
    if (!swapped) swapped.emplace(text);
    swapped->replace(at, length, to_utf8(stand_in));
  }
  return swapped;
}

}  // namespace lockstep::text
