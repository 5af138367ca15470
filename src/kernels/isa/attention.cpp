// Attention over one segment: scores, softmax, weighted values. A score is one chain of fused
// multiply-adds along the key, and a weighted value one chain along the positions. Two routes
// compute those same chains:
//
// - A QueryGroup is a few queries, as in decoding. It is bound by memory, and converts keys and
//   values to floats in registers as it reads them.
// - A QueryBlock is many, as in a prompt. It is bound by arithmetic, so it converts a piece of the
//   cache once, into a buffer that stays in the first-level cache while all its queries pass by.
//
// Quantised keys, and Q4_0 values, are multiplied in integers instead, alike on both routes. For a
// panel of such values, a query's weights of a page are multiplied by the positions' scales and
// rounded as an input block. The pages' products are added in order.
//
// A position that a query does not see gets the weight 0, which leaves every sum as it was. So it
// makes no difference to a query how far the others beside it reach.

#include "kernels/isa/entries.h"
#include "kernels/isa/float_tile.h"
#include "kernels/isa/four_bit_cache.h"

namespace lockstep::kernels::LOCKSTEP_ISA {
namespace {

constexpr std::size_t kMaxPartialFloats = partial_floats(kMaxHeadSize);
constexpr std::size_t kBlockQueries = 64;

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
  if (type == TensorType::q4_0) return four_bit::transpose(keys, values);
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

// What a softmax leaves besides its weights.
struct Totals {
  float largest;  // score
  float sum;      // of the weights
};

// What to multiply two partials by before they are added.
struct MergeFactors {
  float old_factor;
  float new_factor;

  LOCKSTEP_INLINE Floats apply(Floats old_sums, Floats new_sums) const {
    return fma(old_sums, splat(old_factor), new_sums * splat(new_factor));
  }
};

// An empty partial has the factor 0 and the other then has exactly 1, so it changes nothing.
LOCKSTEP_INLINE MergeFactors merge_totals(Totals next, std::size_t value_size, float* partial) {
  const float old_score = largest_score(partial, value_size);
  const float largest = next.largest > old_score ? next.largest : old_score;
  const float shift = largest == -kInfinity ? 0 : largest;
  const Floats factors = exp(Floats{old_score, next.largest} - shift);
  largest_score(partial, value_size) = largest;
  weight_sum(partial, value_size) =
      weight_sum(partial, value_size) * factors[0] + next.sum * factors[1];
  return {factors[0], factors[1]};
}

LOCKSTEP_INLINE void set_totals(Totals totals, std::size_t value_size, float* partial) {
  largest_score(partial, value_size) = totals.largest;
  weight_sum(partial, value_size) = totals.sum;
}

LOCKSTEP_INLINE std::size_t smaller(std::size_t a, std::size_t b) { return a < b ? a : b; }

// A position's scale goes into its weight, which leaves a Q8_0 panel's values as plain integers.
template <std::size_t kRows>
LOCKSTEP_INLINE void scale_weights(const float* weights, const std::byte* panel, float* scaled) {
  LOCKSTEP_UNROLL
  for (std::size_t i = 0; i < kPagePositions; i += kLanes) {
    const Floats scales = load_f16(panel + kPagePositions * kPanelRows + i * 2);
    LOCKSTEP_UNROLL
    for (std::size_t at = i; at < i + kRows * kPagePositions; at += kPagePositions) {
      store(scaled + at, load<Floats>(weights + at) * scales);
    }
  }
}

// What the two routes share: up to kMaxQueries queries, the pages that they reach, and their
// scores.
template <std::size_t kMaxQueries>
struct Scores {
  Scores(const Segment& whole, std::size_t first, std::size_t query_count)
      : segment(whole),
        layout(*whole.layout),
        queries(whole.queries + first),
        visible(whole.visible + first),
        biases(whole.biases != nullptr ? whole.biases + first : nullptr),
        count(query_count) {
    for (std::size_t i = 0; i < count; ++i) {
      if (visible[i].begin >= visible[i].end) continue;
      const std::size_t own_end = visible[i].end;
      first_page = smaller(visible[i].begin / kPagePositions, first_page);
      end = own_end > end ? own_end : end;
    }
    end_page = divide_up(end, kPagePositions);
  }

