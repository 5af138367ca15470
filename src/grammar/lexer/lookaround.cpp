#include "grammar/lexer/lookaround.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

namespace lockstep::grammar {
namespace {

/// Of the nondeterministic automaton. It also bounds the depth of a decision diagram.
constexpr std::size_t kMaxPlaces = 4096;
constexpr std::size_t kMaxLookaroundStates = 20'000;

void check_automaton_size(std::size_t size, std::size_t limit) {
  if (size < limit) return;
  fail(ErrorKind::limit_exceeded,
       "a pattern with lookbehind or a repeated assertion needs more than {} states", limit);
}

/// Reduced, ordered binary decision diagrams.
class Diagrams {
 public:
  using Id = std::uint32_t;
  static constexpr Id kNo = 0, kYes = 1;

  struct Decision {
    std::uint32_t variable;  ///< Lower ones are tested first. kAbsent in kNo and kYes.
    Id yes, no;
  };

  explicit Diagrams(Budget& budget) : budget_(budget), nodes_(budget), questions_(budget) {
    for (const Id leaf : {kNo, kYes}) nodes_.intern(std::array{kAbsent, leaf, leaf});
  }

  Decision operator[](Id id) const { return {nodes_[id][0], nodes_[id][1], nodes_[id][2]}; }

  Id variable(std::uint32_t number) { return nodes_.intern(std::array{number, kYes, kNo}); }
  Id either(Id left, Id right) { return choose(left, kYes, right); }

  /// If `test`, then `yes`, and otherwise `no`.
  Id choose(Id test, Id yes, Id no) {
    if (test <= kYes || yes == no) return test == kNo ? no : yes;
    if (yes == kYes && no == kNo) return test;
    budget_.spend(4);
    const std::uint32_t question = questions_.intern(std::array{test, yes, no});
    if (question < answers_.size()) return answers_[question];
    answers_.push_back(kAbsent);
    const std::uint32_t first = std::min({nodes_[test][0], nodes_[yes][0], nodes_[no][0]});
    const auto given = [&](bool value) {
      const auto part = [&](Id id) {
        return nodes_[id][0] == first ? nodes_[id][value ? 1 : 2] : id;
      };
      return choose(part(test), part(yes), part(no));
    };
    const Id high = given(true);
    const Id low = given(false);
    return answers_[question] = high == low ? low : nodes_.intern(std::array{first, high, low});
  }

 private:
  Budget& budget_;
  ListInterner<std::uint32_t> nodes_, questions_;
  std::vector<Id> answers_;  // [questions]
};

/// The nondeterministic automaton of a pattern, and of each lookahead and lookbehind in it.
class Places {
 public:
  enum class Kind : std::uint8_t { accept, chars, fork, start, end, lookahead, lookbehind };

  struct Place {
    Kind kind;
    std::uint32_t next = kAbsent;
    /// The index of the set, the other way on, the lookahead's start, or the lookbehind's index.
    std::uint32_t operand = kAbsent;
    bool negated = false;
  };

  /// The match is complete, whatever text follows.
  static constexpr std::uint32_t kAccept = 0;

  Places(const PatternNode& root, Anchoring anchoring, Budget& budget) : budget_(budget) {
    add({Kind::accept});
    if (anchoring == Anchoring::whole) {
      start_ = build(root, add({Kind::end, kAccept}));
    } else {
      start_ =
          loop({.kind = PatternNode::Kind::chars, .chars = CharSet::all()}, build(root, kAccept));
    }
  }

  const Place& operator[](std::uint32_t place) const { return places_[place]; }
  std::uint32_t start() const { return start_; }
  const std::vector<CharSet>& sets() const { return sets_; }

  /// The start of each.
  const std::vector<std::uint32_t>& lookbehinds() const { return lookbehinds_; }

 private:
  std::uint32_t add(const Place& place) {
    check_automaton_size(places_.size(), kMaxPlaces);
    places_.push_back(place);
    return static_cast<std::uint32_t>(places_.size() - 1);
  }

