#include "grammar/parser/matcher.h"

#include <algorithm>

#include "grammar/parser/layout.h"

namespace lockstep::grammar {

CompiledGrammar::CompiledGrammar(std::unique_ptr<const Grammar> rules,
                                 std::shared_ptr<SharedLexer> lexer)
    : grammar(std::move(rules)),
      shared(std::move(lexer)),
      parser(*grammar, shared->lexer),
      masker(parser, shared->lexer),
      start(parser.start()) {}

Matcher::Matcher(std::shared_ptr<CompiledGrammar> compiled, std::vector<Token> preserved,
                 bool limit_ambiguity)
    : compiled_(std::move(compiled)),
      preserved_(std::make_shared<const std::vector<Token>>(std::move(preserved))),
      position_(compiled_->start),
      limit_ambiguity_(limit_ambiguity) {}

// Only masks are refused. A drafter also steps through text that is never generated, and an error
// there would make the result depend on speculation.
void Matcher::check_ambiguity() const {
  constexpr std::uint64_t kStepsPerNode = 8;
  const std::uint64_t limit = kMaxAmbiguitySteps + kStepsPerNode * compiled_->grammar->nodes.size();
  if (!limit_ambiguity_ || compiled_->parser.ambiguity(position_) <= limit) return;
  fail(ErrorKind::limit_exceeded,
       "the grammar is too ambiguous: it can read the output so far in so many ways that one token "
       "takes more than {} steps. Write its rules so that a text matches them in one way",
       limit);
}

Position Matcher::after(Token token) const {
  Parser& parser = compiled_->parser;
  const bool ends = tokenizer().is_end(token);
  if (ends && parser.can_end(position_)) return kFinished;
  const bool as_text = (compiled_->shared->index->is_text(token) ||
                        (!ends && std::ranges::binary_search(*preserved_, token))) &&
                       !std::ranges::binary_search(compiled_->grammar->named_tokens, token);
  return parser.step_token(position_, token, as_text ? tokenizer().piece(token) : "");
}

void Matcher::fill_mask(std::span<std::uint64_t> mask) const {
  const TokenIndex& index = *compiled_->shared->index;
  if (mask.size() < index.text_mask().size()) {
    fail(ErrorKind::invalid_argument, "a mask has {} words; the vocabulary needs {}", mask.size(),
         index.text_mask().size());
  }
  std::ranges::fill(mask, 0);
  compiled_->shared->run([&] {
    check_ambiguity();
    allow_tokens(mask);
  });
}

void Matcher::allow_tokens(std::span<std::uint64_t> mask) const {
  const Grammar& grammar = *compiled_->grammar;
  compiled_->masker.allow_text_tokens(position_, mask);
  for (const Scan& scan : compiled_->parser.token_scans(position_)) {
    if (grammar.nodes[scan.terminal].kind == NodeKind::token) continue;
    allow_all(mask, compiled_->shared->index->text_mask());
    break;
  }
  for (const std::span<const Token> special :
       {std::span(grammar.named_tokens), std::span(*preserved_), tokenizer().end_tokens()}) {
    for (const Token token : special) {
      after(token) != kDeadEnd ? allow_token(mask, token) : forbid_token(mask, token);
    }
  }
}

bool Matcher::allows(Token token) const {
  return compiled_->shared->run([&] { return after(token); }) != kDeadEnd;
}

void Matcher::accept(Token token) {
  const Position next = compiled_->shared->run([&] { return after(token); });
  if (next == kDeadEnd) {
    fail(ErrorKind::invalid_argument, "the grammar does not allow token {} here", token);
  }
  position_ = next;
}

bool Matcher::can_end() const {
  return compiled_->shared->run([&] { return compiled_->parser.can_end(position_); });
}

bool Matcher::feed(std::span<const Token> tokens, std::size_t skipped_bytes) {
  Position position = position_;
  for (const Token token : tokens) {
    const std::string_view piece = tokenizer().piece(token);
    if (piece.empty()) continue;
    const std::size_t skipped = std::min(skipped_bytes, piece.size());
    skipped_bytes -= skipped;
    position = compiled_->shared->run([&] {
      return skipped == 0 ? compiled_->parser.step_token(position, token, piece)
                          : compiled_->parser.step(position, piece.substr(skipped));
    });
    if (position == kDeadEnd) return false;
  }
  position_ = position;
  return true;
}

ByteSet Matcher::next_bytes(Position position) const {
  Automaton& automaton = compiled_->shared->lexer.automaton();
  ByteSet bytes;
  for (const Thread& thread : compiled_->parser.threads(position)) {
    (automaton.first_bytes(thread.state) & ~bytes).for_each([&](std::uint8_t byte) {
      if (automaton.step(thread.state, byte) != kNothing) bytes.add(byte);
    });
  }
  return bytes;
}

bool Matcher::append_forced(Position& position, std::string& text) const {
  Parser& parser = compiled_->parser;
  if (parser.can_end(position)) return false;
  const std::span<const Scan> scans = parser.token_scans(position);
  if (scans.empty()) {
    const auto byte = next_bytes(position).only();
    if (!byte) return false;
    text += static_cast<char>(*byte);
    position = parser.step(position, *byte);
    return true;
  }
  const std::vector<Node>& nodes = compiled_->grammar->nodes;
  const Token token = nodes[scans.front().terminal].token;
  const bool alone =
      parser.threads(position).empty() && std::ranges::all_of(scans, [&](Scan scan) {
        return nodes[scan.terminal].kind == NodeKind::token && nodes[scan.terminal].token == token;
      });
  if (!alone || tokenizer().piece(token).empty()) return false;
  text += tokenizer().piece(token);
  position = parser.step_token(position, token, "");
  return true;
}

std::string Matcher::forced_bytes(std::size_t max_bytes) const {
  std::string text;
  compiled_->shared->run([&] {
    for (Position position = position_; text.size() < max_bytes && append_forced(position, text);) {
    }
  });
  return text.substr(0, max_bytes);
}

std::string Matcher::likely_bytes(std::string_view recent_output, std::size_t max_bytes) const {
  return compiled_->shared->run([&] { return guess_bytes(recent_output, max_bytes); });
}

std::string Matcher::guess_bytes(std::string_view recent_output, std::size_t max_bytes) const {
  Parser& parser = compiled_->parser;
  std::string text(recent_output);
  Position position = position_;
  while (text.size() - recent_output.size() < max_bytes && !parser.can_end(position)) {
    if (append_forced(position, text)) continue;
    const std::string guess = guess_layout(text, next_bytes(position));
    position = parser.step(position, guess);
    if (guess.empty() || position == kDeadEnd) break;
    text += guess;
  }
  return text.substr(recent_output.size(), max_bytes);
}

}  // namespace lockstep::grammar