  // While the keys are read the values are prefetched, and while those are read the next keys, so
  // that memory never rests.
  const std::byte* values(std::size_t page) const {
    return layout.values_in_keys ? segment.value_room + page * layout.value_bytes
                                 : segment.pages[page] + layout.key_bytes;
  }

  const std::byte* next_keys(std::size_t page) const {
    const std::byte* next = segment.pages[page + kSegmentPages];
    return next != nullptr ? next : values(page);
  }

  __attribute__((noinline)) void score_quantised() {
    InputBlock blocks[kMaxHeadSize / kBlockColumns * kMaxQueries];
    for (std::size_t row = 0; row < count; ++row) {
      quantise_row(queries[row], layout.key_size, blocks + row, count);
    }
    for (std::size_t page = first_page; page < end_page; ++page) {
      if (layout.key_type == TensorType::q8_0) {
        multiply_quantised(TensorType::q8_0, segment.pages[page], layout.key_size, blocks, count,
                           tiles[page]);
        continue;
      }
      for (std::size_t i = 0; i < count * kPagePositions; i += kLanes)
        store(tiles[page] + i, Floats{});
      for (std::size_t i = 0; i < layout.key_size / kBlockColumns; ++i) {
        const std::size_t offset = i * four_bit::kBlockBytes;
        four_bit::add_product(segment.pages[page] + offset, /*is_keys=*/true, blocks + i * count,
                              count, tiles[page], values(page) + offset);
      }
    }
  }

  // Fills `sums`, which is [query][32], from the Q4_0 panel at `offset` in each page's values.
  __attribute__((noinline)) void weigh_four_bits(std::size_t offset, float* sums) const {
    const std::size_t floats = count * kPagePositions;
    for (std::size_t i = 0; i < floats; i += kLanes) store(sums + i, Floats{});
    // Rounding a block is a long chain of steps, so those of several pages are made to overlap.
    alignas(64) float scaled[kBlockQueries * kPagePositions];
    InputBlock blocks[kBlockQueries];
    for (std::size_t first = first_page, pages = 0; first < end_page; first += pages) {
      pages = smaller(kBlockQueries / count, end_page - first);
      for (std::size_t i = 0; i < pages; ++i) {
        const std::byte* panel = values(first + i) + offset;
        LOCKSTEP_UNROLL
        for (std::size_t slot = 0; slot < kPagePositions; slot += kLanes) {
          const Floats scales = load_f16(panel + slot * 2);
          for (std::size_t at = slot; at < floats; at += kPagePositions) {
            store(scaled + i * floats + at, load<Floats>(tiles[first + i] + at) * scales);
          }
        }
      }
      quantise_row(scaled, pages * floats, blocks, 1);
      for (std::size_t i = 0; i < pages; ++i) {
        four_bit::add_product(values(first + i) + offset, /*is_keys=*/false, blocks + i * count,
                              count, sums, next_keys(first + i) + offset);
      }
    }
  }

