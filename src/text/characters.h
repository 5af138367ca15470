// The properties of single characters, fixed at Unicode 15.0 so that tokens are the same on every
// system. A number past U+10FFFF counts as unassigned.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::text {

// clang-format off
/// General categories. Callers rely on their order.
enum class Category : std::uint8_t {
  cn, lu, ll, lt, lm, lo, mn, mc, me, nd, nl, no, pc, pd, ps, pe, pi, pf, po, sm, sc, sk, so,
  zs, zl, zp, cc, cf, cs, co
};

/// Grapheme_Cluster_Break, with Extended_Pictographic as one more value. Every unassigned code
/// point is `other`.
enum class GraphemeClass : std::uint8_t {
  other, cr, lf, control, extend, zwj, regional_indicator, prepend, spacing_mark, l, v, t, lv, lvt,
  pictographic
};
// clang-format on

Category category_of(char32_t code);

inline bool in_categories(char32_t code, Category first, Category last) {
  const Category category = category_of(code);
  return category >= first && category <= last;
}

/// Such as "Lu".
std::string_view category_name(Category category);

struct CategoryRun {
  char32_t first, last;
  Category category;
};

/// All code points, in ascending runs.
std::vector<CategoryRun> category_runs();

GraphemeClass grapheme_class(char32_t code);
int combining_class(char32_t code);
bool is_superscript_or_subscript(char32_t code);

/// Unicode's mappings of one character to one. In addition, U+1E9E is the capital of U+00DF.
char32_t simple_lowercase(char32_t code);
char32_t simple_uppercase(char32_t code);
char32_t simple_titlecase(char32_t code);

/// Full case folding, which gives one to three characters.
std::u32string fold_case(char32_t code);

enum class Equivalence { canonical, compatible };

/// Appends the full decomposition of a character, which may be the character itself.
void append_decomposition(char32_t code, Equivalence equivalence, std::u32string& out);

/// The primary composite of two characters, if they have one.
std::optional<char32_t> composite_of(char32_t first, char32_t second);

}  // namespace lockstep::text
