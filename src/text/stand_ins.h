// PCRE2 takes general categories from its own version of Unicode. To give the same tokens with any
// version, a tokenizer's pattern sees a stand-in for each character that PCRE2 may class wrongly:
// one of the right category and the same length in UTF-8, so that offsets carry over.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/characters.h"
#include "text/properties.h"

namespace lockstep::text {

/// The major version of Unicode that the PCRE2 in use knows.
int pcre2_unicode_version();

/// The characters that a pattern in PCRE2's syntax spells out, in ascending order.
std::vector<char32_t> named_characters(std::string_view pattern);

/// For each category, the ascending runs of its characters that PCRE2 puts in it too.
using AgreedRuns = std::map<Category, std::vector<CodeRange>>;

AgreedRuns find_agreed_runs();

/// The nearest agreed character of the same category and length that has none of `named` between
/// itself and `code`, so that it is in the same ranges of the pattern. If there is none, `code`.
char32_t nearest_agreed(char32_t code, const AgreedRuns& agreed, std::span<const char32_t> named);

/// `text` with its stand-ins, for a pattern that has `named`. Nothing if it needs none.
std::optional<std::string> with_stand_ins(std::string_view text, std::span<const char32_t> named);

}  // namespace lockstep::text
