#include "text/unicode.h"

#include <algorithm>
#include <optional>

#include "text/characters.h"

namespace lockstep::text {
namespace {

bool is_white_space(char32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  return in_categories(code, Category::zs, Category::zp);
}

// The canonical ordering of UAX 15.
void order_marks(std::u32string& codes) {
  const auto is_starter = [](char32_t code) { return combining_class(code) == 0; };
  const auto by_class = [](char32_t a, char32_t b) {
    return combining_class(a) < combining_class(b);
  };
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if_not(run, codes.end(), is_starter);
    const auto end = std::find_if(run, codes.end(), is_starter);
    if (!std::is_sorted(run, end, by_class)) std::stable_sort(run, end, by_class);
    run = end;
  }
}

// The canonical composition of UAX 15. The marks are in order, so only the character kept last can
// block the next one from the starter.
void compose_characters(std::u32string& codes) {
  std::optional<std::size_t> starter;
  std::size_t kept = 0;
  int last_class = 0;
  for (const char32_t code : codes) {
    const int own_class = combining_class(code);
    if (starter && (*starter + 1 == kept || last_class < own_class)) {
      if (const std::optional<char32_t> composite = composite_of(codes[*starter], code)) {
        codes[*starter] = *composite;
        continue;
      }
    }
    if (own_class == 0) starter = kept;
    last_class = own_class;
    codes[kept++] = code;
  }
  codes.resize(kept);
}

// Follows one extended grapheme cluster by the rules of UAX 29, whose numbers the comments give.
class GraphemeCluster {
 public:
  explicit GraphemeCluster(char32_t first) { add(grapheme_class(first)); }

  /// Adds the next character, unless a new cluster starts with it.
  bool take(char32_t code) {
    const GraphemeClass next = grapheme_class(code);
    if (!continues_with(next)) return false;
    add(next);
    return true;
  }

 private:
  using enum GraphemeClass;

  static bool stands_alone(GraphemeClass one) { return one == cr || one == lf || one == control; }

  bool continues_with(GraphemeClass next) const {
    if (stands_alone(last_) || stands_alone(next)) return last_ == cr && next == lf;  // 3 to 5
    if (next == extend || next == zwj || next == spacing_mark) return true;           // 9, 9a
    if (last_ == prepend) return true;                                                // 9b
    if (last_ == l) return next == l || next == v || next == lv || next == lvt;       // 6
    if (last_ == lv || last_ == v) return next == v || next == t;                     // 7
    if (last_ == lvt || last_ == t) return next == t;                                 // 8
    if (next == pictographic) return after_joined_picture_;                           // 11
    return next == regional_indicator && in_half_flag_;                               // 12, 13
  }

  void add(GraphemeClass next) {
    after_joined_picture_ = in_picture_ && next == zwj;
    in_picture_ = next == pictographic || (in_picture_ && next == extend);
    in_half_flag_ = next == regional_indicator && !in_half_flag_;
    last_ = next;
  }

  GraphemeClass last_ = other;
  bool in_picture_ = false;
  bool after_joined_picture_ = false;
  bool in_half_flag_ = false;
};

}  // namespace

void append_character(char32_t code, std::string& out) {
  const auto put = [&](char32_t byte) { out.push_back(static_cast<char>(byte)); };
  if (code < 0x80) return put(code);
  if (code > 0x10FFFF) return;
  if (code < 0x800) {
    put(0xC0 | code >> 6);
  } else {
    if (code < 0x10000) {
      put(0xE0 | code >> 12);
    } else {
      put(0xF0 | code >> 18);
      put(0x80 | (code >> 12 & 0x3F));
    }
    put(0x80 | (code >> 6 & 0x3F));
  }
  put(0x80 | (code & 0x3F));
}

std::size_t skip_white_space(std::string_view text, std::size_t offset) {
  while (offset < text.size() && is_white_space(character_at(text, offset).code)) {
    offset += character_at(text, offset).length;
  }
  return offset;
}

std::size_t skip_white_space_back(std::string_view text, std::size_t offset) {
  while (offset > 0 && is_white_space(character_before(text, offset).code)) {
    offset -= character_before(text, offset).length;
  }
  return offset;
}

bool is_word_character(char32_t code) {
  const bool joiner = code == 0x200C || code == 0x200D;
  return in_categories(code, Category::lu, Category::nl) || category_of(code) == Category::pc ||
         joiner;
}

std::size_t grapheme_length(std::string_view text) {
  const auto [first, length] = character_at(text, 0);
  std::size_t end = length;
  if (end == text.size() || (first < 0x80 && first != '\r' && (text[end] & 0x80) == 0)) return end;
  for (GraphemeCluster cluster(first); end < text.size();) {
    const Character next = character_at(text, end);
    if (!cluster.take(next.code)) break;
    end += next.length;
  }
  return end;
}

std::string to_lowercase(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  for (std::size_t at = 0; at < text.size();) {
    const auto [code, length] = character_at(text, at);
    append_character(simple_lowercase(code), out);
    if (code == U'İ') append_character(0x307, out);  // The one lower case that is two characters.
    at += length;
  }
  return out;
}

std::string to_normal_form(std::string_view text, NormalForm form) {
  const auto is_ascii = [&](std::size_t at) { return at == text.size() || (text[at] & 0x80) == 0; };
  std::string out;
  out.reserve(text.size());
  const bool compatible = form == NormalForm::nfkc || form == NormalForm::nfkd;
  const Equivalence equivalence = compatible ? Equivalence::compatible : Equivalence::canonical;
  std::u32string codes;
  for (std::size_t at = 0; at < text.size();) {
    // Nothing combines across a border that has ASCII after it.
    if (is_ascii(at) && is_ascii(at + 1)) {
      out += text[at++];
      continue;
    }
    do {
      const auto [code, length] = character_at(text, at);
      append_decomposition(code, equivalence, codes);
      at += length;
    } while (!is_ascii(at));
    order_marks(codes);
    if (form == NormalForm::nfc || form == NormalForm::nfkc) compose_characters(codes);
    for (const char32_t code : codes) append_character(code, out);
    codes.clear();
  }
  return out;
}

}  // namespace lockstep::text
