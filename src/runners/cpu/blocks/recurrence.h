// What the recurrent blocks share: the bookkeeping of their state, and a causal convolution.
#pragma once

#include <algorithm>
#include <optional>

#include "runners/cpu/pass.h"
#include "runners/cpu/plan.h"

namespace lockstep::cpu {

/// One recurrent layer's share of the state, and the order in which tokens pass through it. The
/// state is made of independent units, such as heads. A record is what the layer needs to take in
/// one token; RecurrentState explains why the records of tentative tokens are kept.
class Recurrence {
 public:
  static constexpr std::size_t kMaxTokens = 32;

  struct Sizes {
    std::size_t units;
    std::size_t unit_floats;
    std::size_t record_floats;
  };

  /// Up to kMaxTokens consecutive tokens for one unit to take in.
  struct Task {
    std::span<const float* const> records;
    /// Their place in the step. Tokens of an earlier step have none, and their results go nowhere.
    std::optional<std::size_t> first_row;
    std::size_t unit;
    float* state;  // zeros before the first token
    int thread;
  };

  Recurrence(Plan& plan, StateOwner owner, Sizes sizes);

  std::size_t scratch_bytes() const { return Scratch::bytes<float>(threads_ * unit_floats_); }

  /// Calls `advance(Task)` until every unit has seen every token. `records` has the step's rows.
  template <class Advance>
  void run(const Pass& pass, Rows records, const Advance& advance) const {
    keep_tentative(pass, records);
    float* spares = pass.scratch.take<float>(threads_ * unit_floats_).data();
    pass.pool.for_each(pass.feeds.size() * units_, [&](std::size_t task, int thread) {
      const FeedRows& feed = pass.feeds[task / units_];
      const std::size_t unit = task % units_;
      const auto take_in = [&](float* values, std::ptrdiff_t begin, std::ptrdiff_t end) {
        const float* list[kMaxTokens];
        for (std::ptrdiff_t first = begin; first < end; first += kMaxTokens) {
          const auto count = std::min<std::ptrdiff_t>(kMaxTokens, end - first);
          for (std::ptrdiff_t i = 0; i < count; ++i) list[i] = record(feed, records, first + i);
          const auto row = first < 0 ? std::nullopt : std::optional(feed.first_row + first);
          advance(Task{{list, list + count}, row, unit, values, thread});
        }
      };
      const std::ptrdiff_t count = static_cast<std::ptrdiff_t>(feed.count());
      const std::ptrdiff_t certain = count - feed.feed->tentative;
      float* values = state(feed) + unit * unit_floats_;
      take_in(values, -waiting(feed), 0);
      take_in(values, 0, certain);
      if (certain == count) return;
      float* spare = spares + thread * unit_floats_;
      std::copy_n(values, unit_floats_, spare);
      take_in(spare, certain, count);
    });
  }

  /// The first unit's state, which lacks the `waiting(feed)` tokens before the feed.
  float* state(const FeedRows& feed) const { return of(feed).values() + state_offset_; }
  std::ptrdiff_t waiting(const FeedRows& feed) const {
    return static_cast<std::ptrdiff_t>(of(feed).waiting());
  }
  /// The record of the feed's token `index`. A negative index counts back into the waiting tokens.
  const float* record(const FeedRows& feed, Rows records, std::ptrdiff_t index) const {
    return index < 0 ? kept_record(feed, index) : records[feed.first_row + index];
  }

 private:
  const RecurrentState& of(const FeedRows& feed) const { return feed.sequence->recurrent(owner_); }
  float* kept_record(const FeedRows& feed, std::ptrdiff_t index) const {
    return of(feed).record(waiting(feed) + index) + record_offset_;
  }
  void keep_tentative(const Pass& pass, Rows records) const;

  StateOwner owner_;
  std::size_t threads_;
  std::size_t units_;
  std::size_t unit_floats_;
  std::size_t record_floats_;
  std::size_t state_offset_;  // in floats, among the group's
  std::size_t record_offset_;
};

/// The weights of a causal convolution, channel by channel.
class Convolution {
 public:
  /// `kernel` is [channels, taps], and `bias` is [channels] or empty.
  Convolution(Plan& plan, const formats::Tensor& kernel, const formats::Tensor& bias = {});

  std::size_t history_floats(std::size_t channels) const { return (taps_ - 1) * channels; }

  /// Takes in one token's `count` channels from `first`, which `x` and `out` point at.
  void apply(const Pass& pass, std::size_t first, std::size_t count, const float* x, float* history,
             float* out) const {
    const float* bias = bias_.values != nullptr ? bias_.values + first : nullptr;
    pass.kernels.convolve({weights_.values + first, taps_, channels_, bias}, x, count, history,
                          out);
  }

  /// Takes in `out.width` channels from `first`, which lie at `offset` in each of the records, and
  /// writes the SiLU of the results. Returns the end of their history.
  float* apply_with_silu(const Pass& pass, std::span<const float* const> records,
                         std::size_t offset, std::size_t first, float* history, Rows out) const;

 private:
  std::size_t channels_;
  std::size_t taps_;
  const Vector& weights_;  // [taps, channels]
  const Vector& bias_;
};

/// A causal convolution of a pass's rows, with the state that it needs.
class RowConvolution {
 public:
  /// `kernel` is [channels, taps]. A task takes `unit_channels` of them.
  RowConvolution(Plan& plan, const formats::Tensor& kernel, std::size_t unit_channels);

  std::size_t scratch_bytes() const { return recurrence_.scratch_bytes(); }

  /// `out` is other rows than `x`. Unless `extra_taps` has a width of 0, it holds for each unit
  /// the taps that a row adds to those of all the unit's channels, with the newest first.
  void run(const Pass& pass, Rows x, Rows out, Rows extra_taps = {}) const;

 private:
  std::size_t taps_;
  std::size_t unit_channels_;
  Convolution convolution_;
  Recurrence recurrence_;
};

}  // namespace lockstep::cpu
