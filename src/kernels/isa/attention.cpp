// Attention over one segment, for a few queries at a time: scores, softmax, weighted values.
//
// A position that a query does not see gets the weight 0, which leaves every sum as it was. So it
// makes no difference to a query how far the others beside it reach.

#include "kernels/isa/entries.h"
#include "kernels/isa/float_tile.h"

namespace lockstep::kernels::LOCKSTEP_ISA {
namespace {

constexpr std::size_t kMaxPartialFloats = partial_floats(kMaxHeadSize);

template <class Float>
LOCKSTEP_INLINE Float& largest_score(Float* partial, std::size_t value_size) {
  return partial[round_up(value_size, kPanelRows)];
}

template <class Float>
LOCKSTEP_INLINE Float& weight_sum(Float* partial, std::size_t value_size) {
  return partial[round_up(value_size, kPanelRows) + 1];
}

using EightHalves = std::uint16_t __attribute__((vector_size(16)));

// Transposes 8 by 8 halves of a panel. Three rounds of zipping row i with row i + 4 do that.
LOCKSTEP_INLINE void transpose_eight(const std::byte* from, std::byte* to) {
  constexpr std::size_t row_bytes = kPanelRows * 2;
  EightHalves rows[4][8];
  LOCKSTEP_UNROLL
  for (std::size_t i = 0; i < 8; ++i) rows[0][i] = load<EightHalves>(from + i * row_bytes);
  LOCKSTEP_UNROLL
  for (std::size_t step = 0; step < 12; ++step) {
    const std::size_t round = step / 4;
    const std::size_t i = step % 4;
    const EightHalves a = rows[round][i];
    const EightHalves b = rows[round][i + 4];
    rows[round + 1][2 * i] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
    rows[round + 1][2 * i + 1] = __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
  }
  LOCKSTEP_UNROLL
  for (std::size_t i = 0; i < 8; ++i) store(to + i * row_bytes, rows[3][i]);
}

// Lays 32 dimensions of a page's keys out as a panel of values. No number changes.
void copy_keys_to_values(TensorType type, const std::byte* keys, std::byte* values) {
  if (type == TensorType::f16) {
    for (std::size_t dimension = 0; dimension < kPanelRows; dimension += 8) {
      for (std::size_t slot = 0; slot < kPagePositions; slot += 8) {
        transpose_eight(keys + (dimension * kPanelRows + slot) * 2,
                        values + (slot * kPanelRows + dimension) * 2);
      }
    }
    return;
  }
  constexpr PanelLayout layout{TensorType::q8_0};
  std::memcpy(values + kPagePositions * kPanelRows, keys, kPagePositions * 2);
  for (std::size_t slot = 0; slot < kPagePositions; ++slot) {
    for (std::size_t group = 0; group < 8; ++group) {
      const std::byte* codes = keys + layout.codes_at + (group * kPanelRows + slot) * 4;
      store(values + slot * kPanelRows + group * 4, load<std::uint32_t>(codes) ^ 0x80808080U);
    }
  }
}

// Fills the segment's room for values from each page that some query reaches. This is done once
// for all the queries, of which latent attention has one for every head.
void fill_value_room(const Segment& segment) {
  const HeadLayout& layout = *segment.layout;
  std::int32_t begin = kSegmentPositions;
  std::int32_t end = 0;
  for (std::size_t i = 0; i < segment.query_count; ++i) {
    const Visible seen = segment.visible[i];
    if (seen.begin >= seen.end) continue;
    begin = seen.begin < begin ? seen.begin : begin;
    end = seen.end > end ? seen.end : end;
  }
  for (std::size_t page = begin / kPagePositions; page < divide_up(end, kPagePositions); ++page) {
    for (std::size_t at = 0; at < layout.value_bytes; at += layout.value_panel_bytes) {
      // 32 dimensions of the keys take as many bytes as a panel of values.
      copy_keys_to_values(layout.key_type, segment.pages[page] + at,
                          segment.value_room + page * layout.value_bytes + at);
    }
  }
}

// Up to kMaxFloatRows queries.
class QueryGroup {
 public:
  QueryGroup(const Segment& segment, std::size_t first, std::size_t count)
      : segment_(segment),
        layout_(*segment.layout),
        queries_(segment.queries + first),
        visible_(segment.visible + first),
        biases_(segment.biases != nullptr ? segment.biases + first : nullptr),
        count_(count) {
    for (std::size_t i = 0; i < count; ++i) {
      if (visible_[i].begin >= visible_[i].end) continue;
      const std::size_t page = visible_[i].begin / kPagePositions;
      const std::size_t end = visible_[i].end;
      first_page_ = page < first_page_ ? page : first_page_;
      end_ = end > end_ ? end : end_;
    }
    end_page_ = divide_up(end_, kPagePositions);
  }

