// One sequence of the libllama runner, and its saved form. runner.cpp has the overview.
#pragma once

#include <memory>
#include <vector>

#include "runners/llama/trunks.h"

namespace lockstep::llama {

/// The window or recurrent state after a sequence's first tokens.
class Anchor {
 public:
  /// Its size counts towards `total_bytes` while it lives.
  Anchor(int length, Bytes state, std::size_t& total_bytes);
  ~Anchor() { total_bytes_ -= state_.size(); }
  Anchor(const Anchor&) = delete;
  Anchor& operator=(const Anchor&) = delete;

  int length() const { return length_; }
  const Bytes& state() const { return state_; }

 private:
  int length_;
  Bytes state_;
  std::size_t& total_bytes_;
};

/// The rows of an image or a sound.
struct RowSpan {
  std::int32_t start = 0;
  std::int32_t count = 0;
  std::int32_t positions = 0;
};

/// A prefix of a trunk, so forking and cutting one cost nothing until it is fed. Where libllama
/// cannot cut a trunk anywhere, one that ends before its trunk does has an anchor to go back by.
struct Sequence {
  std::shared_ptr<Trunk> trunk;
  int length = 0;
  std::shared_ptr<const Anchor> anchor;
  std::vector<Token> since_anchor;
  std::vector<RowSpan> spans;  // ascending

  /// `at` must not be within a span.
  Point point(int at) const;
  Point end() const { return point(length); }
  /// The start of the span that a cut at `at` would part, or else `at`.
  int outside_spans(int at) const;
  void shorten(int kept);

  /// With `with_anchor`, all but the trunk; otherwise only the length and the spans.
  void save(const model::StateWriter& write, bool with_anchor) const;
  static Sequence load(const model::StateReader& read, const model::Capabilities& caps,
                       bool with_anchor, std::size_t& anchor_bytes);
};

void write_bytes(const model::StateWriter& write, const Bytes& bytes);
Bytes read_bytes(const model::StateReader& read);

}  // namespace lockstep::llama
