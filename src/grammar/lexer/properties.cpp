#include "grammar/lexer/properties.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/strings.h"
#include "text/pattern.h"

namespace lockstep::grammar {
namespace {

/// Unicode compares names without case, spaces, hyphens and underscores.
std::string loose_name(std::string_view name) {
  std::string loose = ascii_lower(name);
  std::erase_if(loose, [](char byte) { return byte == ' ' || byte == '-' || byte == '_'; });
  return loose;
}

std::optional<CharSet> general_category(std::string_view loose) {
  // Each long name is followed by the short one.
  static const std::vector<std::string_view> names = words(
      "letter L uppercaseletter Lu lowercaseletter Ll titlecaseletter Lt modifierletter Lm "
      "otherletter Lo mark M combiningmark M nonspacingmark Mn spacingmark Mc enclosingmark Me "
      "number N decimalnumber Nd digit Nd letternumber Nl othernumber No punctuation P punct P "
      "connectorpunctuation Pc dashpunctuation Pd openpunctuation Ps closepunctuation Pe "
      "initialpunctuation Pi finalpunctuation Pf otherpunctuation Po symbol S mathsymbol Sm "
      "currencysymbol Sc modifiersymbol Sk othersymbol So separator Z spaceseparator Zs "
      "lineseparator Zl paragraphseparator Zp other C control Cc cntrl Cc format Cf surrogate Cs "
      "privateuse Co unassigned Cn");
  for (std::size_t at = 0; at < names.size(); at += 2) {
    if (loose == names[at] || equal_ignoring_case(loose, names[at + 1])) {
      return CharSet::category(names[at + 1]);
    }
  }
  return std::nullopt;
}

/// PCRE2 does not list the members of a property, so it is shown every character.
std::optional<CharSet> ask_pcre2(std::string_view loose) {
  std::optional<text::EcmaPattern> runs;
  try {
    runs.emplace(fmt::format("\\p{{{}}}+", loose), "a property");
  } catch (const Error&) {
    return std::nullopt;
  }
  // The characters of one block all have the same length in UTF-8.
  constexpr char32_t kBlock = 128;
  std::vector<CharRange> ranges;
  const CharSet all = CharSet::all();
  for (char32_t first = 0; first < kMaxCodePoint; first += kBlock) {
    if (!all.has(first)) continue;
    std::string block;
    for (char32_t code = first; code < first + kBlock; ++code) block += to_utf8(code);
    const auto code_at = [&](std::size_t offset) {
      return static_cast<char32_t>(first + offset * kBlock / block.size());
    };
    for (auto run = runs->search(block); run; run = runs->search(block, run->end)) {
      ranges.push_back({code_at(run->begin), code_at(run->end) - 1});
    }
  }
  return CharSet(std::move(ranges));
}

/// Only names that exist are kept, so the table stays small.
std::optional<CharSet> script_or_binary_property(const std::string& loose) {
  static std::mutex mutex;
  static std::map<std::string, CharSet> known;
  const std::scoped_lock lock(mutex);
  if (const auto found = known.find(loose); found != known.end()) return found->second;
  // PCRE2 would take a bare script for its extensions, unlike the dialects that have such names.
  std::optional<CharSet> chars = ask_pcre2("sc=" + loose);
  if (!chars) chars = ask_pcre2(loose);
  if (chars) known.emplace(loose, *chars);
  return chars;
}

}  // namespace

std::optional<CharSet> posix_class(std::string_view name) {
  static const std::map<std::string_view, CharSet> classes{
      {"alnum", CharSet{{'0', '9'}, {'A', 'Z'}, {'a', 'z'}}},
      {"alpha", CharSet{{'A', 'Z'}, {'a', 'z'}}},
      {"ascii", CharSet{{0, 0x7f}}},
      {"blank", CharSet{{'\t', '\t'}, {' ', ' '}}},
      {"cntrl", CharSet{{0, 0x1f}, {0x7f, 0x7f}}},
      {"digit", CharSet{{'0', '9'}}},
      {"graph", CharSet{{'!', '~'}}},
      {"lower", CharSet{{'a', 'z'}}},
      {"print", CharSet{{' ', '~'}}},
      {"punct", CharSet{{'!', '/'}, {':', '@'}, {'[', '`'}, {'{', '~'}}},
      {"space", CharSet{{'\t', '\r'}, {' ', ' '}}},
      {"upper", CharSet{{'A', 'Z'}}},
      {"word", CharSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}},
      {"xdigit", CharSet{{'0', '9'}, {'A', 'F'}, {'a', 'f'}}}};
  const auto found = classes.find(name);
  return found == classes.end() ? std::nullopt : std::optional(found->second);
}

std::optional<CharSet> unicode_property(std::string_view name) {
  std::string loose = loose_name(name);
  for (const std::string_view prefix : {"gc=", "generalcategory="}) {
    if (loose.starts_with(prefix)) loose.erase(0, prefix.size());
  }
  if (std::optional<CharSet> category = general_category(loose)) return category;
  if (loose == "assigned") return ~CharSet::category("Cn").value_or(CharSet());
  const auto is_name_byte = [](char byte) { return byte == '=' || (byte >= 'a' && byte <= 'z'); };
  if (!std::ranges::all_of(loose, is_name_byte)) return std::nullopt;
  return script_or_binary_property(loose == "casedletter" ? "lc" : loose);
}

}  // namespace lockstep::grammar
