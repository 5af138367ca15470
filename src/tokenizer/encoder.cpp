#include "tokenizer/encoder.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "tokenizer/wordpiece.h"

namespace lockstep::tokenizer {
namespace {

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

Encoder::Encoder(const Definition& definition)
    : definition_(definition),
      raw_tokens_(definition, /*normalized=*/false),
      normalized_tokens_(definition, /*normalized=*/true),
      normalized_control_(normalized_tokens_.has_control()),
      splits_at_spaces_(can_split_at_spaces(definition)),
      continuation_steps_(without_metaspace(definition.pre_tokenizers)),
      bpe_(definition.vocabulary, definition.model) {
  if (definition.foreign) foreign_.emplace(definition);
}

// Appends the tokens that `finder` finds, and passes each range between them to `handle`.
template <class Handle>
void Encoder::split_at_added(const AddedTokenFinder& finder, std::string_view text,
                             std::span<const text::Range> trusted, Job& job, Handle handle) {
  std::size_t offset = 0;
  while (const auto found = finder.find(text, offset, trusted)) {
    if (found->range.begin > offset) handle(text::Range{offset, found->range.begin});
    job.out.push_back(found->token);
    job.spend(found->range.end - found->range.begin, job.out.size() - 1);
    offset = found->range.end;
  }
  if (offset < text.size()) handle(text::Range{offset, text.size()});
}

void Encoder::encode(std::string_view text, std::span<const text::Range> trusted,
                     TokenBudget* budget, std::vector<Token>& out) const {
  check_encodable(text);
  Job job{.out = out, .budget = budget};
  try {
    split_at_added(raw_tokens_, text, trusted, job, [&](text::Range part) {
      encode_between_added(
          text_in(text, part),
          normalized_control_ ? clip_ranges(trusted, part) : std::vector<text::Range>(),
          part.begin == 0, job);
    });
  } catch (const TokenBudget::Spent&) {  // NOLINT(bugprone-empty-catch): `out` has enough tokens
  }
  job.report_dropped();
}

void Encoder::encode_continuation(std::string_view text, std::vector<Token>& out) const {
  check_encodable(text);
  if (foreign_) return foreign_->encode_continuation(text, out);
  Job job{.out = out};
  const WordHandler handle = [&](std::string_view word) { encode_word(word, job); };
  const bool has_sign = definition_.decoder.type == Decoder::Type::metaspace;
  const std::string_view sign = has_sign ? std::string_view(definition_.decoder.sign) : " ";
  while (true) {
    const std::size_t end = has_sign ? text.find(sign) : std::string_view::npos;
    pre_tokenize(continuation_steps_,
                 replace_matches(text.substr(0, end), text::Pattern::literal(" "), sign), false,
                 handle);
    if (end == std::string_view::npos) break;
    // A sign in the text itself would come back as a space.
    bpe_.encode_bytes(sign, job.scratch, out);
    text.remove_prefix(end + sign.size());
  }
  job.report_dropped();
}

void Encoder::Job::spend(std::size_t bytes, std::size_t first) const {
  if (budget != nullptr) budget->spend(bytes, out.size() - first);
}

bool Encoder::Job::is_worth_a_bound(std::string_view part) const {
  return budget != nullptr && part.size() > kSliceBytes && budget->may_refuse(part.size());
}

void Encoder::Job::report_dropped() const {
  if (scratch.dropped_characters > 0) {
    notify(LogLevel::warning, "the vocabulary has no token for {} characters, which are left out",
           scratch.dropped_characters);
  }
}

// The other library takes a text whole. Cutting it changes only a few tokens at each cut, so half
// of the tokens of its slices is a safe lower bound.
void Encoder::encode_foreign(const ForeignEncoder& foreign, std::string_view text, Job& job) {
  const std::size_t sampled = job.is_worth_a_bound(text) ? text.size() : 0;
  for (std::size_t begin = 0, end = 0, least = 0; begin < sampled; begin = end) {
    end = std::min(begin + kSliceBytes, text.size());
    while (end < text.size() && text::is_continuation_byte(text[end])) ++end;
    std::vector<Token> slice;
    foreign.encode(text_in(text, {begin, end}), slice);
    job.budget->foresee(end, least += slice.size() / 2);
  }
  const std::size_t first = job.out.size();
  foreign.encode(text, job.out);
  job.spend(text.size(), first);
}

void Encoder::encode_in_slices(std::string_view text, Job& job) const {
  const WordHandler handle = [&](std::string_view word) { encode_word(word, job); };
  for (std::size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = std::min(text.find_first_of(" \n", begin + kSliceBytes), text.size());
    pre_tokenize(definition_.pre_tokenizers,
                 normalize(definition_.normalizers, text_in(text, {begin, end})), false, handle);
  }
}

void Encoder::encode_between_added(std::string_view text, std::vector<text::Range> trusted,
                                   bool at_start, Job& job) const {
  if (foreign_) return encode_foreign(*foreign_, text, job);
  if (splits_at_spaces_) return encode_in_slices(text, job);
  std::string normal;
  if (!definition_.normalizers.empty()) {
    normal = normalize_apart(definition_.normalizers, text, trusted);
    text = normal;
  }
  const WordHandler handle = [&](std::string_view word) { encode_word(word, job); };
  split_at_added(normalized_tokens_, text, trusted, job, [&](text::Range part) {
    pre_tokenize(definition_.pre_tokenizers, text_in(text, part), at_start && part.begin == 0,
                 handle);
  });
}

void Encoder::encode_word(std::string_view word, Job& job) const {
  const std::size_t first = job.out.size();
  append_word(word, job);
  job.spend(word.size(), first);
}

void Encoder::append_word(std::string_view word, Job& job) const {
  const WordModel& model = definition_.model;
  if (model.type == WordModel::Type::wordpiece) {
    if (encode_wordpiece(definition_.vocabulary, model, word, job.out)) return;
  } else if (model.type == WordModel::Type::whole_words) {
    if (const auto token = definition_.vocabulary.find_ordinary(word)) {
      return job.out.push_back(*token);
    }
  } else {
    if (job.is_worth_a_bound(word)) job.budget->foresee(word.size(), bpe_.least_tokens(word));
    return bpe_.encode(word, job.scratch, job.out);
  }
  if (!model.unknown) {
    fail(ErrorKind::invalid_argument,
         "the vocabulary cannot spell \"{:.80}\" and has no unknown token", word);
  }
  job.out.push_back(*model.unknown);
}

}  // namespace lockstep::tokenizer
