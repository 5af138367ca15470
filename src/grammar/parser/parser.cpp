#include "grammar/parser/parser.h"

namespace lockstep::grammar {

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
  if (position < places_.size()) return position;
  std::span<const Thread> rest = lists_[position];
  Place& place = places_.emplace_back();
  std::vector<Scan> tokens;
  for (; !rest.empty() && rest.back().state >= kNotLexeme; rest = rest.first(rest.size() - 1)) {
    if (rest.back().state == Chart::kEndOfText) {
      place.can_end = true;
    } else {
      tokens.push_back({rest.back().state - kNotLexeme, rest.back().then});
    }
  }
  place.threads = rest;
  place.tokens = std::move(tokens);
  budget_.charge(sizeof(Place) + place.tokens.size() * sizeof(Scan));
  return position;
}

Position Parser::after(std::span<const ItemId> items) {
  const Chart::SetId set = chart_.close(items);
  if (set >= set_positions_.size()) set_positions_.resize(set + 1, kAbsent);
  if (set_positions_[set] != kAbsent) return set_positions_[set];
  started_.clear();
  for (const auto& [terminal, then] : chart_.scans(set)) {
    Expr state = terminal | kNotLexeme;
    if (terminal != Chart::kEndOfText && grammar_.nodes[terminal].kind == NodeKind::lexeme) {
      const Expr expr = grammar_.nodes[terminal].expr;
      state = lexer_.expressions().import(grammar_.expressions, expr, imported_);
    }
    started_.push_back({state, then});
  }
  return set_positions_[set] = intern(started_);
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
  moved_.clear();
  ended_.clear();
  budget_.spend(threads(from).size());
  for (const auto& [state, then] : threads(from)) {
    const Expr next = lexer_.automaton().step(state, byte);
    if (next == kNothing) continue;
    if (next != kEmpty) moved_.push_back({next, then});
    if (lexer_.expressions().nullable(next)) ended_.push_back(then);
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
  for (const auto& [terminal, then] : token_scans(from)) {
    const Node& node = grammar_.nodes[terminal];
    const bool named = std::ranges::binary_search(grammar_.named_tokens, token);
    const bool other = node.token != token && (named || lexer_.index().is_text(token));
    if (node.kind == NodeKind::token ? node.token == token : other) ended_.push_back(then);
  }
  return advance();
}

ByteSet Parser::first_bytes(Position position) {
  Place& place = places_[position];
  if (!place.first_known) {
    for (const Thread& thread : place.threads) {
      place.first = place.first | lexer_.automaton().first_bytes(thread.state);
    }
    place.first_known = true;
  }
  return place.first;
}

std::uint64_t Parser::ambiguity(Position position) {
  std::optional<std::uint64_t>& steps = places_[position].ambiguity;
  if (!steps) {
    ended_.clear();
    for (const Thread& thread : lists_[position]) {
      if (thread.state != Chart::kEndOfText) ended_.push_back(thread.then);
    }
    sort_unique(ended_);
    steps = chart_.steps(chart_.close(ended_));
  }
  return *steps;
}

}  // namespace lockstep::grammar
