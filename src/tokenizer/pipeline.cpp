#include "tokenizer/pipeline.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "text/unicode.h"
#include "tokenizer/passage_cache.h"

namespace lockstep::tokenizer {
namespace {

bool is_within(std::span<const text::Range> ranges, text::Range part) {
  const auto around = std::partition_point(ranges.begin(), ranges.end(),
                                           [&](text::Range range) { return range.end < part.end; });
  return around != ranges.end() && around->begin <= part.begin;
}

bool touches_word(std::string_view text, text::Range range) {
  return (range.begin > 0 &&
          text::is_word_character(text::character_before(text, range.begin).code)) ||
         (range.end < text.size() &&
          text::is_word_character(text::character_at(text, range.end).code));
}

/// Appends the longest token at each place of `word`. False, with nothing appended, if the word is
/// too long or some part of it has no token.
bool encode_wordpiece(const Vocabulary& vocabulary, const WordModel& model, std::string_view word,
                      std::vector<Token>& out);

bool encode_wordpiece(const Vocabulary& vocabulary, const WordModel& model, std::string_view word,
                      std::vector<Token>& out) {
  const std::size_t continuations =
      std::count_if(word.begin(), word.end(), text::is_continuation_byte);
  if (word.size() - continuations > model.max_word_characters) return false;
  const std::size_t first = out.size();
  for (std::string_view prefix; !word.empty(); prefix = model.continuing_prefix) {
    std::string candidate = std::string(prefix).append(word);
    std::optional<Token> token;
    while (candidate.size() > prefix.size() && !(token = vocabulary.find_ordinary(candidate))) {
      candidate.resize(candidate.size() -
                       text::character_before(candidate, candidate.size()).length);
    }
    if (!token) {
      out.resize(first);
      return false;
    }
    out.push_back(*token);
    word.remove_prefix(candidate.size() - prefix.size());
  }
  return true;
}

// A long text is normalised in slices of about this size where that gives the same tokens.
constexpr std::size_t kSliceBytes = std::size_t{1} << 16;

// Holds for BERT's pipeline, whose normalisers make many passes over the text.
bool can_split_at_spaces(const Definition& definition) {
  if (definition.pre_tokenizers.empty()) return false;
  const auto marks_the_start = [](const PreTokenizer& step) {
    return step.scheme == PrependScheme::first;
  };
  const PreTokenizer& first = definition.pre_tokenizers.front();
  return first.type == PreTokenizer::Type::split && !first.pattern.is_literal() &&
         first.pattern.source() == R"(\s+)" && first.behavior == SplitBehavior::removed &&
         !first.invert && std::ranges::all_of(definition.normalizers, keeps_words_apart) &&
         std::ranges::none_of(definition.pre_tokenizers, marks_the_start) &&
         std::ranges::none_of(definition.added, &AddedToken::normalized);
}

std::string_view text_in(std::string_view text, text::Range range) {
  return text.substr(range.begin, range.end - range.begin);
}

// The parts of `ranges` that lie in `window`, counted from its start.
std::vector<text::Range> clip_ranges(std::span<const text::Range> ranges, text::Range window) {
  std::vector<text::Range> clipped;
  auto range = std::partition_point(ranges.begin(), ranges.end(),
                                    [&](text::Range one) { return one.end <= window.begin; });
  for (; range != ranges.end() && range->begin < window.end; ++range) {
    clipped.push_back({std::max(range->begin, window.begin) - window.begin,
                       std::min(range->end, window.end) - window.begin});
  }
  return clipped;
}

// Normalises trusted and other text apart, and moves `trusted` to match.
std::string normalize_apart(std::span<const Normalizer> steps, std::string_view text,
                            std::vector<text::Range>& trusted) {
  if (trusted.empty()) return normalize(steps, text);
  std::string out;
  std::size_t done = 0;
  const auto advance = [&](std::size_t end) {
    out += normalize(steps, text_in(text, {done, end}), {done == 0, end == text.size()});
    done = end;
    return out.size();
  };
  for (text::Range& range : trusted) {
    range.begin = advance(range.begin);
    range.end = advance(range.end);
  }
  advance(text.size());
  return out;
}

void check_encodable(std::string_view text) {
  if (text.size() > kMaxEncodeBytes) {
    fail(ErrorKind::limit_exceeded, "the text has {} bytes; the limit is {}", text.size(),
         kMaxEncodeBytes);
  }
  if (const std::size_t valid = valid_utf8_length(text); valid < text.size()) {
    fail(ErrorKind::invalid_argument, "the text is not UTF-8 (byte 0x{:02X} at offset {})",
         static_cast<std::uint8_t>(text[valid]), valid);
  }
}

}  // namespace

AddedTokenFinder::AddedTokenFinder(const Definition& definition, bool normalized) {
  std::vector<std::string> texts;
  for (const AddedToken& token : definition.added) {
    const std::string_view spelling = definition.vocabulary.spelling(token.id);
    // Part of a character would cut one in two.
    if (token.normalized != normalized || valid_utf8_length(spelling) < spelling.size()) continue;
    texts.push_back(normalized ? normalize(definition.normalizers, spelling)
                               : std::string(spelling));
    if (texts.back().size() > kMaxAddedTokenBytes) {
      fail(ErrorKind::limit_exceeded, "added token {} has {} bytes; the limit is {}", token.id,
           texts.back().size(), kMaxAddedTokenBytes);
    }
    entries_.push_back(
        {token, texts.back().size(), is_control(definition.vocabulary.kind(token.id))});
  }
  automaton_ = text::StringAutomaton(std::vector<std::string_view>(texts.begin(), texts.end()));
}

bool AddedTokenFinder::has_control() const {
  return std::any_of(entries_.begin(), entries_.end(),
                     [](const Entry& entry) { return entry.control; });
}

const AddedTokenFinder::Entry* AddedTokenFinder::longest_at(
    std::string_view text, std::size_t begin, std::span<const text::Range> trusted) const {
  const Entry* longest = nullptr;
  text::StringAutomaton::State state = text::StringAutomaton::kStart;
  for (std::size_t end = begin + 1; end <= text.size(); ++end) {
    state = automaton_.next(state, text[end - 1]);
    const text::StringAutomaton::Node& node = automaton_[state];
    if (node.length != end - begin) break;
    if (node.match == text::StringAutomaton::kNoString) continue;
    const Entry& entry = entries_[node.match];
    if (entry.length == node.length && (!entry.control || is_within(trusted, {begin, end}))) {
      longest = &entry;
    }
  }
  return longest;
}

std::optional<AddedTokenFinder::Found> AddedTokenFinder::find(
    std::string_view text, std::size_t offset, std::span<const text::Range> trusted) const {
  if (entries_.empty()) return std::nullopt;
  for (std::size_t at = offset; at < text.size();) {
    constexpr auto kStart = text::StringAutomaton::kStart;
    const bool may_begin = automaton_.next(kStart, text[at]) != kStart;
    const Entry* entry = may_begin ? longest_at(text, at, trusted) : nullptr;
    if (entry == nullptr) {
      ++at;
      continue;
    }
    text::Range range{at, at + entry->length};
    at = range.end;
    if (entry->token.single_word && touches_word(text, range)) continue;
    if (entry->token.lstrip) {
      range.begin = offset + text::skip_white_space_back(text.substr(offset), range.begin - offset);
    }
    if (entry->token.rstrip) range.end = text::skip_white_space(text, range.end);
    return Found{range, entry->token.id};
  }
  return std::nullopt;
}

ForeignSplitter::ForeignSplitter(const Definition& definition)
    : vocabulary_(definition.vocabulary), model_(*definition.foreign) {
  for (const TokenKind kind : {TokenKind::normal, TokenKind::byte}) {
    for (Token token = 0; vocabulary_.contains(token); ++token) {
      if (vocabulary_.kind(token) != kind) continue;
      ordinary_.emplace(model_.pieces[token], token);
      longest_ = std::max(longest_, model_.pieces[token].size());
    }
  }
}

void ForeignSplitter::encode(std::string_view text, std::vector<Token>& out) const {
  std::vector<Token> tokens;
  model_.encode(text, tokens);
  for (const Token token : tokens) {
    // The other library takes some of our control tokens for ordinary added ones.
    if (vocabulary_.kind(token) == TokenKind::control) {
      spell(model_.pieces[token], out);
    } else {
      out.push_back(token);
    }
  }
}

void ForeignSplitter::encode_continuation(std::string_view text, std::vector<Token>& out) const {
  std::vector<Token> tokens;
  encode(text, tokens);
  std::string joined;
  for (const Token token : tokens) joined += model_.pieces[token];
  if (joined != text) return spell(text, out);  // it was normalised, or got a space in front
  out.insert(out.end(), tokens.begin(), tokens.end());
}

void ForeignSplitter::spell(std::string_view text, std::vector<Token>& out) const {
  std::size_t dropped = 0;
  while (!text.empty()) {
    std::size_t size = std::min(longest_, text.size());
    while (size > 0 && !ordinary_.contains(text.substr(0, size))) --size;
    if (size > 0) out.push_back(ordinary_.at(text.substr(0, size)));
    dropped += size == 0 ? 1 : 0;
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  if (dropped > 0) {
    notify(LogLevel::warning, "the vocabulary has no token for {} bytes, which are left out",
           dropped);
  }
}

Pipeline::Pipeline(const Definition& definition)
    : definition_(definition),
      raw_tokens_(definition, /*normalized=*/false),
      normalized_tokens_(definition, /*normalized=*/true),
      normalized_control_(normalized_tokens_.has_control()),
      splits_at_spaces_(can_split_at_spaces(definition)),
      continuation_steps_(without_metaspace(definition.pre_tokenizers)),
      bpe_(definition.vocabulary, definition.model) {
  if (definition.foreign) foreign_.emplace(definition);
  if (definition.model.type == WordModel::Type::unigram) {
    unigram_.emplace(definition.vocabulary, definition.model);
  }
}

// Appends the tokens that `finder` finds, and passes each range between them to `handle`.
template <class Handle>
void Pipeline::split_at_added(const AddedTokenFinder& finder, std::string_view text,
                              std::span<const text::Range> trusted, Call& call, Handle handle) {
  std::size_t offset = 0;
  while (const auto found = finder.find(text, offset, trusted)) {
    if (found->range.begin > offset) handle(text::Range{offset, found->range.begin});
    call.out.push_back(found->token);
    call.spend(found->range.end - found->range.begin, call.out.size() - 1);
    offset = found->range.end;
  }
  if (offset < text.size()) handle(text::Range{offset, text.size()});
}

void Pipeline::encode(std::string_view text, std::span<const text::Range> trusted,
                      TokenBudget* budget, std::vector<Token>& out, PassageStore store) const {
  check_encodable(text);
  Call call{.out = out, .budget = budget};
  try {
    split_at_added(raw_tokens_, text, trusted, call, [&](text::Range part) {
      if (normalized_control_) {
        encode_between_added(text_in(text, part), clip_ranges(trusted, part), part.begin == 0,
                             call);
      } else {
        encode_passage(text_in(text, part), part.begin == 0, store, call);
      }
    });
  } catch (const TokenBudget::Spent&) {  // NOLINT(bugprone-empty-catch): `out` has enough tokens
  }
  call.report_dropped();
}

void Pipeline::encode_continuation(std::string_view text, std::vector<Token>& out) const {
  check_encodable(text);
  if (foreign_) return foreign_->encode_continuation(text, out);
  Call call{.out = out};
  const WordHandler handle = [&](std::string_view word) { encode_word(word, call); };
  const bool has_sign = definition_.decoder.type == Decoder::Type::metaspace;
  const std::string_view sign = has_sign ? std::string_view(definition_.decoder.sign) : " ";
  while (true) {
    const std::size_t end = has_sign ? text.find(sign) : std::string_view::npos;
    pre_tokenize(continuation_steps_,
                 replace_matches(text.substr(0, end), text::Pattern::literal(" "), sign), false,
                 handle);
    if (end == std::string_view::npos) break;
    // A sign in the text itself would come back as a space.
    bpe_.encode_bytes(sign, call.scratch, out);
    text.remove_prefix(end + sign.size());
  }
  call.report_dropped();
}

Pipeline::SeenWord* Pipeline::Call::place_of(std::string_view word) {
  // A short text would not repay the making of the table.
  constexpr std::size_t kWordsBefore = 256;
  constexpr std::size_t kPlaces = 4096;
  constexpr std::size_t kLongestWord = 32;  // in bytes
  if (++words <= kWordsBefore || word.empty() || word.size() > kLongestWord) return nullptr;
  seen.resize(kPlaces);
  return &seen[std::hash<std::string_view>{}(word) % kPlaces];
}

void Pipeline::Call::spend(std::size_t bytes, std::size_t first) const {
  if (budget != nullptr) budget->spend(bytes, out.size() - first);
}

bool Pipeline::Call::is_worth_a_bound(std::string_view part) const {
  return budget != nullptr && part.size() > kSliceBytes && budget->may_refuse(part.size());
}

void Pipeline::Call::report_dropped() const {
  if (scratch.dropped_characters > 0) {
    notify(LogLevel::warning, "the vocabulary has no token for {} characters, which are left out",
           scratch.dropped_characters);
  }
}

// The other library takes a text whole. Cutting it changes only a few tokens at each cut, so half
// of the tokens of its slices is a safe lower bound.
void Pipeline::encode_foreign(const ForeignSplitter& foreign, std::string_view text, Call& call) {
  const std::size_t sampled = call.is_worth_a_bound(text) ? text.size() : 0;
  for (std::size_t begin = 0, end = 0, least = 0; begin < sampled; begin = end) {
    end = std::min(begin + kSliceBytes, text.size());
    while (end < text.size() && text::is_continuation_byte(text[end])) ++end;
    std::vector<Token> slice;
    foreign.encode(text_in(text, {begin, end}), slice);
    call.budget->foresee(end, least += slice.size() / 2);
  }
  const std::size_t first = call.out.size();
  foreign.encode(text, call.out);
  call.spend(text.size(), first);
}

void Pipeline::encode_in_slices(std::string_view text, Call& call) const {
  const WordHandler handle = [&](std::string_view word) { encode_word(word, call); };
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = std::min(text.find_first_of(" \n", begin + kSliceBytes), text.size());
    pre_tokenize(definition_.pre_tokenizers,
                 normalize(definition_.normalizers, text_in(text, {begin, end})), false, handle);
  }
}

void Pipeline::encode_passage(std::string_view text, bool at_start, PassageStore store,
                              Call& call) const {
  // Another library's warnings could not be given again for a passage from the cache.
  if (store.cache == nullptr || foreign_ || text.size() < PassageCache::kMinPassageBytes ||
      text.size() > PassageCache::kMaxPassageBytes) {
    return encode_between_added(text, {}, at_start, call);
  }
  std::string key = PassageCache::key_of(store.tenant, text, at_start);
  const std::size_t first = call.out.size();
  if (store.cache->append_to(call.out, key)) return call.spend(text.size(), first);
  encode_between_added(text, {}, at_start, call);
  if (call.scratch.dropped_characters > 0) return;
  store.cache->add(std::move(key), std::span(call.out).subspan(first));
}

void Pipeline::encode_between_added(std::string_view text, std::vector<text::Range> trusted,
                                    bool at_start, Call& call) const {
  if (foreign_) return encode_foreign(*foreign_, text, call);
  if (splits_at_spaces_) return encode_in_slices(text, call);
  std::string normal;
  if (!definition_.normalizers.empty()) {
    normal = normalize_apart(definition_.normalizers, text, trusted);
    text = normal;
  }
  const WordHandler handle = [&](std::string_view word) { encode_word(word, call); };
  split_at_added(normalized_tokens_, text, trusted, call, [&](text::Range part) {
    pre_tokenize(definition_.pre_tokenizers, text_in(text, part), at_start && part.begin == 0,
                 handle);
  });
}

void Pipeline::encode_word(std::string_view word, Call& call) const {
  const std::size_t first = call.out.size();
  SeenWord* seen = call.place_of(word);
  if (seen != nullptr && seen->text == word) {
    for (std::size_t i = 0; i < seen->count; ++i) call.out.push_back(call.out[seen->first + i]);
  } else {
    const std::size_t dropped = call.scratch.dropped_characters;
    append_word(word, call);
    // A character that is left out must be counted each time that it comes.
    if (seen != nullptr && call.scratch.dropped_characters == dropped) {
      *seen = {std::string(word), first, call.out.size() - first};
    }
  }
  call.spend(word.size(), first);
}

void Pipeline::append_word(std::string_view word, Call& call) const {
  const WordModel& model = definition_.model;
  if (model.type == WordModel::Type::wordpiece) {
    if (encode_wordpiece(definition_.vocabulary, model, word, call.out)) return;
  } else if (model.type == WordModel::Type::whole_words) {
    if (const auto token = definition_.vocabulary.find_ordinary(word)) {
      return call.out.push_back(*token);
    }
  } else {
    // The bound depends only on the vocabulary, so it holds for Unigram too.
    if (call.is_worth_a_bound(word)) call.budget->foresee(word.size(), bpe_.least_tokens(word));
    if (unigram_) return unigram_->encode(word, call.paths, call.out);
    return bpe_.encode(word, call.scratch, call.out);
  }
  if (!model.unknown) {
    fail(ErrorKind::invalid_argument,
         "the vocabulary cannot spell \"{:.80}\" and has no unknown token", word);
  }
  call.out.push_back(*model.unknown);
}

}  // namespace lockstep::tokenizer
