#include "grammar/lexer/lexer.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace lockstep::grammar {
namespace {

/// Past so many states at one depth, walking the trie is quicker than proving a slice.
constexpr std::size_t kMaxFrontier = 32;

}  // namespace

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
  if (store_->budget.bytes() > max_mask_bytes_) store_ = std::make_unique<MaskStore>();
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
    const bool whole = simpler != state && reach(simpler, slice) == kSliceChars;
    if (const auto chars = whole ? kSliceChars : reach(state, slice)) {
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

// "Any key but the declared ones" has a state for each prefix of those. None needs a visit:
// leaving finitely many strings out of an endless repeat removes no prefix of it.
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
std::optional<std::size_t> Lexer::reach(Expr state, std::size_t slice) {
  std::vector<Expr> frontier{state};
  std::vector<Expr> next;
  bool can_end = false;  // Then a longer token may be allowed by what follows the lexeme.
  for (std::size_t chars = 0; chars < kSliceChars; ++chars) {
    bool complete = true;
    next.clear();
    for (const Expr from : frontier) {
      const Fan out = fan(from, slice);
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

Lexer::Fan Lexer::fan(Expr state, std::size_t slice) {
  const std::uint64_t key = pair_key(state, slice);
  if (const std::uint32_t id = fan_ids_.find(key); id != kAbsent) return fans_[id];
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
    if (next != previous || tail != previous_tail) fan_tail(next, tail, successors);
    previous = next;
    previous_tail = tail;
  }
  sort_unique(successors);
  const bool complete = successors.front() != kNothing;
  expressions_.budget().charge(sizeof(Fan) + IdTable::kBytesPerId);
  fans_.push_back({arena_.copy<Expr>(std::span(successors).subspan(complete ? 0 : 1)), complete});
  fan_ids_.insert(key, fans_.size() - 1);
  return fans_.back();
}

void Lexer::fan_tail(Expr state, Utf8Tail tail, std::vector<Expr>& successors) {
  if (tail.size == 0 || state == kNothing) {
    successors.push_back(state);
    return;
  }
  Expr previous = kAbsent;
  for (unsigned byte = tail.first_low; byte <= tail.first_high; ++byte) {
    const Expr next = automaton_.step(state, byte);
    if (next != previous) fan_tail(next, {.size = tail.size - 1}, successors);
    previous = next;
  }
}

}  // namespace lockstep::grammar