  // Replaces a row's scores by their weights, which finish_partial() divides by their sum.
  Totals softmax(std::size_t row) {
    constexpr std::size_t vectors = kPagePositions / kLanes;
    const Visible seen = visible[row];
    const std::size_t first = first_page;
    const std::size_t last = end_page;
    Floats lanes = splat(-kInfinity);
    for (std::size_t page = first; page < last; ++page) {
      float* scores = tiles[page] + row * kPagePositions;
      const auto start = static_cast<std::int32_t>(page * kPagePositions);
      for (std::size_t i = 0; biases != nullptr && i < kPagePositions; i += kLanes) {
        store(scores + i, load<Floats>(scores + i) + load<Floats>(biases[row] + start + i));
      }
      const bool sees_all = seen.begin <= start && start + std::int32_t{kPagePositions} <= seen.end;
      for (std::size_t i = 0; !sees_all && i < kPagePositions; i += kLanes) {
        const Ints position = lane_indexes() + (start + static_cast<std::int32_t>(i));
        const Ints is_seen = (position >= seen.begin) & (position < seen.end);
        store(scores + i, is_seen ? load<Floats>(scores + i) : splat(-kInfinity));
      }
      Floats own = splat(-kInfinity);
      LOCKSTEP_UNROLL
      for (std::size_t v = 0; v < vectors; ++v) own = max(load<Floats>(scores + v * kLanes), own);
      lanes = max(own, lanes);
    }
    const float largest = max_lane(lanes);
    const float shift = largest == -kInfinity ? 0 : largest;

    // These are the 16 virtual lanes of ordered_sum(), which then only has to fold them.
    Floats sums[16 / kLanes] = {};
    for (std::size_t page = first; page < last; ++page) {
      float* scores = tiles[page] + row * kPagePositions;
      LOCKSTEP_UNROLL
      for (std::size_t v = 0; v < vectors; ++v) {
        const Floats weights = exp(load<Floats>(scores + v * kLanes) - shift);
        store(scores + v * kLanes, weights);
        sums[v % (16 / kLanes)] += weights;
      }
    }
    return {largest,
            ordered_sum(16, [&](Stretch s) LOCKSTEP_LAMBDA { return sums[s.at / kLanes]; })};
  }

  // The spare line keeps a row's pages out of each other's cache sets.
  static constexpr std::size_t kTileFloats = kMaxQueries * kPagePositions + 16;

  const Segment& segment;
  const HeadLayout& layout;
  const float* const* queries;
  const Visible* visible;
  const float* const* biases;
  std::size_t count;
  std::size_t first_page = kSegmentPages;
  std::size_t end_page = 0;
  std::size_t end = 0;  // past the last position that any of them sees
  alignas(64) float tiles[kSegmentPages][kTileFloats];  // each is [query][position in the page]
};

class QueryGroup : Scores<kMaxFloatRows> {
 public:
  using Scores::Scores;

  __attribute__((noinline)) void attend(bool merge, float* partials) {
    const std::size_t stride = partial_floats(layout.value_size);
    alignas(64) float fresh[kMaxFloatRows * kMaxPartialFloats];
    float* out = merge ? fresh : partials;
    if (layout.key_type != TensorType::f16) {
      score_quantised();
    } else {
      with_row_count(count, [&]<std::size_t kRows>() { score<kRows>(); });
    }
    for (std::size_t row = 0; row < count; ++row) {
      set_totals(softmax(row), layout.value_size, out + row * stride);
    }
    if (layout.value_type == TensorType::q4_0) {
      weigh_in_integers(out);
    } else {
      with_row_count(count, [&]<std::size_t kRows>() {
        if (layout.value_type == TensorType::f16) {
          weigh<kRows, TensorType::f16>(out);
        } else {
          weigh<kRows, TensorType::q8_0>(out);
        }
      });
    }
    for (std::size_t row = 0; merge && row < count; ++row) {
      merge_partial(fresh + row * stride, layout.value_size, partials + row * stride);
    }
  }

 private:
  template <std::size_t kRows>
  void score() {
    // A constant stride keeps the queries' addresses out of the registers.
    constexpr std::size_t stride = kMaxHeadSize + 16;
    alignas(64) float inputs[kRows * stride];
    for (std::size_t row = 0; row < kRows; ++row) {
      std::memcpy(inputs + row * stride, queries[row], layout.key_size * sizeof(float));
    }
    for (std::size_t page = first_page; page < end_page; ++page) {
      for (std::size_t first = 0; first < kPanelRows; first += FloatTile<kRows>::kWidth) {
        FloatTile<kRows> tile;
        tile.template add<TensorType::f16>(segment.pages[page], first, layout.key_size, inputs,
                                           stride, values(page));
        tile.write(tiles[page] + first, kPagePositions);
      }
    }
  }

