#include "grammar/lexer/speller.h"

#include <algorithm>
#include <vector>

namespace lockstep::grammar {
namespace {

constexpr std::string_view kEscapedControls = "\b\f\n\r\t";
constexpr std::string_view kEscapeLetters = "bfnrt";

/// Numbers from `first` to `last`, written as digits of `bits` bits. `digit(place, low, high)`
/// gives the expression for a run of digit values at a place, where place 0 is written last.
template <class Digit>
Expr positional(Expressions& pool, char32_t first, char32_t last, int place, int bits,
                const Digit& digit) {
  if (place < 0) return kEmpty;
  const int shift = place * bits;
  const char32_t rest = (char32_t{1} << shift) - 1;
  const auto part = [&](char32_t low, char32_t high, char32_t from, char32_t to) {
    return pool.concat(digit(place, low, high), positional(pool, from, to, place - 1, bits, digit));
  };
  char32_t low = first >> shift;
  char32_t high = last >> shift;
  if (low == high) return part(low, low, first & rest, last & rest);
  Expr before = kNothing;
  Expr after = kNothing;
  if ((first & rest) != 0) before = part(low, low, first & rest, rest), ++low;
  if ((last & rest) != rest) after = part(high, high, 0, last & rest), --high;
  return pool.either({before, low <= high ? part(low, high, 0, rest) : kNothing, after});
}

Expr hex_range(Expressions& pool, char32_t first, char32_t last) {
  return positional(pool, first, last, 3, 4, [&](int, char32_t low, char32_t high) {
    ByteSet digits;
    for (; low <= high; ++low) {
      digits.add("0123456789abcdef"[low]);
      digits.add("0123456789ABCDEF"[low]);
    }
    return pool.bytes(digits);
  });
}

/// What follows the first "\u" in the surrogate pairs for these offsets from U+10000.
Expr surrogate_range(Expressions& pool, char32_t first, char32_t last) {
  return positional(pool, first, last, 1, 10, [&](int place, char32_t low, char32_t high) {
    if (place == 1) return hex_range(pool, 0xd800 + low, 0xd800 + high);
    return pool.literal("\\u", hex_range(pool, 0xdc00 + low, 0xdc00 + high));
  });
}

}  // namespace

Expr Speller::utf8(const CharSet& set) {
  struct Form {
    char32_t first, last;
    unsigned lead;
  };
  static constexpr Form kForms[] = {
      {0, 0x7f, 0}, {0x80, 0x7ff, 0xc0}, {0x800, 0xffff, 0xe0}, {0x10000, kMaxCodePoint, 0xf0}};
  std::vector<Expr> parts;
  for (const CharRange& range : set.ranges()) {
    for (int top = 0; top < 4; ++top) {
      const char32_t first = std::max(range.first, kForms[top].first);
      const char32_t last = std::min(range.last, kForms[top].last);
      const auto digit = [&](int place, char32_t low, char32_t high) {
        const unsigned marker = place == top ? kForms[top].lead : 0x80;
        return expressions_.bytes(ByteSet::range(marker + low, marker + high));
      };
      if (first <= last) parts.push_back(positional(expressions_, first, last, top, 6, digit));
    }
  }
  return expressions_.either(parts);
}

Expr Speller::unescaped(const CharSet& set) {
  const char32_t mark = quote();
  // The templates that write Python's strings leave tabs and newlines as they are.
  const CharSet controls =
      quoting_ == Quoting::double_quotes ? CharSet{{0, 0x1f}} : CharSet{{0, 8}, {0xb, 0x1f}};
  return utf8(set & ~(controls | CharSet{{'\\', '\\'}, {mark, mark}}));
}

Expr Speller::escapes(const CharSet& set, const CharSet& by_number) {
  ByteSet letters;
  for (std::size_t i = 0; i < kEscapedControls.size(); ++i) {
    if (set.has(kEscapedControls[i])) letters.add(kEscapeLetters[i]);
  }
  for (const char itself : {quote(), '\\', '/'}) {
    if (set.has(itself)) letters.add(itself);
  }
  std::vector<Expr> numbers;
  for (const auto& [first, last] : by_number.ranges()) {
    if (first <= 0xffff) {
      numbers.push_back(hex_range(expressions_, first, std::min<char32_t>(last, 0xffff)));
    }
    if (last > 0xffff) {
      const char32_t from = std::max<char32_t>(first, 0x10000);
      numbers.push_back(surrogate_range(expressions_, from - 0x10000, last - 0x10000));
    }
  }
  const Expr numbered = expressions_.literal("u", expressions_.either(numbers));
  return expressions_.literal("\\", expressions_.either({expressions_.bytes(letters), numbered}));
}

Expr Speller::chars(const CharSet& set) {
  expressions_.budget().spend(set.ranges().size());
  if (const auto found = known_.find(set); found != known_.end()) return found->second;
  expressions_.budget().charge(set.ranges().size() * sizeof(CharRange));
  if (quoting_ == Quoting::raw) return known_[set] = utf8(set);
  const Expr escaped = escapes(set, set & ~CharSet{{0x20, 0x7e}});
  return known_[set] = expressions_.either({unescaped(set), escaped});
}

Expr Speller::any_char() {
  if (any_char_ == kNothing) any_char_ = chars(CharSet::all());
  return any_char_;
}

Expr Speller::free_char() {
  if (quoting_ == Quoting::raw) return any_char();
  if (free_char_ == kNothing) {
    const CharSet all = CharSet::all();
    free_char_ = expressions_.either({unescaped(all), escapes(all, all)});
  }
  return free_char_;
}

Expr Speller::spellings(std::string_view text) {
  if (quoting_ == Quoting::raw) return expressions_.literal(text);
  std::vector<Expr> parts;
  while (!text.empty()) {
    const char32_t code = take_code_point(text);
    if (code >= ascii_.size()) {
      parts.push_back(chars(CharSet::single(code)));
      continue;
    }
    if (ascii_[code] == kNothing) {
      const bool one_way = code >= '0' && code <= 'z' && code != '\\';
      ascii_[code] = one_way ? expressions_.byte(code) : chars(CharSet::single(code));
    }
    parts.push_back(ascii_[code]);
  }
  Expr result = kEmpty;
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    result = expressions_.concat(*part, result);
  }
  return result;
}

std::string Speller::usual(std::string_view text) const {
  if (quoting_ == Quoting::raw) return std::string(text);
  std::string spelled;
  for (const char byte : text) {
    if (byte == quote() || byte == '\\') {
      spelled += {'\\', byte};
    } else if (static_cast<std::uint8_t>(byte) >= 0x20) {
      spelled += byte;
    } else if (const auto known = kEscapedControls.find(byte); known != std::string_view::npos) {
      spelled += {'\\', kEscapeLetters[known]};
    } else {
      spelled += fmt::format("\\u{:04x}", static_cast<int>(byte));
    }
  }
  return spelled;
}

Expr Speller::text_without(std::span<const std::string> excludes) {
  std::vector<Expr> markers;
  for (const std::string& text : excludes) {
    if (!text.empty()) markers.push_back(expressions_.literal(text, kAnything));
  }
  const Expr any_bytes = expressions_.star(expressions_.bytes(~ByteSet{}));
  const Expr marked = expressions_.concat(any_bytes, expressions_.either(markers));
  return expressions_.both({any_text(), expressions_.complement(marked)});
}

}  // namespace lockstep::grammar
