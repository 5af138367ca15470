#include "grammar/lexer/properties.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "text/properties.h"

namespace lockstep::grammar {
namespace {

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

std::optional<CharSet> script_or_binary_property(std::string_view loose) {
  const auto members = text::property_members(loose, text::BareScript::own_characters);
  if (!members) return std::nullopt;
  std::vector<CharRange> ranges;
  for (const auto& [first, last] : *members) ranges.push_back({first, last});
  return CharSet(std::move(ranges));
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
  std::string loose = text::loose_name(name);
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
