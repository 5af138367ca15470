#include "grammar/lexer/pattern_reader.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <tuple>
#include <utility>

#include "grammar/lexer/properties.h"
#include "grammar/limits.h"

namespace lockstep::grammar {
namespace {

constexpr std::size_t kMaxPatternBytes = std::size_t{1} << 20;

/// In all the Unicode properties that a pattern names. The letters alone have some 700 ranges.
constexpr std::size_t kMaxPropertyRanges = std::size_t{1} << 20;

class PatternReader {
 public:
  explicit PatternReader(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  PatternNode read() {
    // Python and Go put flags for the whole pattern first, and their schemas carry them.
    if (take("(?") && !(take_flags() && take(")"))) {
      rest_ = pattern_;
      flags_ = {};
    }
    PatternNode root = choice(0);
    if (!rest_.empty()) reject(ErrorKind::invalid_argument, "an unmatched ')'");
    return root;
  }

 private:
  using Kind = PatternNode::Kind;

  /// One character, which can be the end of a range, or a whole class.
  struct ClassAtom {
    std::optional<char32_t> code;
    CharSet set;
    CharSet chars() const { return code ? CharSet::single(*code) : set; }
  };

  struct Flags {
    bool ignore_case = false;
    bool dot_all = false;
  };

  [[noreturn]] void reject(ErrorKind kind, std::string_view what) const {
    fail(kind, "the pattern '{:.200}' has {} at byte {}", pattern_, what,
         pattern_.size() - rest_.size());
  }

  bool take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  /// Reads the likes of `is` or `s-i`, and says whether there were any.
  bool take_flags() {
    for (bool on = true, any = false;; any = true) {
      if (on && take("-")) on = false;
      if (take("i")) {
        flags_.ignore_case = on;
      } else if (take("s")) {
        flags_.dot_all = on;
      } else {
        return any;
      }
    }
  }

  CharSet cased(const CharSet& set) const {
    return flags_.ignore_case ? set.in_either_case() : set;
  }

  static PatternNode parent(Kind kind, std::vector<PatternNode> children) {
    const bool asserts = std::any_of(children.begin(), children.end(),
                                     [](const PatternNode& child) { return child.asserts; });
    return {.kind = kind, .asserts = asserts, .children = std::move(children)};
  }

  static PatternNode wrap(Kind kind, PatternNode child) {
    std::vector<PatternNode> children;
    children.push_back(std::move(child));
    return parent(kind, std::move(children));
  }

  PatternNode choice(int depth) {
    if (depth > kMaxNesting) {
      reject(ErrorKind::limit_exceeded, fmt::format("groups more than {} deep", kMaxNesting));
    }
    std::vector<PatternNode> options;
    do {
      std::vector<PatternNode> terms;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        terms.push_back(quantified(atom(depth)));
      }
      options.push_back(terms.size() == 1 ? std::move(terms[0])
                                          : parent(Kind::sequence, std::move(terms)));
    } while (take("|"));
    return options.size() == 1 ? std::move(options[0]) : parent(Kind::choice, std::move(options));
  }

