#include "grammar/lexer/pattern.h"

#include <algorithm>
#include <array>
#include <vector>

#include "grammar/lexer/pattern_syntax.h"

namespace lockstep::grammar {
namespace {

/// Translates from right to left. An assertion then becomes an intersection with all that follows
/// it, which is known by then.
class PatternTranslator {
 public:
  PatternTranslator(std::string_view pattern, Speller& speller)
      : pattern_(pattern), speller_(speller), pool_(speller.expressions()) {}

  Expr translate(Anchoring anchoring) {
    const PatternNode root = parse_pattern(pattern_);
    const bool whole = anchoring == Anchoring::whole;
    Rest rest = before(root, same(whole ? kEmpty : kAnything));
    if (!whole) rest = before_text(speller_.any_text(), rest);
    // kAnything lets a finished match absorb the unfinished ones, but it also admits bad spellings.
    const Expr language = rest[kAtStart];
    return pool_[language].plain ? language : pool_.both({language, speller_.any_text()});
  }

 private:
  using Kind = PatternNode::Kind;

  /// What the rest of the text must match, for each thing that can come before it.
  using Rest = std::array<Expr, 3>;
  enum Context : std::uint8_t { kAtStart, kAfterWord, kAfterOther };

  static constexpr std::uint32_t kMaxUnrolled = 8;

  static Rest same(Expr expr) { return {expr, expr, expr}; }

  Rest join(const Rest& left, const Rest& right) {
    return {pool_.either({left[0], right[0]}), pool_.either({left[1], right[1]}),
            pool_.either({left[2], right[2]})};
  }

  /// The paths through `node` that meet no assertion.
  Expr text(const PatternNode& node) {
    pool_.budget().spend(1);
    if (node.kind == Kind::chars) return speller_.chars(node.chars);
    if (node.kind == Kind::repeat) return pool_.repeat(text(node.children[0]), node.min, node.max);
    if (node.kind == Kind::choice) {
      std::vector<Expr> options;
      for (const PatternNode& child : node.children) options.push_back(text(child));
      return pool_.either(options);
    }
    if (node.kind != Kind::sequence) return kNothing;
    Expr result = kEmpty;
    for (auto child = node.children.rbegin(); child != node.children.rend(); ++child) {
      result = pool_.concat(text(*child), result);
    }
    return result;
  }

  Rest before_text(Expr expr, const Rest& rest) {
    if (rest == same(rest[0])) return same(pool_.concat(expr, rest[0]));
    const auto ending = [&](const CharSet& last, Expr then) {
      const Expr ends = pool_.concat(speller_.any_text(), speller_.chars(last));
      return pool_.concat(pool_.both({expr, ends}), then);
    };
    const bool nullable = pool_.nullable(expr);
    const Rest taken = same(
        rest[kAfterWord] == rest[kAfterOther]
            ? pool_.concat(nullable ? pool_.both({expr, pool_.complement(kEmpty)}) : expr, rest[1])
            : pool_.either({ending(word_chars(), rest[kAfterWord]),
                            ending(~word_chars(), rest[kAfterOther])}));
    return nullable ? join(taken, rest) : taken;
  }

  Rest before(const PatternNode& node, Rest rest) {
    if (!node.asserts) return before_text(text(node), rest);
    pool_.budget().spend(1);
    switch (node.kind) {
      case Kind::repeat: return before_repeat(node, rest);
      case Kind::start: return {rest[kAtStart], kNothing, kNothing};
      case Kind::end: return require(same(kEmpty), false, rest);
      case Kind::lookahead:
        return require(before(node.children[0], same(kAnything)), node.negated, rest);
      case Kind::word_boundary: {
        const Expr word = pool_.concat(speller_.chars(word_chars()), kAnything);
        return require({word, pool_.complement(word), word}, node.negated, rest);
      }
      case Kind::choice: {
        Rest options = same(kNothing);
        for (const PatternNode& child : node.children) options = join(options, before(child, rest));
        return options;
      }
      default:
        for (auto child = node.children.rbegin(); child != node.children.rend(); ++child) {
          rest = before(*child, rest);
        }
        return rest;
    }
  }

  Rest require(const Rest& condition, bool negated, Rest rest) {
    for (std::size_t i = 0; i < rest.size(); ++i) {
      rest[i] = pool_.both({rest[i], negated ? pool_.complement(condition[i]) : condition[i]});
    }
    return rest;
  }

  static bool only_anchors(const PatternNode& node) {
    return node.kind != Kind::lookahead && node.kind != Kind::word_boundary &&
           std::all_of(node.children.begin(), node.children.end(), only_anchors);
  }

  /// Whether `body` is like `(?!text).`, which is repeated to say that a text never occurs.
  static bool is_guarded_char(const PatternNode& body) {
    if (body.kind != Kind::sequence || body.children.size() != 2) return false;
    const PatternNode& guard = body.children[0];
    return guard.kind == Kind::lookahead && guard.negated && !guard.children[0].asserts &&
           body.children[1].kind == Kind::chars;
  }

  Rest before_repeat(const PatternNode& node, const Rest& rest) {
    const PatternNode& body = node.children[0];
    if (node.max <= kMaxUnrolled) {
      Rest result = rest;
      for (std::uint32_t turn = node.max; turn > 0; --turn) {
        result = before(body, result);
        if (turn > node.min) result = join(result, rest);
      }
      return result;
    }
    if (only_anchors(body) && node.min <= 1) {
      // Only the first and last turns that take text can be at an end of it.
      const Rest last = before(body, rest);
      const Expr middle =
          pool_.repeat(text(body), 0, node.max == kUnbounded ? kUnbounded : node.max - 2);
      const Rest turns = join(last, before(body, before_text(middle, last)));
      return node.min == 0 ? join(turns, rest) : turns;
    }
    if (is_guarded_char(body) && rest == same(kEmpty)) {
      const Expr banned = pool_.concat(text(body.children[0].children[0]), kAnything);
      const Expr occurs =
          pool_.concat(speller_.any_text(), pool_.both({banned, pool_.complement(kEmpty)}));
      const Expr run = pool_.repeat(text(body.children[1]), node.min, node.max);
      return same(pool_.both({run, pool_.complement(occurs)}));
    }
    fail(ErrorKind::unsupported, "the pattern '{:.200}' repeats an assertion", pattern_);
  }

  std::string_view pattern_;
  Speller& speller_;
  Expressions& pool_;
};

}  // namespace

Expr compile_pattern(std::string_view pattern, Anchoring anchoring, Speller& speller) {
  return PatternTranslator(pattern, speller).translate(anchoring);
}

}  // namespace lockstep::grammar