  void attend(float* partials) {
    const bool quantised_keys = layout_.key_type == TensorType::q8_0;
    if (quantised_keys) {
      score_quantised();
    } else {
      with_row_count(count_, [&]<std::size_t kRows>() { score<kRows>(); });
    }
    for (std::size_t row = 0; row < count_; ++row) {
      softmax(row, partials + row * partial_floats(layout_.value_size));
    }
    with_row_count(count_, [&]<std::size_t kRows>() {
      if (layout_.value_type == TensorType::f16) {
        weigh<kRows, TensorType::f16>(partials);
      } else {
        weigh<kRows, TensorType::q8_0>(partials);
      }
    });
  }

 private:
  // While the keys are read the values are prefetched, and while those are read the next keys, so
  // that memory never rests.
  const std::byte* values(std::size_t page) const {
    return layout_.values_in_keys ? segment_.value_room + page * layout_.value_bytes
                                  : segment_.pages[page] + layout_.key_bytes;
  }

  const std::byte* next_keys(std::size_t page) const {
    const std::byte* next = segment_.pages[page + kSegmentPages];
    return next != nullptr ? next : values(page);
  }

  template <std::size_t kRows>
  void score() {
    // A constant stride keeps the queries' addresses out of the registers.
    constexpr std::size_t stride = kMaxHeadSize + 16;
    alignas(64) float queries[kRows * stride];
    for (std::size_t row = 0; row < kRows; ++row) {
      std::memcpy(queries + row * stride, queries_[row], layout_.key_size * sizeof(float));
    }
    for (std::size_t page = first_page_; page < end_page_; ++page) {
      for (std::size_t first = 0; first < kPanelRows; first += FloatTile<kRows>::kWidth) {
        FloatTile<kRows> tile;
        tile.template add<TensorType::f16>(segment_.pages[page], first, layout_.key_size, queries,
                                           stride, values(page));
        tile.write(&scores_[page][0][first], kPagePositions);
      }
    }
  }

  void score_quantised() {
    InputBlock queries[kMaxHeadSize / kBlockColumns * kMaxFloatRows];
    for (std::size_t row = 0; row < count_; ++row) {
      quantise_row(queries_[row], layout_.key_size, queries + row, count_);
    }
    for (std::size_t page = first_page_; page < end_page_; ++page) {
      multiply_quantised(TensorType::q8_0, segment_.pages[page], layout_.key_size, queries, count_,
                         &scores_[page][0][0]);
    }
  }

  // Replaces a row's scores by their weights, which finish_partial() divides by their sum.
  void softmax(std::size_t row, float* partial) {
    const std::size_t begin = first_page_ * kPagePositions;
    const std::size_t count = end_page_ > first_page_ ? end_page_ * kPagePositions - begin : 0;
    const auto at = [&](std::size_t i) LOCKSTEP_LAMBDA {
      return &scores_[(begin + i) / kPagePositions][row][i % kPagePositions];
    };
    for (std::size_t i = 0; biases_ != nullptr && i < count; i += kLanes) {
      store(at(i), load<Floats>(at(i)) + load<Floats>(biases_[row] + begin + i));
    }
    const Visible seen = visible_[row];
    const bool sees_all = static_cast<std::size_t>(seen.end - seen.begin) == count;
    Floats lanes = splat(-kInfinity);
    for (std::size_t i = 0; i < count; i += kLanes) {
      if (!sees_all) {
        const Ints position = lane_indexes() + static_cast<std::int32_t>(begin + i);
        const Ints is_seen = (position >= seen.begin) & (position < seen.end);
        store(at(i), is_seen ? load<Floats>(at(i)) : splat(-kInfinity));
      }
      lanes = max(load<Floats>(at(i)), lanes);
    }
    const float largest = max_lane(lanes);
    const float shift = largest == -kInfinity ? 0 : largest;
    largest_score(partial, layout_.value_size) = largest;
    weight_sum(partial, layout_.value_size) = ordered_sum(count, [&](Stretch s) LOCKSTEP_LAMBDA {
      const Floats weights = exp(load<Floats>(at(s.at)) - shift);
      store(at(s.at), weights);
      return weights;
    });
  }

