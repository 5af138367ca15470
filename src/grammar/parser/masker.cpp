#include "grammar/parser/masker.h"

#include "lockstep/constraint.h"

namespace lockstep::grammar {
namespace {

void allow_set(std::span<std::uint64_t> mask, const TokenSet& tokens) {
  allow_all(mask, tokens.mask);
  for (const Token token : tokens.list) allow_token(mask, token);
}

}  // namespace

Masker::Masker(Parser& parser, Lexer& lexer)
    : parser_(parser), lexer_(lexer), arena_(lexer.expressions().budget()) {}

void Masker::allow_text_tokens(Position position, std::span<std::uint64_t> mask) {
  const std::span<const Thread> threads = parser_.threads(position);
  for (auto thread = threads.begin(); thread != threads.end();) {
    const Expr state = thread->state;
    followers_.clear();
    for (; thread != threads.end() && thread->state == state; ++thread) {
      followers_.push_back(thread->then);
    }
    const LexemeMask lexeme = lexer_.mask(state);
    allow_set(mask, lexeme.inside);
    if (!lexeme.exits.empty()) allow_set(mask, crossing(lexeme, parser_.after(followers_)));
  }
  for (const auto& [token, twin] : lexer_.index().twins()) {
    if (mask_allows(mask, token)) allow_token(mask, twin);
  }
}

TokenSet Masker::crossing(const LexemeMask& lexeme, Position after) {
  const std::uint64_t key = pair_key(lexeme.id, after);
  if (const std::uint32_t id = crossing_ids_.find(key); id != kAbsent) return crossings_[id];
  const ByteSet first = parser_.first_bytes(after);
  stack_.clear();
  tokens_.clear();
  for (const auto& [byte, nodes] : lexeme.exits) {
    const Position next = first.has(byte) ? parser_.step(after, byte) : kDeadEnd;
    if (next == kDeadEnd) continue;
    for (const std::uint32_t node : nodes) stack_.emplace_back(node, next);
    walk(*lexeme.trie);
  }
  lexer_.expressions().budget().charge(sizeof(TokenSet) + IdTable::kBytesPerId);
  crossings_.push_back(lexer_.keep({}, tokens_, arena_));
  crossing_ids_.insert(key, crossings_.size() - 1);
  return crossings_.back();
}

void Masker::walk(const TokenTrie& trie) {
  while (!stack_.empty()) {
    const auto [index, position] = stack_.back();
    stack_.pop_back();
    const TokenTrie::Node& node = trie[index];
    if (node.token >= 0) tokens_.push_back(node.token);
    if (node.child_count == 0) continue;
    const ByteSet first = parser_.first_bytes(position);
    const std::uint32_t end = node.first_child + node.child_count;
    for (std::uint32_t child = node.first_child; child < end; ++child) {
      if (!first.has(trie[child].byte)) continue;
      const Position next = parser_.step(position, trie[child].byte);
      if (next != kDeadEnd) stack_.emplace_back(child, next);
    }
  }
}

}  // namespace lockstep::grammar
