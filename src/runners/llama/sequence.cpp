#include "runners/llama/sequence.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep::llama {
namespace {

template <class T>
void write_value(const model::StateWriter& write, const T& value) {
  write(std::as_bytes(std::span(&value, 1)));
}

template <class T>
T read_value(const model::StateReader& read) {
  T value{};
  read(std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

template <class T>
void write_list(const model::StateWriter& write, const std::vector<T>& list) {
  write_value<std::uint64_t>(write, list.size());
  write(std::as_bytes(std::span(list)));
}

/// In parts, so that a false size runs out of bytes before it runs out of memory.
template <class T>
std::vector<T> read_list(const model::StateReader& read) {
  const auto size = read_value<std::uint64_t>(read);
  std::vector<T> list;
  while (list.size() < size) {
    const std::size_t done = list.size();
    list.resize(done + std::min(size - done, std::max<std::uint64_t>(done, kMiB)));
    read(std::as_writable_bytes(std::span(list).subspan(done)));
  }
  return list;
}

void require(bool condition, std::string_view what) {
  if (!condition) fail(ErrorKind::invalid_file, "the saved state has {}", what);
}

}  // namespace

Anchor::Anchor(int length, Bytes state, std::size_t& total_bytes)
    : length_(length), state_(std::move(state)), total_bytes_(total_bytes) {
  total_bytes_ += state_.size();
}

Point Sequence::point(int at) const {
  Point found{at, at};
  for (const RowSpan& span : spans) {
    if (span.start < at) found.position -= span.count - span.positions;
  }
  return found;
}

int Sequence::outside_spans(int at) const {
  for (const RowSpan& span : spans) {
    if (span.start < at && at < span.start + span.count) return span.start;
  }
  return at;
}

void Sequence::shorten(int kept) {
  length = kept;
  if (anchor) since_anchor.resize(kept - anchor->length());
  std::erase_if(spans, [&](const RowSpan& span) { return span.start >= kept; });
}

void Sequence::save(const model::StateWriter& write, bool with_anchor) const {
  write_value<std::int32_t>(write, length);
  write_list(write, spans);
  if (!with_anchor) return;
  write_list(write, since_anchor);
  write_list(write, anchor->state());
}

Sequence Sequence::load(const model::StateReader& read, const model::Capabilities& caps,
                        bool with_anchor, std::size_t& anchor_bytes) {
  Sequence sequence{.length = read_value<std::int32_t>(read)};
  require(sequence.length >= 0 && sequence.length <= caps.context_length,
          fmt::format("{} tokens, and the context holds {}", sequence.length, caps.context_length));
  sequence.spans = read_list<RowSpan>(read);
  std::int64_t end = 0;
  for (const RowSpan& span : sequence.spans) {
    require(span.start >= end && span.count > 0 && span.positions > 0 &&
                span.positions <= caps.context_length,
            "a misplaced image");
    end = std::int64_t{span.start} + span.count;
  }
  if (with_anchor) sequence.since_anchor = read_list<Token>(read);
  require(end + std::ssize(sequence.since_anchor) <= sequence.length, "parts past its end");
  for (const Token token : sequence.since_anchor) {
    require(token >= 0 && token < caps.vocabulary_size, "a token outside the vocabulary");
  }
  if (with_anchor) {
    sequence.anchor = std::make_shared<Anchor>(sequence.length - sequence.since_anchor.size(),
                                               read_bytes(read), anchor_bytes);
  }
  return sequence;
}

void write_bytes(const model::StateWriter& write, const Bytes& bytes) { write_list(write, bytes); }

Bytes read_bytes(const model::StateReader& read) { return read_list<std::uint8_t>(read); }

}  // namespace lockstep::llama
