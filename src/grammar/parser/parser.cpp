#include "grammar/parser/parser.h"

#include <algorithm>
#include <utility>

namespace lockstep::grammar {

Chart::Chart(const Grammar& grammar, Budget& budget)
    : grammar_(grammar), budget_(budget), arena_(budget), kernels_(budget) {}

ItemId Chart::start() { return intern({.node = kStart}); }

ItemId Chart::intern(const Item& item) {
  const std::uint64_t frame = scramble(pair_key(item.origin, item.callee)) + item.progress.place;
  const std::uint64_t hash = scramble(scramble(frame) + pair_key(item.node, item.progress.count));
  const ItemId found = item_ids_.find(hash, [&](ItemId id) { return items_[id] == item; });
  if (found != kAbsent) return found;
  budget_.charge(sizeof(Item) + sizeof(round_) + IdTable::kBytesPerId);
  const auto id = static_cast<ItemId>(items_.size());
  items_.push_back(item);
  reached_in_.push_back(0);
  item_ids_.insert(hash, id);
  return id;
}

void Chart::reach(ItemId item) {
  budget_.spend(1);
  ++steps_;
  if (std::exchange(reached_in_[item], round_) != round_) pending_.push_back(item);
}

std::span<const Chart::Call> Chart::callers(const Item& item) const {
  const std::span<const Call> calls = sets_[item.origin].calls;
  return {std::ranges::lower_bound(calls, item.callee, {}, &Call::callee),
          std::ranges::upper_bound(calls, item.callee, {}, &Call::callee)};
}

// Replaces each return item by the callers that it resumes. A return names the set in which its
// node began, so it would chain each set to the one before, and no set could be reused.
std::span<const ItemId> Chart::without_returns(std::span<const ItemId> kernel) {
  resolved_.clear();
  for (const ItemId id : kernel) {
    const Item& item = items_[id];
    if (item.node != kReturn || item.origin == kAbsent) {
      resolved_.push_back(id);
      continue;
    }
    const std::span<const Call> calls = callers(item);
    budget_.spend(calls.size());
    for (const Call& call : calls) resolved_.push_back(call.then);
  }
  sort_unique(resolved_);
  return resolved_;
}

Chart::SetId Chart::close(std::span<const ItemId> kernel) {
  kernel = without_returns(kernel);
  const SetId set = kernels_.intern(kernel);
  if (set == sets_.size()) sets_.emplace_back();
  if (sets_[set].closed) return set;
  const std::uint64_t steps_before = steps_;
  ++round_;
  pending_.clear();
  scans_.clear();
  calls_.clear();
  for (const ItemId item : kernel) reach(item);
  while (!pending_.empty()) {
    const Item item = items_[pending_.back()];
    pending_.pop_back();
    if (item.node == kReturn) {
      finish(item, set);
    } else if (item.node == kStart) {
      take(item, {.child = grammar_.root, .last = true}, set);
    } else {
      list_moves(grammar_.nodes[item.node], item.progress, moves_);
      for (const Move& move : moves_) take(item, move, set);
    }
  }
  sort_unique(calls_);
  sets_[set] = {true, arena_.copy<Scan>(scans_), arena_.copy<Call>(calls_), steps_ - steps_before};
  return set;
}

void Chart::finish(const Item& item, SetId set) {
  if (item.origin == kAbsent) {
    scans_.push_back({kEndOfText, kAbsent});
  } else if (item.origin != set) {  // take() has already passed over a callee that matched no text.
    for (const Call& call : callers(item)) reach(call.then);
  }
}

void Chart::take(const Item& item, const Move& move, SetId set) {
  const Node& child = grammar_.nodes[move.child];
  const bool terminal = child.kind < NodeKind::sequence;
  if (move.last && !terminal) {
    reach(intern({move.child, item.origin, item.callee}));
    return;
  }
  const ItemId then = move.last ? intern({kReturn, item.origin, item.callee})
                                : intern({item.node, item.origin, item.callee, move.next});
  if (!terminal) {
    calls_.push_back({move.child, then});
    reach(intern({move.child, set, move.child}));
  } else if (move.child != kNoText) {
    scans_.push_back({move.child, then});
  }
  // An empty repetition is skipped, since it would only count up to the repeat's bound.
  if (child.nullable && (move.last || grammar_.nodes[item.node].kind != NodeKind::repeat)) {
    reach(then);
  }
}

Parser::Parser(const Grammar& grammar, Lexer& lexer)
    : grammar_(grammar),
      lexer_(lexer),
      budget_(lexer.expressions().budget()),
      chart_(grammar, budget_),
      lists_(budget_) {
  intern(started_);
  started_.push_back({Chart::kEndOfText, kAbsent});
  intern(started_);
}

Position Parser::intern(std::vector<Thread>& threads) {
  budget_.spend(threads.size());
  sort_unique(threads);
  const Position position = lists_.intern(threads);
  if (position < positions_.size()) return position;
  std::span<const Thread> rest = lists_[position];
  PositionData& data = positions_.emplace_back();
  std::vector<Scan> tokens;
  for (; !rest.empty() && rest.back().state >= kNotLexeme; rest = rest.first(rest.size() - 1)) {
    if (rest.back().state == Chart::kEndOfText) {
      data.can_end = true;
    } else if (rest.back().state == kCharacter) {
      data.character = rest.back().then;
    } else {
      tokens.push_back({rest.back().state - kNotLexeme, rest.back().then});
    }
  }
  data.threads = rest;
  data.tokens = std::move(tokens);
  budget_.charge(sizeof(PositionData) + data.tokens.size() * sizeof(Scan));
  return position;
}

Position Parser::after(std::span<const ItemId> items) {
  const Chart::SetId set = chart_.close(items);
  if (set >= set_positions_.size()) set_positions_.resize(set + 1, kAbsent);
  if (set_positions_[set] != kAbsent) return set_positions_[set];
  started_.clear();
  start_threads(set, Gap::outside, false, started_);
  return set_positions_[set] = intern(started_);
}

Expr Parser::imported(Expr expr) {
  return lexer_.expressions().import(grammar_.expressions, expr, imported_);
}

void Parser::start_threads(Chart::SetId set, Gap gap, bool yields, std::vector<Thread>& threads) {
  for (const auto& [terminal, then] : chart_.scans(set)) {
    if (terminal == Chart::kEndOfText) {
      threads.push_back({terminal, then});
      continue;
    }
    const Node& node = grammar_.nodes[terminal];
    if (node.kind != NodeKind::lexeme) {
      threads.push_back({terminal | kNotLexeme, then});
    } else if (node.expr != kEmpty) {
      threads.push_back({imported(node.expr), then, node.lexing,
                         yields && node.lexing != Lexing::free, node.scope});
    }
    if (!is_greedy(node.lexing)) continue;
    const Scope& scope = grammar_.scopes[node.scope];
    const bool ignores = gap == Gap::inside || (gap == Gap::outside && scope.ignores_at_start);
    if (scope.ignored <= kEmpty) continue;
    if (ignores) {
      threads.push_back({imported(scope.ignored), set, Lexing::ignored, yields, node.scope});
    } else if (gap == Gap::outside && node.nullable && node.expr != kEmpty) {
      // If no lexeme takes the first character, this one matches no text, and the start is over.
      std::vector<Thread> next;
      start_threads(chart_.close(std::array{then}), Gap::inside, true, next);
      std::erase_if(next, [](Thread thread) { return thread.lexing != Lexing::ignored; });
      threads.insert(threads.end(), next.begin(), next.end());
    }
  }
}

// The position made of moved_ and of all that follows from ended_.
Position Parser::advance() {
  if (!ended_.empty()) {
    sort_unique(ended_);
    const Position next = after(ended_);
    if (moved_.empty()) return next;
    moved_.insert(moved_.end(), lists_[next].begin(), lists_[next].end());
  }
  return intern(moved_);
}

Position Parser::step(Position from, std::uint8_t byte) {
  const std::uint64_t key = pair_key(from, byte);
  if (const Position known = steps_.find(key); known != kAbsent) return known;
  budget_.charge(IdTable::kBytesPerId);
  return steps_.insert(key, make_step(from, byte));
}

Position Parser::make_step(Position from, std::uint8_t byte) {
  budget_.spend(threads(from).size());
  if (!grammar_.scopes.empty()) return step_greedily(from, byte);
  moved_.clear();
  ended_.clear();
  for (const Thread& thread : threads(from)) {
    const Expr next = lexer_.automaton().step(thread.state, byte);
    if (next == kNothing) continue;
    if (next != kEmpty) moved_.push_back({next, thread.then});
    if (lexer_.expressions().nullable(next)) ended_.push_back(thread.then);
  }
  return advance();
}

Position Parser::step(Position from, std::string_view bytes) {
  for (std::size_t at = 0; at < bytes.size() && from != kDeadEnd; ++at) {
    from = step(from, static_cast<std::uint8_t>(bytes[at]));
  }
  return from;
}

Position Parser::step_token(Position from, Token token, std::string_view text) {
  const Position as_text = text.empty() ? kDeadEnd : step(from, text);
  if (token_scans(from).empty()) return as_text;
  moved_.assign(lists_[as_text].begin(), lists_[as_text].end());
  ended_.clear();
  Gap gap = Gap::outside;
  for (const auto& [terminal, then] : token_scans(from)) {
    const Node& node = grammar_.nodes[terminal];
    const bool named = std::ranges::binary_search(grammar_.named_tokens, token);
    const bool other = node.token != token && (named || lexer_.index().is_text(token));
    if (node.kind == NodeKind::token ? node.token != token : !other) continue;
    ended_.push_back(then);
    if (node.lexing != Lexing::free) gap = Gap::inside;
  }
  if (gap == Gap::outside) return advance();
  sort_unique(ended_);
  start_threads(chart_.close(ended_), gap, false, moved_);
  return intern(moved_);
}

ByteSet Parser::first_bytes(Position position) {
  PositionData& data = positions_[position];
  if (!data.first_known) {
    for (const Thread& thread : data.threads) {
      data.first = data.first | lexer_.automaton().first_bytes(thread.state);
    }
    data.first_known = true;
  }
  return data.first;
}

std::uint64_t Parser::ambiguity(Position position) {
  std::optional<std::uint64_t>& steps = positions_[position].ambiguity;
  if (!steps) {
    ended_.clear();
    for (const Thread& thread : lists_[position]) {
      if (thread.state < kCharacter && thread.lexing != Lexing::ignored)
        ended_.push_back(thread.then);
    }
    sort_unique(ended_);
    steps = chart_.steps(chart_.close(ended_));
  }
  return *steps;
}

}  // namespace lockstep::grammar
