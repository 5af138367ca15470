#include "grammar/lexer/lexer.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace lockstep::grammar {
namespace {

constexpr int kMaxCountDepth = 8;

/// Past so many, counting the states would cost more than the masks that it saves.
constexpr std::uint32_t kMaxCountedStates = 512;

/// With more states than this at one depth, walking the trie is quicker than proving that a whole
/// slice is allowed.
constexpr std::size_t kMaxFrontier = 32;

}  // namespace

Expr DistantCounts::remove(Expr state) {
  if (expressions_[state].plain) return remove_from_head(state);
  // In an intersection, a token must also leave room to finish. An automaton of n states finishes
  // within n bytes if it can at all, so a count that far past the horizon decides nothing.
  Pass pass;
  const Expr relaxed = remove_all(state, 0, pass);
  return relaxed != state && has_few_states(relaxed, pass.least_count - horizon_) ? relaxed : state;
}

// Each repetition takes at least one byte, so no token reaches a count past the horizon.
Expr DistantCounts::remove_from_head(Expr state) {
  const ExprNode node = expressions_[state];
  const ExprNode head = node.op == Op::concat ? expressions_[node.a] : node;
  if (head.op != Op::repeat || head.c <= horizon_) return state;
  const Expr near = expressions_.repeat(head.a, std::min(head.b, horizon_), kUnbounded);
  return node.op == Op::concat ? expressions_.concat(near, node.b) : near;
}

// It never looks inside a complement, so removing a count only enlarges the language.
Expr DistantCounts::remove_all(Expr expr, int depth, Pass& pass) {
  if (depth > kMaxCountDepth || --pass.nodes_left < 0) return expr;
  const ExprNode node = expressions_[expr];
  if (node.op == Op::repeat && node.c > horizon_ && node.c != kUnbounded) {
    pass.least_count = std::min(pass.least_count, node.c);
    return expressions_.repeat(node.a, node.b, kUnbounded);
  }
  if (node.op == Op::concat) {
    const Expr head = remove_all(node.a, depth + 1, pass);
    return expressions_.concat(head, remove_all(node.b, depth + 1, pass));
  }
  if (node.op != Op::either && node.op != Op::both) return expr;
  // The members of a plain union are many, and a limit on the whole string is not among them.
  if (node.plain && expressions_.members(node).size() > 2) return expr;
  std::vector<Expr> members;
  for (const Expr member : expressions_.members(node)) {
    members.push_back(remove_all(member, depth + 1, pass));
  }
  return node.op == Op::either ? expressions_.either(members) : expressions_.both(members);
}

bool DistantCounts::has_few_states(Expr start, std::uint32_t most) {
  std::uint32_t count = state_counts_.find(start);
  if (count == kAbsent) {
    // A limit this near is soon reached, so counting would not pay.
    if (most < kMaxCountedStates / 2) return false;
    std::vector<Expr> states{start};
    IdMap seen;
    seen.insert(start, 0);
    for (std::size_t at = 0; at < states.size() && states.size() <= kMaxCountedStates; ++at) {
      const Expr from = states[at];
      Expr previous = kNothing;
      automaton_.first_bytes(from).for_each([&](std::uint8_t byte) {
        const Expr next = automaton_.step(from, byte);
        if (next != kNothing && next != previous && seen.find(next) == kAbsent) {
          seen.insert(next, 0);
          states.push_back(next);
        }
        previous = next;
      });
    }
    expressions_.budget().charge(IdTable::kBytesPerId);
    count = state_counts_.insert(start, static_cast<std::uint32_t>(states.size()));
  }
  return count <= std::min(most, kMaxCountedStates);
}

Lexer::Lexer(const TokenIndex& index, std::size_t max_mask_bytes)
    : index_(index),
      distant_counts_(expressions_, automaton_,
                      static_cast<std::uint32_t>(index.longest_piece() + 1)),
      max_mask_bytes_(max_mask_bytes),
      tokens_(index.tokenizer().size() + 1),
      stack_(index.tokenizer().size() + 1) {}

