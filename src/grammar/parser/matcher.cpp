#include "grammar/parser/matcher.h"

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "grammar/lexer/char_set.h"

namespace lockstep::grammar {
namespace {

/// Predicts the white space that continues JSON `text`, from its layout so far, and then the
/// punctuation if `next_bytes` leaves only one choice. Empty if there is no good prediction.
std::string predict_layout(std::string_view text, const ByteSet& next_bytes);

constexpr std::size_t kNowhere = std::string_view::npos;

std::string_view indent_of_line(std::string_view text, std::size_t inside) {
  const std::string_view line = text.substr(text.rfind('\n', inside) + 1);
  return line.substr(0, line.find_first_not_of(" \t"));
}

/// What each level adds to the indentation, if `text` puts members on lines of their own.
std::optional<std::string_view> indent_step(std::string_view text) {
  const std::size_t brace = text.rfind("{\n");
  const std::size_t member = text.find_first_not_of(" \t\n", brace == kNowhere ? brace : brace + 1);
  if (member == kNowhere) return text.find('\n') == kNowhere ? std::nullopt : std::optional("  ");
  const std::string_view inner = indent_of_line(text, member);
  return inner.substr(std::min(inner.size(), indent_of_line(text, brace).size()));
}

bool last_line_is_open(std::string_view text) {
  int depth = 0;
  for (const char byte : text.substr(text.rfind('\n') + 1)) {
    if (byte == '{' || byte == '[') ++depth;
    if (byte == '}' || byte == ']') depth = std::max(depth - 1, 0);
  }
  return depth > 0;
}

/// The whole gap between `text`, which does not end in whitespace, and `next`.
std::string usual_gap(std::string_view text, char next) {
  if (next == ':' || next == ',') return "";
  const std::size_t colon = text.substr(0, text.size() - 1).rfind("\":");
  std::string space = colon == kNowhere || text[colon + 2] == ' ' ? " " : "";
  if (text.back() == ':') return space;
  const auto step = indent_step(text);
  std::string line = "\n" + std::string(indent_of_line(text, text.size() - 1));
  if (text.back() == '{' || text.back() == '[') return step ? line + std::string(*step) : "";
  if (!step || last_line_is_open(text)) return text.back() == ',' ? space : "";
  if (text.back() == ',') return line;
  return line.substr(0, line.size() - std::min(step->size(), line.size() - 1));
}

std::string predict_layout(std::string_view text, const ByteSet& next_bytes) {
  const std::size_t length = text.find_last_not_of(" \t\n\r") + 1;
  if (length == 0 || !next_bytes.covers(kWhitespaceBytes) || !next_bytes.ascii()) return "";
  const std::string_view written = text.substr(length);
  text = text.substr(0, length);
  ByteSet marks = next_bytes & ~kWhitespaceBytes;
  if (text.back() == '{' || text.back() == '[') {
    const ByteSet filled = marks & ~ByteSet::of("}]");  // Few containers are empty.
    if (!filled.empty()) marks = filled;
  }
  const auto mark = marks.only();
  // Vocabularies keep the space before a number apart from it, so the space can be predicted.
  const bool number = text.back() == ':' && (kDigitBytes | ByteSet::of("-")).covers(marks);
  if (!mark && !number) return "";
  const std::string gap = usual_gap(text, static_cast<char>(mark.value_or('0')));
  const std::string predicted = gap.starts_with(written) ? gap.substr(written.size()) : "";
  return mark ? predicted + static_cast<char>(*mark) : predicted;
}

void allow_set(std::span<std::uint64_t> mask, const TokenSet& tokens) {
  allow_all(mask, tokens.mask);
  for (const Token token : tokens.list) allow_token(mask, token);
}

}  // namespace

Masker::Masker(const Grammar& grammar, Parser& parser, Lexer& lexer)
    : grammar_(grammar), parser_(parser), lexer_(lexer), arena_(lexer.expressions().budget()) {}

MaskSets Masker::text_tokens(Position position) {
  MaskSets found{.stores = {lexer_.mask_store()}};
  grammar_.scopes.empty() ? find_by_lexeme(position, found) : find_by_walking(position, found);
  return found;
}

LexemeMask Masker::add_inside(Expr state, MaskSets& found) {
  const LexemeMask lexeme = lexer_.mask(state);
  found.sets.push_back(lexeme.inside);
  if (lexer_.mask_store() != found.stores.back()) found.stores.push_back(lexer_.mask_store());
  return lexeme;
}

void Masker::find_by_lexeme(Position position, MaskSets& found) {
  const std::span<const Thread> threads = parser_.threads(position);
  for (auto thread = threads.begin(); thread != threads.end();) {
    const Expr state = thread->state;
    followers_.clear();
    for (; thread != threads.end() && thread->state == state; ++thread) {
      followers_.push_back(thread->then);
    }
    const LexemeMask lexeme = add_inside(state, found);
    if (!lexeme.exits.empty()) found.sets.push_back(crossing(lexeme, parser_.after(followers_)));
  }
}

// Where a greedy lexeme ends depends on all the others, so the parser walks the vocabulary itself.
// The lexer's cached masks still spare it the largest slice that they cover.
void Masker::find_by_walking(Position position, MaskSets& found) {
  const std::span<const Thread> threads = parser_.threads(position);
  // A lazy lexeme that is under way, or that a free one may lead to, can cut a greedy one short.
  const bool may_be_cut =
      grammar_.has_lazy_lexemes && std::ranges::any_of(threads, [](Thread one) {
        return !one.yields && one.lexing != Lexing::greedy && one.lexing != Lexing::ignored;
      });
  Expr previous = kNothing;
  for (const Thread& thread : threads) {
    if (thread.yields || (may_be_cut && is_greedy(thread.lexing))) continue;
    if (std::exchange(previous, thread.state) == thread.state) continue;
    add_inside(thread.state, found);
  }
  if (const std::uint32_t id = crossing_ids_.find(position); id != kAbsent) {
    return found.sets.push_back(crossings_[id]);
  }
  std::vector<std::uint64_t> mask(lexer_.index().text_mask().size());
  for (const TokenSet& tokens : found.sets) allow_set(mask, tokens);
  const std::span<const Slice> slices = lexer_.index().slices();
  const auto covered = std::ranges::find_if(slices, [&](const Slice& slice) {
    return std::equal(slice.masks.back().begin(), slice.masks.back().end(), mask.begin(),
                      [](std::uint64_t wanted, std::uint64_t set) { return (wanted & ~set) == 0; });
  });
  tokens_.clear();
  stack_.assign(1, {TokenTrie::kRoot, position});
  walk(covered != slices.end() ? covered->rest : lexer_.index().trie());
  std::erase_if(tokens_, [&](Token token) { return mask_allows(mask, token); });
  found.sets.push_back(keep_walked(position));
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
  return keep_walked(key);
}

TokenSet Masker::keep_walked(std::uint64_t key) {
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

CompiledGrammar::CompiledGrammar(std::shared_ptr<const Grammar> rules,
                                 std::shared_ptr<SharedLexer> lexer)
    : grammar(std::move(rules)),
      shared(std::move(lexer)),
      parser(*grammar, shared->lexer),
      masker(*grammar, parser, shared->lexer),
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
  std::shared_ptr<const MaskRecipe> recipe;
  {
    const std::scoped_lock lock(compiled_->recipes_mutex);
    const auto known = compiled_->recipes.find(position_);
    if (known != compiled_->recipes.end()) recipe = known->second;
  }
  if (recipe && recipe->limit_ambiguity == limit_ambiguity_ && *recipe->preserved == *preserved_) {
    if (const std::shared_ptr<const void> store = recipe->store.lock()) {
      return write_mask(*recipe, mask);
    }
  }
  MaskSets found;
  recipe = compiled_->shared->run([&] { return make_recipe(found); });
  write_mask(*recipe, mask);
}

// The stores in `found` keep the recipe's sets alive.
std::shared_ptr<const MaskRecipe> Matcher::make_recipe(MaskSets& found) const {
  check_ambiguity();
  const Grammar& grammar = *compiled_->grammar;
  found = compiled_->masker.text_tokens(position_);
  MaskRecipe recipe{.sets = found.sets,
                    .store = found.stores.front(),
                    .preserved = preserved_,
                    .limit_ambiguity = limit_ambiguity_};
  for (const Scan& scan : compiled_->parser.token_scans(position_)) {
    if (grammar.nodes[scan.terminal].kind == NodeKind::token) continue;
    recipe.sets.push_back({.mask = compiled_->shared->index->text_mask()});
    break;
  }
  for (const std::span<const Token> special :
       {std::span(grammar.named_tokens), std::span(*preserved_), tokenizer().end_tokens()}) {
    for (const Token token : special) {
      (after(token) != kDeadEnd ? recipe.allowed : recipe.forbidden).push_back(token);
    }
  }
  compiled_->shared->lexer.expressions().budget().charge(
      sizeof(MaskRecipe) + 2 * IdTable::kBytesPerId + recipe.sets.size() * sizeof(TokenSet) +
      (recipe.allowed.size() + recipe.forbidden.size()) * sizeof(Token));
  auto made = std::make_shared<const MaskRecipe>(std::move(recipe));
  if (found.stores.size() == 1) {
    const std::scoped_lock lock(compiled_->recipes_mutex);
    compiled_->recipes[position_] = made;
  }
  return made;
}

void Matcher::write_mask(const MaskRecipe& recipe, std::span<std::uint64_t> mask) const {
  std::ranges::fill(mask, 0);
  for (const TokenSet& tokens : recipe.sets) allow_set(mask, tokens);
  for (const auto& [token, twin] : compiled_->shared->index->twins()) {
    if (mask_allows(mask, token)) allow_token(mask, twin);
  }
  for (const Token token : recipe.allowed) allow_token(mask, token);
  for (const Token token : recipe.forbidden) forbid_token(mask, token);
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
  return compiled_->shared->run([&] { return predict_bytes(recent_output, max_bytes); });
}

std::string Matcher::predict_bytes(std::string_view recent_output, std::size_t max_bytes) const {
  Parser& parser = compiled_->parser;
  std::string text(recent_output);
  Position position = position_;
  while (text.size() - recent_output.size() < max_bytes && !parser.can_end(position)) {
    if (append_forced(position, text)) continue;
    const std::string predicted = predict_layout(text, next_bytes(position));
    position = parser.step(position, predicted);
    if (predicted.empty() || position == kDeadEnd) break;
    text += predicted;
  }
  return text.substr(recent_output.size(), max_bytes);
}

}  // namespace lockstep::grammar