  void weigh_in_integers(float* partials) const {
    const std::size_t stride = partial_floats(layout.value_size);
    for (std::size_t dimension = 0; dimension < layout.value_size; dimension += kPanelRows) {
      alignas(64) float sums[kMaxFloatRows * kPanelRows];
      weigh_four_bits(dimension / kPanelRows * layout.value_panel_bytes, sums);
      for (std::size_t row = 0; row < count; ++row) {
        std::memcpy(partials + row * stride + dimension, sums + row * kPanelRows,
                    kPanelRows * sizeof(float));
      }
    }
  }

  template <std::size_t kRows, TensorType kType>
  void weigh(float* partials) {
    const std::size_t stride = partial_floats(layout.value_size);
    for (std::size_t dimension = 0; dimension < layout.value_size;
         dimension += FloatTile<kRows>::kWidth) {
      const std::size_t offset = dimension / kPanelRows * layout.value_panel_bytes;
      FloatTile<kRows> tile;
      for (std::size_t page = first_page; page < end_page; ++page) {
        const std::byte* panel = values(page) + offset;
        const float* weights = tiles[page];
        alignas(64) float scaled[kRows * kPagePositions];
        if constexpr (kType == TensorType::q8_0) {
          scale_weights<kRows>(weights, panel, scaled);
          weights = scaled;
        }
        tile.template add<kType>(panel, dimension % kPanelRows,
                                 smaller(end - page * kPagePositions, kPagePositions), weights,
                                 kPagePositions, next_keys(page) + offset);
      }
      tile.write(partials + dimension, stride);
    }
  }
};

// With fewer, keeping the converted floats costs more than it saves.
constexpr std::size_t min_block_queries(TensorType values) {
  return values == TensorType::f16 ? 32 : 16;
}

constexpr std::size_t kSide = kPanelRows;
static_assert(kPagePositions == kSide);

// Up to four squares of the cache, which one chain of sums runs through. A square is 32 columns of
// a panel: 32 dimensions of a page's keys, or a page's positions of 32 dimensions of the values.
class Piece {
 public:
  static constexpr std::size_t kMaxSquares = 4;  // 16 KiB as floats

  /// If it `continues`, it adds to the sums of an earlier piece.
  Piece(TensorType type, bool continues) : type_(type), continues_(continues) {}

  /// Only the last square may have fewer than 32 columns. As many bytes are prefetched from
  /// `upcoming` as a square of F16 has.
  void add_square(const std::byte* data, std::size_t columns, const std::byte* upcoming) {
    squares_[size_++] = {data, columns, upcoming};
  }

  /// `sums` is [query][32], and so are the inputs for each square, which lie `stride` apart. There
  /// must be more than kPatchRows queries.
  __attribute__((noinline)) void multiply(const float* inputs, std::size_t stride,
                                          std::size_t queries, float* sums) {
    if (type_ == TensorType::f16) {
      multiply_rows<kPatchRows, TensorType::f16>(inputs, stride, sums);
    } else {
      multiply_rows<kPatchRows, TensorType::q8_0>(inputs, stride, sums);
    }
    // Each patch prefetches a part of what is upcoming, so that the requests are spread out.
    constexpr std::size_t lines = kSide * kSide * 2 / kCacheLine;
    const std::size_t lines_each = divide_up(lines * kPatchRows, queries - kPatchRows);
    for (std::size_t row = kPatchRows, rows = 0, line = 0; row < queries; row += rows) {
      for (const std::size_t end = smaller(line + lines_each, lines); line < end; ++line) {
        for (std::size_t i = 0; i < size_; ++i) prefetch(squares_[i].upcoming, line * kCacheLine);
      }
      // The last two patches share what is left, since one of very few rows waits on its own sums.
      const std::size_t left = queries - row;
      rows = left > kPatchRows && left < 2 * kPatchRows ? left / 2 : smaller(left, kPatchRows);
      with_row_count<kPatchRows>(rows, [&]<std::size_t kRows>() LOCKSTEP_LAMBDA {
        multiply_rows<kRows, TensorType::f32>(inputs + row * kSide, stride, sums + row * kSide);
      });
    }
  }