  template <std::size_t kRows, TensorType kType>
  void weigh(float* partials) {
    const std::size_t stride = partial_floats(layout_.value_size);
    for (std::size_t dimension = 0; dimension < layout_.value_size;
         dimension += FloatTile<kRows>::kWidth) {
      const std::size_t offset = dimension / kPanelRows * layout_.value_panel_bytes;
      FloatTile<kRows> tile;
      for (std::size_t page = first_page_; page < end_page_; ++page) {
        const std::byte* panel = values(page) + offset;
        const float* weights = &scores_[page][0][0];
        alignas(64) float scaled[kRows * kPagePositions];
        if constexpr (kType == TensorType::q8_0) {
          // A position's scale goes into its weight, which leaves the values as plain integers.
          for (std::size_t i = 0; i < kRows * kPagePositions; i += kLanes) {
            const std::byte* scales = panel + kPagePositions * kPanelRows + i % kPagePositions * 2;
            store(scaled + i, load<Floats>(weights + i) * load_f16(scales));
          }
          weights = scaled;
        }
        const std::size_t left = end_ - page * kPagePositions;
        tile.template add<kType>(panel, dimension % kPanelRows,
                                 left < kPagePositions ? left : kPagePositions, weights,
                                 kPagePositions, next_keys(page) + offset);
      }
      tile.write(partials + dimension, stride);
    }
  }

  const Segment& segment_;
  const HeadLayout& layout_;
  const float* const* queries_;
  const Visible* visible_;
  const float* const* biases_;
  std::size_t count_;
  std::size_t first_page_ = kSegmentPages;
  std::size_t end_page_ = 0;
  std::size_t end_ = 0;  // past the last position that any of them sees
  alignas(64) float scores_[kSegmentPages][kMaxFloatRows][kPagePositions];
};

}  // namespace

void attend(const Segment& segment, bool merge, float* partials) {
  const std::size_t value_size = segment.layout->value_size;
  const std::size_t stride = partial_floats(value_size);
  alignas(64) float fresh[kMaxFloatRows * kMaxPartialFloats];
  if (segment.layout->values_in_keys) fill_value_room(segment);
  for (std::size_t first = 0; first < segment.query_count; first += kMaxFloatRows) {
    const std::size_t left = segment.query_count - first;
    const std::size_t count = left < kMaxFloatRows ? left : kMaxFloatRows;
    QueryGroup(segment, first, count).attend(merge ? fresh : partials + first * stride);
    for (std::size_t i = 0; merge && i < count; ++i) {
      merge_partial(fresh + i * stride, value_size, partials + (first + i) * stride);
    }
  }
}

// An empty partial has the factor 0 and the other then has exactly 1, so it changes nothing.
void merge_partial(const float* next, std::size_t value_size, float* partial) {
  const float old_score = largest_score(partial, value_size);
  const float new_score = largest_score(next, value_size);
  const float largest = new_score > old_score ? new_score : old_score;
  const float shift = largest == -kInfinity ? 0 : largest;
  const Floats factors = exp(Floats{old_score, new_score} - shift);
  const Floats old_factor = splat(factors[0]);
  const Floats new_factor = splat(factors[1]);
  for (std::size_t i = 0; i < value_size; i += kLanes) {
    store(partial + i,
          fma(load<Floats>(partial + i), old_factor, load<Floats>(next + i) * new_factor));
  }
  largest_score(partial, value_size) = largest;
  weight_sum(partial, value_size) =
      weight_sum(partial, value_size) * factors[0] + weight_sum(next, value_size) * factors[1];
}

void merge_sink(float score, std::size_t value_size, float* partial) {
  alignas(64) float sink[kMaxPartialFloats];
  std::memset(sink, 0, partial_floats(value_size) * sizeof(float));
  largest_score(sink, value_size) = score;
  weight_sum(sink, value_size) = 1;
  merge_partial(sink, value_size, partial);
}

void finish_partial(const float* partial, std::size_t value_size, float* out) {
  const float inverse = 1 / weight_sum(partial, value_size);
  // Adding 0 turns -0 into +0: a zero's sign is the one thing that unseen positions can change.
  for_each_stretch(value_size, [=](Stretch s) LOCKSTEP_LAMBDA {
    s.write(out, s.read(partial) * inverse + 0.0F);
  });
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA
