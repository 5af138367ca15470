#include "text/encoder.h"

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "text/wordpiece.h"

namespace lockstep::text {
namespace {

// Appends the tokens that `finder` finds, and passes each range between them to `handle`.
template <class Handle>
void split_at_added(const AddedTokenFinder& finder, std::string_view text,
                    std::span<const Range> trusted, std::vector<Token>& out, Handle handle) {
  std::size_t offset = 0;
  while (const auto found = finder.find(text, offset, trusted)) {
    if (found->range.begin > offset) handle(Range{offset, found->range.begin});
    out.push_back(found->token);
    offset = found->range.end;
  }
  if (offset < text.size()) handle(Range{offset, text.size()});
}

std::string_view text_in(std::string_view text, Range range) {
  return text.substr(range.begin, range.end - range.begin);
}

// The parts of `ranges` that lie in `window`, counted from its start.
std::vector<Range> clip_ranges(std::span<const Range> ranges, Range window) {
  std::vector<Range> clipped;
  auto range = std::partition_point(ranges.begin(), ranges.end(),
                                    [&](Range one) { return one.end <= window.begin; });
  for (; range != ranges.end() && range->begin < window.end; ++range) {
    clipped.push_back({std::max(range->begin, window.begin) - window.begin,
                       std::min(range->end, window.end) - window.begin});
  }
  return clipped;
}

// Normalises trusted and other text apart, and moves `trusted` to match.
std::string normalize_apart(std::span<const Normalizer> steps, std::string_view text,
                            std::vector<Range>& trusted) {
  std::string out;
  std::size_t done = 0;
  const auto advance = [&](std::size_t end) {
    out += normalize(steps, text_in(text, {done, end}), {done == 0, end == text.size()});
    done = end;
    return out.size();
  };
  for (Range& range : trusted) {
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
      continuation_steps_(without_metaspace(definition.pre_tokenizers)),
      bpe_(definition.vocabulary, definition.model) {
  if (definition.foreign) foreign_.emplace(definition);
}

void Encoder::encode(std::string_view text, std::span<const Range> trusted,
                     std::vector<Token>& out) const {
  check_encodable(text);
  Job job{.out = out};
  split_at_added(raw_tokens_, text, trusted, out, [&](Range part) {
    encode_between_added(text_in(text, part),
                         normalized_control_ ? clip_ranges(trusted, part) : std::vector<Range>(),
                         part.begin == 0, job);
  });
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
                 replace_matches(text.substr(0, end), Pattern::literal(" "), sign), false, handle);
    if (end == std::string_view::npos) break;
    // A sign in the text itself would come back as a space.
    bpe_.encode_bytes(sign, job.scratch, out);
    text.remove_prefix(end + sign.size());
  }
  job.report_dropped();
}

void Encoder::Job::report_dropped() const {
  if (scratch.dropped_characters > 0) {
    notify(LogLevel::warning, "the vocabulary has no token for {} characters, which are left out",
           scratch.dropped_characters);
  }
}

void Encoder::encode_between_added(std::string_view text, std::vector<Range> trusted, bool at_start,
                                   Job& job) const {
  if (foreign_) return foreign_->encode(text, job.out);
  const std::string normal = normalize_apart(definition_.normalizers, text, trusted);
  const WordHandler handle = [&](std::string_view word) { encode_word(word, job); };
  split_at_added(normalized_tokens_, normal, trusted, job.out, [&](Range part) {
    pre_tokenize(definition_.pre_tokenizers, text_in(normal, part), at_start && part.begin == 0,
                 handle);
  });
}

void Encoder::encode_word(std::string_view word, Job& job) const {
  const WordModel& model = definition_.model;
  if (model.type == WordModel::Type::wordpiece) {
    if (encode_wordpiece(definition_.vocabulary, model, word, job.out)) return;
  } else if (model.type == WordModel::Type::whole_words) {
    if (const auto token = definition_.vocabulary.find_ordinary(word)) {
      return job.out.push_back(*token);
    }
  } else {
    return bpe_.encode(word, job.scratch, job.out);
  }
  if (!model.unknown) {
    fail(ErrorKind::invalid_argument,
         "the vocabulary cannot spell \"{:.80}\" and has no unknown token", word);
  }
  job.out.push_back(*model.unknown);
}

}  // namespace lockstep::text
