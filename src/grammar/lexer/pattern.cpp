#include "grammar/lexer/pattern.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "grammar/lexer/lookaround.h"
#include "grammar/lexer/pattern_reader.h"
#include "grammar/limits.h"

namespace lockstep::grammar {
namespace {

/// Translates from right to left. An assertion then becomes an intersection with all that follows
/// it, which is known by then. That cannot express lookbehind, nor most assertions in a long
/// repeat.
class PatternTranslator {
 public:
  explicit PatternTranslator(Speller& speller) : speller_(speller), pool_(speller.expressions()) {}

  /// Nothing if the pattern is one of those.
  std::optional<Expr> translate(const PatternNode& root, Anchoring anchoring) {
    const bool whole = anchoring == Anchoring::whole;
    Rest rest = before(root, same(whole ? kEmpty : kAnything));
    if (gave_up_) return std::nullopt;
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
    if (gave_up_) return rest;
    if (!node.asserts) return before_text(text(node), rest);
    pool_.budget().spend(1);
    switch (node.kind) {
      case Kind::repeat: return before_repeat(node, rest);
      case Kind::start: return {rest[kAtStart], kNothing, kNothing};
      case Kind::end: return require(same(kEmpty), false, rest);
      case Kind::lookahead:
        return require(before(node.children[0], same(kAnything)), node.negated, rest);
      case Kind::lookbehind: gave_up_ = true; return rest;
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
    return node.kind != Kind::lookahead && node.kind != Kind::lookbehind &&
           node.kind != Kind::word_boundary &&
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
    gave_up_ = true;
    return rest;
  }

  Speller& speller_;
  Expressions& pool_;
  bool gave_up_ = false;
};

Expr compile_tree(PatternNode root, Anchoring anchoring, Speller& speller) {
  using Kind = PatternNode::Kind;
  if (const auto expr = PatternTranslator(speller).translate(root, anchoring)) return *expr;
  // A lookahead at the very start, such as `^(?=.{1,253}$)`, is a condition of its own on the whole
  // text. Inside the automaton, it would multiply the states.
  std::vector<Expr> conditions;
  std::vector<PatternNode>& terms = root.children;
  const auto body = std::ranges::find_if(terms, [](const PatternNode& term) {
    return term.kind != Kind::start && term.kind != Kind::lookahead;
  });
  const auto is_start = [](const PatternNode& term) { return term.kind == Kind::start; };
  if (root.kind == Kind::sequence && body != terms.end() &&
      (anchoring == Anchoring::whole || std::any_of(terms.begin(), body, is_start))) {
    const PatternNode start{.kind = Kind::start, .asserts = true};
    for (auto term = terms.begin(); term != body; ++term) {
      if (is_start(*term)) continue;
      PatternNode alone{.asserts = true, .children = {start}};
      alone.children.push_back(std::exchange(*term, start));
      conditions.push_back(compile_tree(std::move(alone), Anchoring::anywhere, speller));
    }
  }
  conditions.push_back(determinise_pattern(root, anchoring, speller));
  return speller.expressions().both(conditions);
}

}  // namespace

Expr compile_pattern(std::string_view pattern, Anchoring anchoring, Speller& speller) {
  return compile_tree(parse_pattern(pattern), anchoring, speller);
}

}  // namespace lockstep::grammar
