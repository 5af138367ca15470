#include "grammar/lark/regex.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/strings.h"
#include "grammar/lexer/properties.h"

namespace lockstep::grammar {
namespace {

class RustRegexReader {
 public:
  RustRegexReader(Cursor pattern, Speller& speller)
      : in_(pattern), speller_(speller), pool_(speller.expressions()) {}

  Expr read(std::string_view flags) {
    for (const char flag : flags) set_flag(flag, true);
    const Piece whole = choice(0);
    if (!in_.at_end()) in_.expected("the end of the regex");
    return whole.expr;
  }

 private:
  struct Flags {
    bool ignore_case = false;
    bool dot_all = false;
    bool crlf = false;
    bool unicode = true;
    bool verbose = false;
  };

  /// The match is always whole, so an anchor at either end of the pattern says nothing. A piece
  /// remembers where it has one, for the error if it turns out not to be at that end.
  struct Piece {
    Expr expr = kEmpty;
    std::optional<Cursor> start_anchor, end_anchor;
  };

  /// A class, or else the one character `code`.
  struct Chars {
    std::optional<CharSet> set;
    char32_t code = 0;
  };

  static void forbid(const std::optional<Cursor>& anchor) {
    if (anchor) anchor->refuse("an anchor in the middle of a regex");
  }

  bool set_flag(char flag, bool on) {
    if (flag == 'i') flags_.ignore_case = on;
    if (flag == 's') flags_.dot_all = on;
    if (flag == 'R') flags_.crlf = on;
    if (flag == 'u') flags_.unicode = on;
    if (flag == 'x') flags_.verbose = on;
    return contains("isRuxmU", {&flag, 1});  // m and U do not change which whole texts match.
  }

  /// Passes over the spaces and comments that the flag x allows.
  void skip() {
    while (flags_.verbose && !in_.at_end()) {
      Cursor ahead = in_;
      if (in_.peek() == '#') {
        in_.skip_line();
      } else if (unicode_spaces().has(ahead.take_char())) {
        in_ = ahead;
      } else {
        return;
      }
    }
  }

  bool take(std::string_view text) {
    skip();
    return in_.take(text);
  }

  Piece choice(int depth) {
    in_.check_nesting(depth);
    Piece all;
    std::vector<Expr> options;
    do {
      const Piece option = sequence(depth);
      options.push_back(option.expr);
      if (option.start_anchor) all.start_anchor = option.start_anchor;
      if (option.end_anchor) all.end_anchor = option.end_anchor;
    } while (take("|"));
    all.expr = pool_.either(options);
    return all;
  }

  Piece sequence(int depth) {
    Piece all;
    std::vector<Expr> parts;
    for (skip(); !in_.at_end() && in_.peek() != '|' && in_.peek() != ')'; skip()) {
      pool_.budget().spend(1);
      const Piece part = repeated(atom(depth));
      if (!parts.empty()) forbid(part.start_anchor);
      if (part.expr != kEmpty) {
        forbid(all.end_anchor);
        parts.push_back(part.expr);
      }
      if (part.start_anchor) all.start_anchor = part.start_anchor;
      if (part.end_anchor) all.end_anchor = part.end_anchor;
    }
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      all.expr = pool_.concat(*part, all.expr);
    }
    return all;
  }

  std::optional<std::pair<std::uint32_t, std::uint32_t>> counts() {
    if (take("*")) return std::pair{0U, kUnbounded};
    if (take("+")) return std::pair{1U, kUnbounded};
    if (take("?")) return std::pair{0U, 1U};
    const Cursor start = in_;
    if (!take("{")) return std::nullopt;
    const auto count = [&] {
      while (in_.take(" ")) {
      }
      const std::optional<std::uint32_t> found = in_.take_count();
      while (in_.take(" ")) {
      }
      return found;
    };
    const std::optional<std::uint32_t> min = count();
    const std::optional<std::uint32_t> max = take(",") ? count() : min;
    if ((!min && !max) || min.value_or(0) > max.value_or(kUnbounded) || !take("}")) {
      start.expected(R"(counts in order, such as {2,5}, or \{)");
    }
    return std::pair{min.value_or(0), max.value_or(kUnbounded)};
  }