  std::uint32_t fork(std::uint32_t one, std::uint32_t other) {
    return add({Kind::fork, one, other});
  }

  /// The place from which `node` is matched, and then all from `next`.
  std::uint32_t build(const PatternNode& node, std::uint32_t next) {
    using Node = PatternNode::Kind;
    budget_.spend(1 + node.chars.ranges().size());
    switch (node.kind) {
      case Node::chars: {
        const auto [known, added] = set_numbers_.try_emplace(node.chars, sets_.size());
        if (added) sets_.push_back(node.chars);
        return add({Kind::chars, next, known->second});
      }
      case Node::sequence:
        for (auto child = node.children.rbegin(); child != node.children.rend(); ++child) {
          next = build(*child, next);
        }
        return next;
      case Node::choice: {
        std::uint32_t first = build(node.children[0], next);
        for (std::size_t i = 1; i < node.children.size(); ++i) {
          first = fork(first, build(node.children[i], next));
        }
        return first;
      }
      case Node::repeat: return repeat(node, next);
      case Node::start: return add({Kind::start, next});
      case Node::end: return add({Kind::end, next});
      case Node::lookahead: return look(Kind::lookahead, node.children[0], node.negated, next);
      case Node::lookbehind: return look(Kind::lookbehind, node.children[0], node.negated, next);
      case Node::word_boundary: break;
    }
    const auto after = [&](bool word) {
      return look(Kind::lookbehind, word_, !word,
                  look(Kind::lookahead, word_, word != node.negated, next));
    };
    const std::uint32_t after_word = after(true);
    return fork(after_word, after(false));
  }

  std::uint32_t loop(const PatternNode& body, std::uint32_t next) {
    const std::uint32_t head = fork(next, kAbsent);
    const std::uint32_t turn = build(body, head);
    places_[head].operand = turn;
    return head;
  }

  std::uint32_t repeat(const PatternNode& node, std::uint32_t next) {
    const PatternNode& body = node.children[0];
    std::uint32_t first = node.max == kUnbounded ? loop(body, next) : next;
    for (std::uint32_t turn = node.min; node.max != kUnbounded && turn < node.max; ++turn) {
      first = fork(next, build(body, first));
    }
    for (std::uint32_t turn = 0; turn < node.min; ++turn) first = build(body, first);
    return first;
  }

  /// All turns of a repeat share the automaton of `inner`.
  std::uint32_t look(Kind kind, const PatternNode& inner, bool negated, std::uint32_t next) {
    const auto [known, added] = operands_.try_emplace({kind, &inner});
    if (added) known->second = build(inner, kAccept);
    if (added && kind == Kind::lookbehind) {
      lookbehinds_.push_back(known->second);
      known->second = static_cast<std::uint32_t>(lookbehinds_.size() - 1);
    }
    return add({kind, next, known->second, negated});
  }

  Budget& budget_;
  const PatternNode word_{.kind = PatternNode::Kind::chars, .chars = word_chars()};
  std::vector<Place> places_;
  std::uint32_t start_ = kAbsent;
  std::vector<CharSet> sets_;
  std::map<CharSet, std::uint32_t> set_numbers_;
  std::vector<std::uint32_t> lookbehinds_;
  std::map<std::pair<Kind, const PatternNode*>, std::uint32_t> operands_;
};

/// The variable of a place that reads a character is its number. This one says that no text is
/// left.
constexpr std::uint32_t kNoTextLeft = Places::kAccept;

/// Places, each with the condition on the rest of the text under which it is reached.
using Reached = std::map<std::uint32_t, Diagrams::Id>;

struct LookaroundState {
  Diagrams::Id condition = Diagrams::kNo;  ///< Under which the whole pattern matches.
  std::vector<Reached> lookbehinds;

  bool operator<(const LookaroundState& other) const {
    return condition != other.condition ? condition < other.condition
                                        : lookbehinds < other.lookbehinds;
  }
};

/// Works out the state at one point of the text. Assertions nest, so each part is made on demand.
class TextPoint {
 public:
  using Id = Diagrams::Id;

  /// Just after `code`, which follows the state `before`; or at the start, if that is null.
  TextPoint(const Places& places, Diagrams& diagrams, Budget& budget, const LookaroundState* before,
            char32_t code)
      : places_(places),
        diagrams_(diagrams),
        budget_(budget),
        before_(before),
        code_(code),
        lookbehinds_(places.lookbehinds().size()) {}

  LookaroundState state() {
    budget_.spend(16 + lookbehinds_.size());
    LookaroundState result{before_ != nullptr ? advance(before_->condition)
                                              : matches_from(places_.start())};
    if (result.condition <= Diagrams::kYes) return result;  // Nothing can change it any more.
    for (std::uint32_t i = 0; i < lookbehinds_.size(); ++i) {
      result.lookbehinds.push_back(lookbehind(i));
      result.lookbehinds.back().erase(Places::kAccept);
    }
    return result;
  }

 private:
  using Kind = Places::Kind;
  using Seeds = std::vector<std::pair<std::uint32_t, Id>>;

  bool reads(std::uint32_t place) const {
    return places_.sets()[places_[place].operand].has(code_);
  }

  /// What a condition on the text from the character on asks of the text after it.
  Id advance(Id condition) {
    if (condition <= Diagrams::kYes) return condition;
    if (const auto known = advanced_.find(condition); known != advanced_.end())
      return known->second;
    budget_.spend(4);
    const auto [variable, yes, no] = diagrams_[condition];
    const Id otherwise = advance(no);
    if (variable == kNoTextLeft || !reads(variable)) return advanced_[condition] = otherwise;
    const Id test = matches_from(places_[variable].next);
    return advanced_[condition] = diagrams_.choose(test, advance(yes), otherwise);
  }

  Id matches_from(std::uint32_t start) {
    if (const auto known = matches_.find(start); known != matches_.end()) return known->second;
    Id result = Diagrams::kNo;
    const Reached reached = spread({{start, Diagrams::kYes}});
    for (auto entry = reached.rbegin(); entry != reached.rend(); ++entry) {
      const auto [place, condition] = *entry;
      const Id goes_on = place == Places::kAccept ? Diagrams::kYes : diagrams_.variable(place);
      result = diagrams_.either(diagrams_.choose(condition, goes_on, Diagrams::kNo), result);
    }
    return matches_[start] = result;
  }

  /// A match of it may have begun at any earlier point, or begin here.
  const Reached& lookbehind(std::uint32_t index) {
    std::optional<Reached>& reached = lookbehinds_[index];
    if (reached) return *reached;
    Seeds seeds{{places_.lookbehinds()[index], Diagrams::kYes}};
    if (before_ != nullptr && !before_->lookbehinds.empty()) {
      for (const auto& [place, condition] : before_->lookbehinds[index]) {
        if (reads(place)) seeds.emplace_back(places_[place].next, advance(condition));
      }
    }
    return reached.emplace(spread(std::move(seeds)));
  }

  /// The condition under which a place that reads nothing lets a match pass.
  Id passes(const Places::Place& place) {
    switch (place.kind) {
      case Kind::start: return before_ == nullptr ? Diagrams::kYes : Diagrams::kNo;
      case Kind::end: return diagrams_.variable(kNoTextLeft);
      case Kind::lookahead: return matches_from(place.operand);
      case Kind::lookbehind: {
        const Reached& reached = lookbehind(place.operand);
        return reached.contains(Places::kAccept) ? reached.at(Places::kAccept) : Diagrams::kNo;
      }
      default: return Diagrams::kYes;
    }
  }