 private:
  // The registers hold a patch of sums, its rows' broadcast inputs, and one vector of the piece.
  static constexpr std::size_t kPatchVectors = kLanes == 16 ? 2 : 4;
  static constexpr std::size_t kPatchRows = kLanes == 16 ? 8 : kRegisters == 32 ? 5 : 3;
  static_assert(kPatchRows < min_block_queries(TensorType::q8_0));

  struct Square {
    const std::byte* data;
    std::size_t columns;
    const std::byte* upcoming;
  };

  // The first patch reads the cache, as `kSource`, and leaves the floats that the others read.
  template <std::size_t kRows, TensorType kSource>
  LOCKSTEP_INLINE void multiply_rows(const float* inputs, std::size_t stride, float* sums) {
    alignas(64) float scaled[kMaxSquares][kRows * kSide];
    if (type_ == TensorType::q8_0) {
      for (std::size_t i = 0; i < size_; ++i) {
        scale_weights<kRows>(inputs + i * stride, squares_[i].data, scaled[i]);
      }
      inputs = scaled[0];
      stride = kRows * kSide;
    }
    for (std::size_t first = 0; first < kSide; first += kPatchVectors * kLanes) {
      multiply_patch<kRows, kSource>(first, inputs, stride, sums + first);
    }
  }

  template <std::size_t kRows, TensorType kSource>
  LOCKSTEP_INLINE void multiply_patch(std::size_t first, const float* inputs, std::size_t stride,
                                      float* out) {
    Floats sums[kRows][kPatchVectors];
    const auto for_each_sum = [&](auto visit) LOCKSTEP_LAMBDA {
      LOCKSTEP_UNROLL
      for (std::size_t i = 0; i < kRows * kPatchVectors; ++i) {
        const std::size_t row = i / kPatchVectors;
        const std::size_t v = i % kPatchVectors;
        visit(sums[row][v], out + row * kSide + v * kLanes);
      }
    };
    if (continues_) {
      for_each_sum([](Floats& sum, const float* at) LOCKSTEP_LAMBDA { sum = load<Floats>(at); });
    } else {
      for_each_sum([](Floats& sum, const float*) LOCKSTEP_LAMBDA { sum = Floats{}; });
    }
    float* floats = floats_ + first;
    for (std::size_t i = 0; i < size_; ++i, inputs += stride) {
      const Square square = squares_[i];
      for (std::size_t column = 0; column < square.columns; ++column, floats += kSide) {
        Floats x[kRows];
        LOCKSTEP_UNROLL
        for (std::size_t row = 0; row < kRows; ++row) x[row] = splat(inputs[row * kSide + column]);
        LOCKSTEP_UNROLL
        for (std::size_t v = 0; v < kPatchVectors; ++v) {
          Floats cached;
          if constexpr (kSource == TensorType::f32) {
            cached = pinned(load<Floats>(floats + v * kLanes));
          } else {
            cached = load_column<kSource>(square.data, column, first + v * kLanes);
            store(floats + v * kLanes, cached);
          }
          LOCKSTEP_UNROLL
          for (std::size_t row = 0; row < kRows; ++row) {
            sums[row][v] = fma(cached, x[row], sums[row][v]);
          }
        }
      }
    }
    for_each_sum([](const Floats& sum, float* at) LOCKSTEP_LAMBDA { store(at, sum); });
  }

  TensorType type_;
  bool continues_;
  std::size_t size_ = 0;
  Square squares_[kMaxSquares];
  alignas(64) float floats_[kMaxSquares * kSide * kSide];
};

// Queries that all see the same positions.
class QueryBlock : Scores<kBlockQueries> {
 public:
  using Scores::Scores;