LexemeMask Lexer::mask(Expr state) {
  if (store_->places.find(state) == kAbsent) state = distant_counts_.remove(state);
  if (const std::uint32_t at = store_->places.find(state); at != kAbsent) return store_->masks[at];
  if (store_->budget.bytes() > max_mask_bytes_) store_ = std::make_shared<MaskStore>();
  store_->budget.renew();
  store_->budget.charge(sizeof(LexemeMask) + IdTable::kBytesPerId);
  store_->masks.push_back(make_mask(state));
  store_->places.insert(state, store_->masks.size() - 1);
  return store_->masks.back();
}

LexemeMask Lexer::make_mask(Expr state) {
  const auto slices = index_.slices();
  for (std::size_t slice = 0; slice < slices.size(); ++slice) {
    if (!automaton_.first_bytes(state).covers(slices[slice].ascii)) continue;
    const Expr simpler = without_finite_exceptions(state);
    const bool whole = simpler != state && allowed_chars(simpler, slice) == kSliceChars;
    if (const auto chars = whole ? kSliceChars : allowed_chars(state, slice)) {
      return walk(slices[slice].rest, state, slices[slice].masks[*chars]);
    }
  }
  return walk(index_.trie(), state, {});
}

TokenSet Lexer::keep(std::span<const std::uint64_t> base, std::span<const Token> tokens,
                     Arena& arena) const {
  const std::size_t words = index_.text_mask().size();
  if (tokens.size() <= 2 * words) return {base, arena.copy(tokens)};
  const std::span<std::uint64_t> mask = arena.filled(words, std::uint64_t{0});
  std::copy(base.begin(), base.end(), mask.begin());
  for (const Token token : tokens) allow_token(mask, token);
  return {mask, {}};
}

LexemeMask Lexer::walk(const TokenTrie& trie, Expr start, std::span<const std::uint64_t> base) {
  exits_.clear();
  std::size_t token_count = 0;
  std::size_t depth = 0;
  for (stack_[depth++] = {TokenTrie::kRoot, start}; depth > 0;) {
    const auto [parent, state] = stack_[--depth];
    const std::uint32_t first = trie[parent].first_child;
    const std::uint32_t end = first + trie[parent].child_count;
    if (expressions_.nullable(state) && parent != TokenTrie::kRoot) {
      for (std::uint32_t child = first; child < end; ++child) exits_.push_back(child);
    }
    const Automaton::Row row = automaton_.row(state);
    for (std::uint32_t child = first; child < end; ++child) {
      const TokenTrie::Node& node = trie[child];
      Expr next = row.successors[row.classes[node.byte]];
      if (next == kAbsent) next = automaton_.step(state, node.byte);
      // Written always and counted only if wanted: these branches cannot be predicted.
      const auto alive = static_cast<std::size_t>(next != kNothing);
      tokens_[token_count] = node.token;
      token_count += alive & static_cast<std::size_t>(node.token >= 0);
      stack_[depth] = {child, next};
      depth += alive & static_cast<std::size_t>(node.child_count > 0);
    }
  }
  return {masks_made_++, keep(base, {tokens_.data(), token_count}, store_->arena), &trie,
          group_exits(trie)};
}

std::span<const LexemeMask::Exits> Lexer::group_exits(const TokenTrie& trie) {
  if (exits_.empty()) return {};
  std::array<std::uint32_t, 256> cursor{};
  for (const std::uint32_t node : exits_) ++cursor[trie[node].byte];
  const std::span<std::uint32_t> nodes = store_->arena.filled(exits_.size(), std::uint32_t{0});
  std::vector<LexemeMask::Exits> groups;
  for (std::uint32_t byte = 0, offset = 0; byte < 256; ++byte) {
    const std::uint32_t count = std::exchange(cursor[byte], offset);
    if (count > 0)
      groups.push_back({static_cast<std::uint8_t>(byte), nodes.subspan(offset, count)});
    offset += count;
  }
  for (const std::uint32_t node : exits_) nodes[cursor[trie[node].byte]++] = node;
  return store_->arena.copy<LexemeMask::Exits>(groups);
}

// "Any key but the declared ones" has a state for each prefix of a declared key. They need not be
// visited, because removing finitely many strings from an endless repeat removes none of its
// prefixes.
Expr Lexer::without_finite_exceptions(Expr state) {
  ExprNode head = expressions_[state];
  while (head.op == Op::concat) head = expressions_[head.a];
  if (head.op != Op::both || expressions_.members(head).size() != 2) return state;
  for (const std::size_t side : {0, 1}) {
    const Expr kept = expressions_.members(head)[side];
    const ExprNode repeat = expressions_[kept];
    const ExprNode exceptions = expressions_[expressions_.members(head)[1 - side]];
    if (repeat.op == Op::repeat && repeat.c == kUnbounded && repeat.plain &&
        exceptions.op == Op::complement && expressions_[exceptions.a].finite) {
      return kept;
    }
  }
  return state;
}

// The n for which the slice's tokens of up to n characters are allowed and its longer ones are not.
std::optional<std::size_t> Lexer::allowed_chars(Expr state, std::size_t slice) {
  std::vector<Expr> frontier{state};
  std::vector<Expr> next;
  bool can_end = false;  // Then a longer token may be allowed by what follows the lexeme.
  for (std::size_t chars = 0; chars < kSliceChars; ++chars) {
    bool complete = true;
    next.clear();
    for (const Expr from : frontier) {
      const Successors out = successors_of(from, slice);
      complete = complete && out.complete;
      can_end = can_end || expressions_.nullable(from);
      next.insert(next.end(), out.successors.begin(), out.successors.end());
    }
    if (next.empty() && !can_end) return chars;
    sort_unique(next);
    if (!complete || next.size() > kMaxFrontier) return std::nullopt;
    if (next == frontier) break;
    frontier.swap(next);
  }
  return kSliceChars;
}

Lexer::Successors Lexer::successors_of(Expr state, std::size_t slice) {
  const std::uint64_t key = pair_key(state, slice);
  if (const std::uint32_t id = successor_ids_.find(key); id != kAbsent) return successors_[id];
  std::vector<Expr> successors;
  const Slice& chars = index_.slices()[slice];
  chars.ascii.for_each([&](std::uint8_t byte) {
    const Expr next = automaton_.step(state, byte);
    if (successors.empty() || successors.back() != next) successors.push_back(next);
  });
  Expr previous = kAbsent;
  Utf8Tail previous_tail;
  for (std::uint8_t lead = 0xc2; chars.non_ascii && lead <= 0xf4; ++lead) {
    const Expr next = automaton_.step(state, lead);
    const Utf8Tail tail = utf8_tail(lead);
    if (next != previous || tail != previous_tail) add_tail_successors(next, tail, successors);
    previous = next;
    previous_tail = tail;
  }
  sort_unique(successors);
  const bool complete = successors.front() != kNothing;
  expressions_.budget().charge(sizeof(Successors) + IdTable::kBytesPerId);
  successors_.push_back(
      {arena_.copy<Expr>(std::span(successors).subspan(complete ? 0 : 1)), complete});
  successor_ids_.insert(key, successors_.size() - 1);
  return successors_.back();
}

void Lexer::add_tail_successors(Expr state, Utf8Tail tail, std::vector<Expr>& successors) {
  if (tail.size == 0 || state == kNothing) {
    successors.push_back(state);
    return;
  }
  Expr previous = kAbsent;
  for (unsigned byte = tail.first_low; byte <= tail.first_high; ++byte) {
    const Expr next = automaton_.step(state, byte);
    if (next != previous) add_tail_successors(next, {.size = tail.size - 1}, successors);
    previous = next;
  }
}

}  // namespace lockstep::grammar