  std::optional<std::uint32_t> count() {
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    if (error == std::errc::invalid_argument) return std::nullopt;
    if (error != std::errc{} || value == kUnbounded) {
      reject(ErrorKind::limit_exceeded, "a count past 32 bits");
    }
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  /// A brace that starts no count is an ordinary character.
  std::optional<std::pair<std::uint32_t, std::uint32_t>> quantifier() {
    if (take("*")) return std::pair{0U, kUnbounded};
    if (take("+")) return std::pair{1U, kUnbounded};
    if (take("?")) return std::pair{0U, 1U};
    const std::string_view before = rest_;
    if (!take("{")) return std::nullopt;
    const auto min = count();
    const auto max = take(",") ? count() : min;
    if (take("}") && (min || max)) {
      if (!min) reject(ErrorKind::unsupported, "a count without its lower bound");
      if (max && *max < *min) reject(ErrorKind::invalid_argument, "counts out of order");
      return std::pair{*min, max.value_or(kUnbounded)};
    }
    rest_ = before;
    return std::nullopt;
  }

  PatternNode quantified(PatternNode operand) {
    const auto counts = quantifier();
    if (!counts) return operand;
    take("?");  // Laziness does not change which texts match.
    PatternNode node = wrap(Kind::repeat, std::move(operand));
    std::tie(node.min, node.max) = *counts;
    return node;
  }

  PatternNode atom(int depth) {
    if (quantifier()) reject(ErrorKind::invalid_argument, "a repeat of nothing");
    if (take("^") || take("\\A")) return {.kind = Kind::start, .asserts = true};
    if (take("$") || take("\\Z") || take("\\z")) return {.kind = Kind::end, .asserts = true};
    if (take("\\b")) return {.kind = Kind::word_boundary, .asserts = true};
    if (take("\\B")) return {.kind = Kind::word_boundary, .negated = true, .asserts = true};
    if (take("(")) return group(depth);
    if (take(".")) {
      const CharSet line_ends{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
      return {.kind = Kind::chars, .chars = flags_.dot_all ? CharSet::all() : ~line_ends};
    }
    return {.kind = Kind::chars, .chars = take("[") ? char_class() : cased(class_atom().chars())};
  }

  PatternNode group(int depth) {
    const Flags outer_flags = flags_;
    const bool behind = rest_.starts_with("?<=") || rest_.starts_with("?<!");
    const bool negated = take("?!") || take("?<!");
    const bool looks = negated || take("?=") || take("?<=");
    if (!looks && !take("?:")) {
      if (take("?<") || take("?P<")) {
        rest_.remove_prefix(std::min(rest_.find('>'), rest_.size()));
        take(">");
      } else if (take("?") && !(take_flags() && take(":"))) {
        reject(ErrorKind::unsupported, "an unknown kind of group, or a flag other than i and s");
      }
    }
    PatternNode inner = choice(depth + 1);
    if (!take(")")) reject(ErrorKind::invalid_argument, "an unclosed group");
    flags_ = outer_flags;
    if (!looks) return inner;
    PatternNode node = wrap(behind ? Kind::lookbehind : Kind::lookahead, std::move(inner));
    node.negated = negated;
    node.asserts = true;
    return node;
  }

  CharSet char_class() {
    const bool negated = take("^");
    std::vector<CharRange> ranges;
    CharSet classes;
    const auto add = [&](const ClassAtom& item) {
      if (item.code) {
        ranges.push_back({*item.code, *item.code});
      } else {
        classes = classes | item.set;
      }
    };
    while (!take("]")) {
      if (starts_posix_class()) {
        add({.set = named_class()});
        continue;
      }
      const ClassAtom low = class_atom();
      add(low);
      if (rest_.starts_with("-]") || !take("-")) continue;
      const ClassAtom high = class_atom();
      add(high);
      if (!low.code || !high.code) {
        add({.code = '-'});
      } else if (*low.code > *high.code) {
        reject(ErrorKind::invalid_argument, "a range out of order");
      } else {
        ranges.push_back({*low.code, *high.code});
      }
    }
    const CharSet set = cased(CharSet(std::move(ranges)) | classes);
    return negated ? ~set : set;
  }

  bool starts_posix_class() const {
    const std::size_t name = rest_.starts_with("[:^") ? 3 : 2;
    return rest_.size() > name && rest_.starts_with("[:") && word_chars().has(rest_[name]) &&
           rest_.substr(name, 8).find(":]") != std::string_view::npos;
  }

  /// Reads the likes of `[:alpha:]`.
  CharSet named_class() {
    take("[:");
    const bool negated = take("^");
    const std::string_view name = rest_.substr(0, rest_.find(":]"));
    const std::optional<CharSet> chars = posix_class(name);
    if (!chars) reject(ErrorKind::unsupported, "an unknown POSIX class");
    rest_.remove_prefix(name.size() + 2);
    return negated ? ~*chars : *chars;
  }

  ClassAtom class_atom() {
    const bool escaped = take("\\");
    if (rest_.empty()) reject(ErrorKind::invalid_argument, "an unfinished class or escape");
    const char32_t code = take_code_point(rest_);
    if (!escaped || code == '_' || !word_chars().has(code)) return {.code = code};
    switch (code) {
      case 'd': return {.set = {{'0', '9'}}};
      case 'D': return {.set = ~CharSet{{'0', '9'}}};
      case 'w': return {.set = word_chars()};
      case 'W': return {.set = ~word_chars()};
      case 's': return {.set = spaces()};
      case 'S': return {.set = ~spaces()};
      case 'p': return {.set = property()};
      case 'P': return {.set = ~property()};
      default: return {.code = escaped_char(code)};
    }
  }

  static CharSet spaces() {
    return {{'\t', '\r'},     {' ', ' '},       {0xa0, 0xa0},     {0x1680, 0x1680},
            {0x2000, 0x200a}, {0x2028, 0x2029}, {0x202f, 0x202f}, {0x205f, 0x205f},
            {0x3000, 0x3000}, {0xfeff, 0xfeff}};
  }

  std::string_view braced() {
    const std::size_t close = rest_.find('}');
    if (!rest_.starts_with('{') || close == std::string_view::npos) {
      reject(ErrorKind::invalid_argument, "an escape without its braces");
    }
    const std::string_view inside = rest_.substr(1, close - 1);
    rest_.remove_prefix(close + 1);
    return inside;
  }

  CharSet property() {
    // A name of one letter needs no braces in most dialects.
    std::string_view name = rest_.substr(0, 1);
    if (name.empty() || name == "{") {
      name = braced();
    } else {
      rest_.remove_prefix(1);
    }
    std::optional<CharSet> chars = unicode_property(name);
    if (!chars) reject(ErrorKind::unsupported, "an unknown Unicode property");
    property_ranges_ += chars->ranges().size();
    if (property_ranges_ > kMaxPropertyRanges) {
      reject(ErrorKind::limit_exceeded, "too many Unicode properties");
    }
    return std::move(*chars);
  }

  char32_t hex(std::string_view& text, std::size_t digits) const {
    const auto code = take_hex(text, digits);
    if (!code || *code > kMaxCodePoint) reject(ErrorKind::invalid_argument, "a bad hex escape");
    return *code;
  }

  char32_t unicode_escape() {
    if (rest_.starts_with('{')) {
      std::string_view digits = braced();
      return hex(digits, digits.size());
    }
    const char32_t high = hex(rest_, 4);
    if (high >> 10 != 0xd800 >> 10 || !rest_.starts_with("\\u")) return high;
    std::string_view after = rest_.substr(2);
    const auto low = take_hex(after, 4);
    if (!low || *low >> 10 != 0xdc00 >> 10) return high;
    rest_ = after;
    return 0x10000 + ((high - 0xd800) << 10) + (*low - 0xdc00);
  }

  char32_t escaped_char(char32_t letter) {
    constexpr std::string_view kLetters = "btnvfr";  // U+0008 to U+000D.
    if (const auto at = kLetters.find(static_cast<char>(letter)); at != std::string_view::npos) {
      return '\b' + at;
    }
    if (letter == 'x') return hex(rest_, 2);
    if (letter == 'u') return unicode_escape();
    const char next = rest_.empty() ? '\0' : rest_[0];
    if (letter == 'c' && (next | 0x20) >= 'a' && (next | 0x20) <= 'z') {
      return take_code_point(rest_) % 32;
    }
    if (letter == '0' && (next < '0' || next > '9')) return 0;
    reject(ErrorKind::unsupported, "a back reference or an unknown escape");
  }

  std::string_view pattern_;
  std::string_view rest_;
  Flags flags_;
  std::size_t property_ranges_ = 0;
};

}  // namespace

const CharSet& word_chars() {
  static const CharSet set{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  return set;
}

PatternNode parse_pattern(std::string_view pattern) {
  if (pattern.size() > kMaxPatternBytes) {
    fail(ErrorKind::limit_exceeded, "a pattern has {} bytes; the limit is {}", pattern.size(),
         kMaxPatternBytes);
  }
  return PatternReader(pattern).read();
}

}  // namespace lockstep::grammar