  Piece repeated(Piece piece) {
    while (const auto bounds = counts()) {
      take("?");  // Laziness does not change which whole texts match.
      if (bounds->second > 1) forbid(piece.start_anchor ? piece.start_anchor : piece.end_anchor);
      piece.expr = pool_.repeat(piece.expr, bounds->first, bounds->second);
    }
    return piece;
  }

  Piece atom(int depth) {
    const Cursor start = in_;
    if (contains("*+?{", in_.rest().substr(0, 1))) in_.expected("something to repeat");
    if (in_.take("^") || in_.take("\\A")) return {.start_anchor = start};
    if (in_.take("$") || in_.take("\\z")) return {.end_anchor = start};
    if (in_.take("(")) return group(start, depth);
    CharSet set;
    if (in_.take(".")) {
      const CharSet line_ends = CharSet::single('\n') | CharSet::single(flags_.crlf ? '\r' : '\n');
      set = flags_.dot_all ? CharSet::all() : ~line_ends;
    } else if (in_.take("[")) {
      set = bracketed(depth + 1);
    } else if (Chars item = chars(); item.set) {
      set = std::move(*item.set);
    } else {
      return {speller_.chars(cased(CharSet::single(item.code)))};
    }
    if (!flags_.unicode && set.has(0x80)) start.refuse("a class of bytes that are not ASCII");
    return {speller_.chars(set)};
  }

  Piece group(const Cursor& start, int depth) {
    const Flags outer = flags_;
    if (take("?=") || take("?!") || take("?<=") || take("?<!")) start.refuse("lookaround");
    if (take("?P<") || take("?<")) {
      in_.take_part(in_.rest().find('>'));
      if (!in_.take(">")) start.expected("a group's name and '>'");
    } else if (take("?")) {
      for (bool on = true; !in_.take(":");) {
        if (in_.take(")")) return {};  // These flags last to the end of the enclosing group.
        if (on && in_.take("-")) on = false;
        if (!set_flag(static_cast<char>(in_.peek()), on)) in_.expected("one of the flags imsRUux");
        in_.take_part(1);
      }
    }
    const Piece inside = choice(depth + 1);
    if (!take(")")) in_.expected("')'");
    flags_ = outer;
    return inside;
  }

  CharSet cased(const CharSet& set) {
    pool_.budget().spend(set.ranges().size());
    if (!flags_.ignore_case) return set;
    constexpr std::size_t kFoldingSteps = 64;
    pool_.budget().spend(kFoldingSteps);
    return flags_.unicode ? set.case_folded() : set | (set & CharSet{{0, 0x7f}}).in_either_case();
  }

  /// What follows a `[`. The operators of sets bind alike, from the left.
  CharSet bracketed(int depth) {
    in_.check_nesting(depth);
    const bool negated = take("^");
    CharSet set = class_items(depth, take("]") ? CharSet::single(']') : CharSet());
    while (!take("]")) {
      const std::string_view operation = in_.take_part(2).rest();
      const CharSet other = class_items(depth, {});
      pool_.budget().spend(set.ranges().size());
      set = operation == "&&"   ? set & other
            : operation == "--" ? set & ~other
                                : (set | other) & ~(set & other);
    }
    return negated ? ~set : set;
  }

  bool at_set_operator() const {
    return in_.peek() == in_.peek(1) && ByteSet::of("&-~").has(in_.peek());
  }

  CharSet class_items(int depth, const CharSet& first) {
    std::vector<CharRange> ranges = first.ranges();
    const auto add = [&](const CharSet& set) {
      pool_.budget().charge(set.ranges().size() * sizeof(CharRange));
      ranges.insert(ranges.end(), set.ranges().begin(), set.ranges().end());
    };
    for (skip(); in_.peek() != ']' && !at_set_operator(); skip()) {
      const Cursor start = in_;
      if (in_.take("[")) {
        const std::optional<CharSet> named = named_class();
        add(named ? *named : bracketed(depth + 1));
        continue;
      }
      const Chars low = chars();
      skip();
      if (in_.peek(1) == ']' || at_set_operator() || !in_.take("-")) {
        add(low.set.value_or(CharSet::single(low.code)));
        continue;
      }
      skip();
      const Chars high = chars();
      if (low.set || high.set || low.code > high.code) start.expected("a range in order");
      ranges.push_back({low.code, high.code});
    }
    return cased(CharSet(std::move(ranges)));
  }