  /// Follows forks and assertions, to the places that read a character or accept.
  Reached spread(Seeds open) {
    Reached reached;
    while (!open.empty()) {
      budget_.spend(4);
      const auto [number, condition] = open.back();
      open.pop_back();
      if (condition == Diagrams::kNo) continue;
      Id& known = reached[number];
      const Id widened = diagrams_.either(known, condition);
      if (std::exchange(known, widened) == widened) continue;
      const Places::Place& place = places_[number];
      if (place.kind < Kind::fork) continue;
      if (place.kind == Kind::fork) open.emplace_back(place.operand, widened);
      const Id test = passes(place);
      open.emplace_back(place.next, place.negated ? diagrams_.choose(test, Diagrams::kNo, widened)
                                                  : diagrams_.choose(test, widened, Diagrams::kNo));
    }
    std::erase_if(reached,
                  [&](const auto& entry) { return places_[entry.first].kind >= Kind::fork; });
    return reached;
  }

  const Places& places_;
  Diagrams& diagrams_;
  Budget& budget_;
  const LookaroundState* before_;
  char32_t code_;
  std::vector<std::optional<Reached>> lookbehinds_;
  std::map<std::uint32_t, Id> advanced_, matches_;
};

/// Splits all characters into classes that none of `sets` tells apart.
std::vector<CharSet> char_classes(const std::vector<CharSet>& sets, Budget& budget) {
  std::vector<CharSet> classes{CharSet::all()};
  for (const CharSet& set : sets) {
    std::vector<CharSet> split;
    for (const CharSet& whole : classes) {
      budget.spend(8 * (whole.ranges().size() + set.ranges().size()));
      for (const CharSet& part : {whole & set, whole & ~set}) {
        if (!part.ranges().empty()) split.push_back(part);
      }
    }
    classes = std::move(split);
  }
  return classes;
}

bool holds_at_end(const Diagrams& diagrams, Diagrams::Id condition) {
  while (condition > Diagrams::kYes) {
    const auto [variable, yes, no] = diagrams[condition];
    condition = variable == kNoTextLeft ? yes : no;
  }
  return condition == Diagrams::kYes;
}

}  // namespace

Expr determinise_pattern(const PatternNode& root, Anchoring anchoring, Speller& speller) {
  Expressions& pool = speller.expressions();
  Budget& budget = pool.budget();
  const Places places(root, anchoring, budget);
  const std::vector<CharSet> classes = char_classes(places.sets(), budget);
  Diagrams diagrams(budget);

  std::map<LookaroundState, std::uint32_t> numbers;
  std::vector<const LookaroundState*> states;
  const auto number_after = [&](const LookaroundState* before, char32_t code) {
    const auto [known, added] = numbers.try_emplace(
        TextPoint(places, diagrams, budget, before, code).state(), states.size());
    if (!added) return known->second;
    check_automaton_size(states.size(), kMaxLookaroundStates);
    for (const Reached& reached : known->first.lookbehinds) {
      budget.charge((1 + reached.size()) * IdTable::kBytesPerId);
    }
    states.push_back(&known->first);
    return known->second;
  };

  std::vector<GraphState> graph;
  std::map<std::vector<std::size_t>, Expr> labels;  // By their classes.
  for (number_after(nullptr, 0); graph.size() < states.size();) {
    const LookaroundState* state = states[graph.size()];
    std::map<std::uint32_t, std::vector<std::size_t>> by_target;
    for (std::size_t i = 0; i < classes.size(); ++i) {
      by_target[number_after(state, classes[i].ranges().front().first)].push_back(i);
    }
    graph.push_back({.accepts = holds_at_end(diagrams, state->condition)});
    for (const auto& [target, members] : by_target) {
      if (states[target]->condition == Diagrams::kNo) continue;
      const auto [label, added] = labels.try_emplace(members);
      if (added) {
        CharSet chars;
        for (const std::size_t member : members) chars = chars | classes[member];
        label->second = speller.chars(chars);
      }
      graph.back().edges.push_back({label->second, target});
    }
  }
  return pool.graph(pool.add_graph(graph), 0);
}

}  // namespace lockstep::grammar