  __attribute__((noinline)) void attend(bool merge, float* partials) {
    const std::size_t value_size = layout.value_size;
    const std::size_t stride = partial_floats(value_size);
    if (layout.key_type != TensorType::f16) {
      score_quantised();
    } else {
      score();
    }
    Totals totals[kBlockQueries];
    for (std::size_t row = 0; row < count; ++row) totals[row] = softmax(row);
    MergeFactors factors[kBlockQueries];
    for (std::size_t row = 0; row < count; ++row) {
      if (merge) {
        factors[row] = merge_totals(totals[row], value_size, partials + row * stride);
      } else {
        set_totals(totals[row], value_size, partials + row * stride);
      }
    }
    for (std::size_t dimension = 0; dimension < value_size; dimension += kPanelRows) {
      alignas(64) float sums[kBlockQueries * kPanelRows];
      weigh(dimension / kPanelRows * layout.value_panel_bytes, sums);
      for (std::size_t row = 0; row < count; ++row) {
        float* out = partials + row * stride + dimension;
        LOCKSTEP_UNROLL
        for (std::size_t i = 0; i < kPanelRows; i += kLanes) {
          const auto own = load<Floats>(sums + row * kPanelRows + i);
          store(out + i, merge ? factors[row].apply(load<Floats>(out + i), own) : own);
        }
      }
    }
  }

 private:
  __attribute__((noinline)) void score() {
    constexpr std::size_t piece_columns = Piece::kMaxSquares * kSide;
    alignas(64) float inputs[Piece::kMaxSquares * kTileFloats];
    for (std::size_t first = 0; first < layout.key_size; first += piece_columns) {
      const std::size_t columns = smaller(layout.key_size - first, piece_columns);
      for (std::size_t row = 0; row < count; ++row) {
        for_each_stretch(columns, [&](Stretch s) LOCKSTEP_LAMBDA {
          store(inputs + s.at / kSide * kTileFloats + row * kSide + s.at % kSide,
                s.read(queries[row] + first));
        });
      }
      for (std::size_t page = first_page; page < end_page; ++page) {
        Piece piece(TensorType::f16, first > 0);
        for (std::size_t at = 0; at < columns; at += kSide) {
          const std::size_t offset = (first + at) * kSide * 2;
          piece.add_square(segment.pages[page] + offset, smaller(columns - at, kSide),
                           values(page) + offset);
        }
        piece.multiply(inputs, kTileFloats, count, tiles[page]);
      }
    }
  }

  // Fills `sums` with the weighted values of the panel that lies at `offset` in each page's values.
  __attribute__((noinline)) void weigh(std::size_t offset, float* sums) const {
    if (layout.value_type == TensorType::q4_0) return weigh_four_bits(offset, sums);
    if (first_page >= end_page) std::memset(sums, 0, count * kSide * sizeof(float));
    for (std::size_t first = first_page; first < end_page; first += Piece::kMaxSquares) {
      Piece piece(layout.value_type, first > first_page);
      for (std::size_t page = first; page < smaller(first + Piece::kMaxSquares, end_page); ++page) {
        piece.add_square(values(page) + offset, smaller(end - page * kSide, kSide),
                         next_keys(page) + offset);
      }
      piece.multiply(tiles[first], kTileFloats, count, sums);
    }
  }
};

}  // namespace

void attend(const Segment& segment, bool merge, float* partials) {
  const std::size_t stride = partial_floats(segment.layout->value_size);
  if (segment.layout->values_in_keys) fill_value_room(segment);
  for (std::size_t first = 0, count = 0; first < segment.query_count; first += count) {
    // A block takes only queries that see the same positions. Along the diagonal of a prompt it
    // would compute too much that is unseen.
    const std::size_t left = segment.query_count - first;
    const Visible* seen = segment.visible + first;
    for (count = 1; count < smaller(left, kBlockQueries); ++count) {
      if (seen[count].begin != seen->begin || seen[count].end != seen->end) break;
    }
    if (count >= min_block_queries(segment.layout->value_type)) {
      QueryBlock(segment, first, count).attend(merge, partials + first * stride);
    } else {
      count = smaller(left, kMaxFloatRows);
      QueryGroup(segment, first, count).attend(merge, partials + first * stride);
    }
  }
}

void merge_partial(const float* next, std::size_t value_size, float* partial) {
  const MergeFactors factors = merge_totals(
      {largest_score(next, value_size), weight_sum(next, value_size)}, value_size, partial);
  for (std::size_t i = 0; i < value_size; i += kLanes) {
    store(partial + i, factors.apply(load<Floats>(partial + i), load<Floats>(next + i)));
  }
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