  /// Takes the likes of `:alpha:]` or `:^digit:]`.
  std::optional<CharSet> named_class() {
    constexpr std::size_t kLongestName = 8;
    Cursor ahead = in_;
    if (!ahead.take(":")) return std::nullopt;
    const bool negated = ahead.take("^");
    const std::size_t size = ahead.rest().substr(0, kLongestName).find(":]");
    const std::optional<CharSet> set = posix_class(ahead.take_part(size).rest());
    if (!set || !ahead.take(":]")) return std::nullopt;
    in_ = ahead;
    return negated ? ~cased(*set) : *set;
  }

  Chars chars() {
    const Cursor start = in_;
    const bool escaped = in_.take("\\");
    if (in_.at_end()) in_.expected("the rest of a class or an escape");
    const char32_t code = in_.take_char();
    if (!escaped) return {.code = code};
    if (code > 0x7f) start.expected("an escape that Rust's regexes have");
    const auto letter = static_cast<char>(code);
    if (contains("bB<>", {&letter, 1})) start.refuse("a word boundary");
    if (kDigitBytes.has(code)) start.refuse("a back reference");
    if (const std::size_t at = std::string_view("abtnvfr").find(letter); at != std::string::npos) {
      return {.code = static_cast<char32_t>('\a' + at)};
    }
    if (letter == 'x') return {.code = numbered(2)};
    if (letter == 'u' || letter == 'U') return {.code = numbered(letter == 'u' ? 4 : 8)};
    const char lower = ascii_lower(letter);
    if (lower < 'a' || lower > 'z') return {.code = code};
    const CharSet set = lower == 'p' ? property() : shorthand(lower, start);
    return {letter == lower ? set : ~set};
  }

  CharSet shorthand(char letter, const Cursor& start) const {
    static const CharSet digits = CharSet::category("Nd").value_or(CharSet());
    if (!contains("dsw", {&letter, 1})) start.expected("an escape that Rust's regexes have");
    const CharSet& set = letter == 'd'   ? digits
                         : letter == 's' ? unicode_spaces()
                                         : unicode_word_chars();
    return flags_.unicode ? set : set & CharSet{{0, 0x7f}};
  }

  /// The text in braces, or else the next `size` bytes.
  std::string_view argument(std::size_t size) {
    if (!in_.take("{")) return in_.take_part(size).rest();
    const std::string_view inside = in_.take_part(in_.rest().find('}')).rest();
    if (!in_.take("}")) in_.expected("'}'");
    return inside;
  }

  char32_t numbered(std::size_t digits) {
    const Cursor start = in_;
    const bool braced = in_.peek() == '{';
    std::string_view text = argument(digits);
    const std::optional<char32_t> code = take_hex(text, braced ? text.size() : digits);
    if (!code || !CharSet::all().has(*code)) start.expected("the number of a Unicode character");
    if (!flags_.unicode && digits == 2 && *code > 0x7f) start.refuse("a byte that is not ASCII");
    return *code;
  }

  CharSet property() {
    const Cursor start = in_;
    const std::string_view written = argument(1);
    std::string name(written);
    std::ranges::replace(name, ':', '=');
    const std::optional<CharSet> set = unicode_property(name);
    if (!set) start.refuse(fmt::format("the Unicode property '{:.40}'", written));
    return cased(*set);
  }

  Cursor in_;
  Speller& speller_;
  Expressions& pool_;
  Flags flags_;
};

}  // namespace

Expr compile_rust_regex(Cursor pattern, std::string_view flags, Speller& speller) {
  return RustRegexReader(pattern, speller).read(flags);
}

const CharSet& unicode_spaces() {
  static const CharSet set =
      CharSet{{'\t', '\r'}, {0x85, 0x85}} | CharSet::category("Z").value_or(CharSet());
  return set;
}

const CharSet& unicode_word_chars() {
  static const CharSet set = [] {
    // The two joiners, and the letters in circles and squares, which Unicode files as symbols.
    CharSet all{{0x200c, 0x200d},
                {0x24b6, 0x24e9},
                {0x1f130, 0x1f149},
                {0x1f150, 0x1f169},
                {0x1f170, 0x1f189}};
    for (const std::string_view name : {"L", "M", "Nd", "Nl", "Pc"}) {
      all = all | CharSet::category(name).value_or(CharSet());
    }
    return all;
  }();
  return set;
}

}  // namespace lockstep::grammar
