// The quantised product for AVX2 and AVX-VNNI, in the arithmetic that quantised_product.cpp states.
//
// Sixteen registers cannot hold a part's weights beside enough sums. So they hold the integer sums
// of a patch, which is a few rows by a few vectors of outputs, and the groups of columns pass by.
// Each load of weights then serves all the patch's rows, and each broadcast input all its vectors.
// A few rows are one patch high, and unpack each group as they use it. More rows unpack a part
// of the whole panel to memory first.
#pragma once

#include <type_traits>

#include "kernels/isa/avx2_codebook.h"
#include "kernels/isa/unpack.h"

namespace lockstep::kernels::LOCKSTEP_ISA::patches {

constexpr std::size_t kPanelVectors = kPanelRows / kLanes;

// Far enough ahead to cover the latency of memory at one core's bandwidth.
constexpr std::size_t kPrefetchBytes = 4096;

// Instrumenting a loop takes long, so a sanitized build has patches of fewer heights.
#if defined(LOCKSTEP_SANITIZED)
constexpr bool kHasTallPatches = false;
#else
constexpr bool kHasTallPatches = true;
#endif

/// How bytes are multiplied without overflow. Each cost is in operations for a group of a vector.
enum class Method {
  /// vpdpbusd adds four products in 32 bits. It costs 1.
  four_bytes,
  /// vpmaddubsw adds two products in 16 bits, and those sums are added in 16 bits for as long as
  /// they must fit. It costs 2, and one more each time that they are widened.
  pairs,
  /// The same, but the zero point's share is taken off in 16 bits. The sums may wrap on the way,
  /// and the result is half as large, so they are widened half as often.
  centred_pairs,
  /// Two products of 8-bit codes fit only if the input's magnitude is the unsigned operand. Its
  /// sign moves to the weight as a flip of all the bits, which gives -w - 1 and so works for -128
  /// too. Adding the negative inputs' magnitudes makes up for the 1. It costs 4.
  flipped_pairs,
};

/// All that the multiplications need to know of a type. Types that agree in it share their loops.
struct Form {
  Method method = Method::four_bytes;
  int zero;
  int runs;
  bool has_minimum;
  int span;  // groups whose products are added before they are widened

  constexpr explicit Form(TensorType type)
      : zero(formats::block_form(type).zero),
        runs(static_cast<int>(kBlockColumns) / formats::block_form(type).run),
        has_minimum(formats::block_form(type).has_minimum),
        span(kGroupsInPart / runs) {
#if !defined(__AVXVNNI__)
    const int bits = formats::block_form(type).bits();
    method = bits == 8 ? Method::flipped_pairs : bits >= 6 ? Method::centred_pairs : Method::pairs;
    const int largest = method == Method::centred_pairs ? zero : (1 << bits) - 1;
    while (span > 1 && span * 2 * 127 * largest > INT16_MAX) span /= 2;
#endif
  }

  /// A second register holds the earlier spans or run.
  constexpr std::size_t registers_for_a_sum() const {
    return span == kGroupsInPart || method == Method::flipped_pairs ? 1 : 2;
  }
  /// The height that measures fastest. flipped_pairs broadcasts twice, so its patch is wide.
  constexpr std::size_t patch_rows() const {
    if (method == Method::flipped_pairs || !kHasTallPatches) return 2;
    return span == kGroupsInPart ? 6 : 4;
  }
};

/// Hides a pointer's value from the compiler, which would otherwise keep what it has read there in
/// registers that the sums need, and then spill both.
template <class Pointer>
LOCKSTEP_INLINE void read_afresh(Pointer& pointer) {
  asm volatile("" : "+r"(pointer));
}

template <std::size_t kCount, class Visit>
LOCKSTEP_INLINE void repeat(Visit visit) {
  LOCKSTEP_UNROLL
  for (std::size_t i = 0; i < kCount; ++i) visit(i);
}

/// What a method works out from an input block, once for the whole width of the panel.
struct alignas(sizeof(Ints)) Prepared {
  /// For flipped_pairs, the bits to flip in each column's codes. For centred_pairs, the word of a
  /// span's first group has the zero point's share of that span, as two 16-bit sums.
  std::int32_t words[kGroupsInPart];
  std::int32_t magnitudes[kGroupsInPart];
  std::int32_t negative_magnitudes[kGroupsInPart];  // word 0 is their sum
};

template <Form kForm>
LOCKSTEP_INLINE void prepare(const InputBlock& input, Prepared& out) {
  const auto codes = load<__m256i>(input.codes);
  if constexpr (kForm.method == Method::centred_pairs) {
    static_assert(kForm.span == 2 || kForm.span == 4);
    __m256i shares = _mm256_maddubs_epi16(_mm256_set1_epi8(kForm.zero), codes);
    shares = _mm256_add_epi16(shares, _mm256_shuffle_epi32(shares, 0b10110001));
    if (kForm.span == 4) shares = _mm256_add_epi16(shares, _mm256_shuffle_epi32(shares, 0b1110));
    store(out.words, shares);
  } else if constexpr (kForm.method == Method::flipped_pairs) {
    const __m256i magnitudes = _mm256_abs_epi8(codes);
    const __m256i is_negative = _mm256_cmpgt_epi8(__m256i{}, codes);
    store(out.magnitudes, magnitudes);
    // Flipping the top bit too takes the zero point off.
    store(out.words, is_negative ^ _mm256_set1_epi8(INT8_MIN));
    const __m256i four = _mm256_sad_epu8(magnitudes & is_negative, __m256i{});
    const __m128i two = _mm256_castsi256_si128(four) + _mm256_extracti128_si256(four, 1);
    store(out.negative_magnitudes, two + _mm_shuffle_epi32(two, 0b1110));
  }
}

template <Form kForm>
LOCKSTEP_INLINE void prepare(const InputBlock* input, std::size_t rows, Prepared* out) {
  for (std::size_t row = 0; row < rows; ++row) prepare<kForm>(input[row], out[row]);
}

/// One part of a block as it lies in the panel.
template <TensorType kType>
struct PackedPart {
  const std::byte* data;
  std::size_t part;

  LOCKSTEP_INLINE Words levels(std::size_t vector, int group) const {
    return plane_group<kType>(data, part, vector * kLanes, group);
  }
  LOCKSTEP_INLINE void factors(std::size_t vector, int run, Floats& scale, Floats& minimum) const {
    unpack_scales<kType>(data, part * Form(kType).runs + run, vector * kLanes, scale, minimum);
  }
};

struct Factors {
  Floats scales[2][kPanelVectors];  // for each run
  Floats minimums[2][kPanelVectors];
};

/// One part with a byte for each level, as a plane of 8 bits has.
struct PlainPart {
  const std::byte* data;
  const Factors* unpacked;

  LOCKSTEP_INLINE Words levels(std::size_t vector, int group) const {
    return load<Words>(data + group * kWordStride + vector * sizeof(Words));
  }
  LOCKSTEP_INLINE void factors(std::size_t vector, int run, Floats& scale, Floats& minimum) const {
    scale = unpacked->scales[run][vector];
    minimum = unpacked->minimums[run][vector];
  }
};

/// kRows rows by the kVectors vectors of outputs that start at `first`.
template <Form kForm, std::size_t kRows, std::size_t kVectors, class Part>
struct Patch {
  Part part;
  std::size_t first;
  const InputBlock* input;
  const Prepared* prepared;

  LOCKSTEP_INLINE void add_to(float* tile) {
    Floats terms[kRows][kVectors];
    Floats minimums[kForm.runs][kVectors];
    repeat<kForm.runs>([&](int run) LOCKSTEP_LAMBDA {
      Ints dots[kRows][kVectors];
      Shorts pairs[kRows][kVectors];
      repeat<kRunGroups>([&](int i) LOCKSTEP_LAMBDA { multiply(run, i, pairs, dots); });
      Floats scales[kVectors];
      repeat<kVectors>([&](std::size_t v) LOCKSTEP_LAMBDA {
        part.factors(first + v, run, scales[v], minimums[run][v]);
      });
      for_each_sum([&](std::size_t row, std::size_t v) LOCKSTEP_LAMBDA {
        Ints dot = kIsWidenedLast ? add_pairs(pairs[row][v], 1) : dots[row][v];
        if (kForm.method == Method::pairs && kForm.zero != 0) dot += zero_share(row, run);
        Floats& term = terms[row][v];
        term = pinned(run == 0 ? scales[v] * to_floats(dot) : fma(scales[v], to_floats(dot), term));
        if (run + 1 < kForm.runs) return;
        for (int i = 0; kForm.has_minimum && i < kForm.runs; ++i) {
          term = fma(minimums[i][v], to_floats(negated_run_sum(row, i)), term);
        }
        float* sum = tile + row * kPanelRows + (first + v) * kLanes;
        store(sum, fma(term, splat(input[row].scale), load<Floats>(sum)));
      });
    });
  }

  static constexpr int kRunGroups = kGroupsInPart / kForm.runs;
  static constexpr bool kIsWidenedLast =
      kForm.method != Method::four_bytes && kForm.span == kRunGroups;

  template <class Visit>
  static LOCKSTEP_INLINE void for_each_sum(Visit visit) {
    LOCKSTEP_UNROLL
    for (std::size_t i = 0; i < kRows * kVectors; ++i) visit(i / kVectors, i % kVectors);
  }

  LOCKSTEP_INLINE Ints negated_run_sum(std::size_t row, int run) const {
    return pinned(
        splat(kForm.runs == 1 ? input[row].negated_sum : input[row].negated_half_sums[run]));
  }
  LOCKSTEP_INLINE Ints zero_share(std::size_t row, int run) const {
    return kForm.zero == 0 ? Ints{} : negated_run_sum(row, run) * kForm.zero;
  }

  /// Adds the products of the run's group `i` to `pairs` or `dots`, or starts them if it is first.
  LOCKSTEP_INLINE void multiply(int run, int i, Shorts (&pairs)[kRows][kVectors],
                                Ints (&dots)[kRows][kVectors]) {
    const int group = run * kRunGroups + i;
    read_afresh(part.data);
    Words levels[kVectors];
    repeat<kVectors>([&](std::size_t v)
                         LOCKSTEP_LAMBDA { levels[v] = part.levels(first + v, group); });
    for_each_sum([&](std::size_t row, std::size_t v) LOCKSTEP_LAMBDA {
      Ints& dot = dots[row][v];
      if constexpr (kForm.method == Method::four_bytes) {
        if (i == 0) dot = zero_share(row, run);
        dot =
            pinned(as<Ints>(_mm256_dpbusd_avx_epi32(as<__m256i>(dot), as<__m256i>(levels[v]),
                                                    as<__m256i>(input_group(input[row], group)))));
      } else if constexpr (kForm.method == Method::flipped_pairs) {
        if (i == 0) dot = splat(prepared[row].negative_magnitudes[0]);
        const Ints flipped = as<Ints>(levels[v]) ^ splat(prepared[row].words[group]);
        const auto magnitudes = as<Words>(splat(prepared[row].magnitudes[group]));
        dot = pinned(dot + add_pairs(multiply_pairs(magnitudes, flipped), 1));
      } else {
        Shorts sum = multiply_pairs(levels[v], input_group(input[row], group));
        if (i % kForm.span > 0) {
          sum += pairs[row][v];
        } else if (kForm.method == Method::centred_pairs) {
          sum -= as<Shorts>(splat(prepared[row].words[group]));
        }
        pairs[row][v] = sum = pinned(sum);
        if (!kIsWidenedLast && (i + 1) % kForm.span == 0) {
          dot = pinned(i < kForm.span ? add_pairs(sum, 1) : dot + add_pairs(sum, 1));
        }
      }
    });
  }
};

/// Adds a part to kRows rows of the tile.
template <Form kForm, std::size_t kRows, class Part>
LOCKSTEP_INLINE void add_patches(Part part, const InputBlock* input, const Prepared* prepared,
                                 float* __restrict tile) {
  constexpr std::size_t vectors = kRows * kForm.registers_for_a_sum() <= 2 ? kPanelVectors : 2;
  repeat<kPanelVectors / vectors>([&](std::size_t i) LOCKSTEP_LAMBDA {
    read_afresh(input);
    read_afresh(prepared);
    Patch<kForm, kRows, vectors, Part>{part, i * vectors, input, prepared}.add_to(tile);
  });
}

/// Takes the rows in patches of kRows, and what is left in lower ones.
template <Form kForm, std::size_t kRows>
LOCKSTEP_INLINE void add_rows(PlainPart part, const InputBlock* input, const Prepared* prepared,
                              std::size_t rows, float* tile) {
  // Eight rows are faster as two fours than as six and two.
  for (; rows >= kRows && (kRows != 6 || rows != 8); rows -= kRows) {
    read_afresh(part.unpacked);
    add_patches<kForm, kRows>(part, input, prepared, tile);
    input += kRows;
    prepared += kRows;
    tile += kRows * kPanelRows;
  }
  if constexpr (kRows > 1) {
    add_rows<kForm, kRows == 6 ? 4 : kRows / 2>(part, input, prepared, rows, tile);
  }
}

/// Adds one part to all the rows. It is out of line so that types of the same form share it.
template <Form kForm>
__attribute__((noinline)) void add_plain(PlainPart part, const InputBlock* input, std::size_t rows,
                                         float* tile) {
  constexpr std::size_t most = 64;
  Prepared prepared[most];
  for (std::size_t done = 0; done < rows; done += most) {
    const std::size_t count = rows - done < most ? rows - done : most;
    prepare<kForm>(input + done, count, prepared);
    add_rows<kForm, kForm.patch_rows()>(part, input + done, prepared, count,
                                        tile + done * kPanelRows);
  }
}

/// unpack_groups() with the interface of SmallCodebook.
template <TensorType kType>
struct AnyUnpacker {
  template <class Visit>
  LOCKSTEP_INLINE void unpack(const std::byte* block, std::size_t part, std::size_t row,
                              Visit visit) const {
    unpack_groups<kType>(block, part, row, visit);
  }
};

template <TensorType kType>
using Unpacker =
    std::conditional_t<has_small_codebook(kType), SmallCodebook<kType>, AnyUnpacker<kType>>;

template <TensorType kType>
void add_through_memory(const std::byte* block, std::size_t columns, const InputBlock* input,
                        std::size_t rows, float* tile) {
  constexpr PanelLayout layout{kType};
  constexpr Form form{kType};
  const Unpacker<kType> unpacker{};
  Words levels[kGroupsInPart][kPanelVectors];
  Factors factors;
  for (; columns > 0; columns -= layout.parts * kBlockColumns, block += layout.block_bytes) {
    for (std::size_t part = 0; part < layout.parts; ++part, input += rows) {
      prefetch_part<kType>(block, part, kPrefetchBytes);
      const PackedPart<kType> packed{block, part};
      repeat<kPanelVectors>([&](std::size_t v) LOCKSTEP_LAMBDA {
        repeat<form.runs>([&](int run) LOCKSTEP_LAMBDA {
          packed.factors(v, run, factors.scales[run][v], factors.minimums[run][v]);
        });
      });
      if constexpr (kType == TensorType::q8_0) {
        add_plain<form>({block + layout.codes_at, &factors}, input, rows, tile);
      } else {
        for (std::size_t v = 0; v < kPanelVectors; ++v) {
          unpacker.unpack(block, part, v * kLanes,
                          [&](int group, Words four) LOCKSTEP_LAMBDA { levels[group][v] = four; });
        }
        add_plain<form>({reinterpret_cast<const std::byte*>(levels), &factors}, input, rows, tile);
      }
    }
  }
}

/// An AMD core reads two distant streams faster than one. So this fetches each window of 32 KiB as
/// two halves side by side. It starts early enough that the first half, which comes at half the
/// speed at which it is used, stays ahead.
template <TensorType kType>
LOCKSTEP_INLINE void prefetch_in_two_streams(const std::byte* block, std::size_t part) {
  constexpr std::size_t kHalf = 16384;
  constexpr PanelLayout layout{kType};
  constexpr std::size_t part_bytes = divide_up(layout.block_bytes, layout.parts);
  constexpr std::size_t bytes = round_up(divide_up(part_bytes, 2), kCacheLine);
  const std::size_t ahead = part * part_bytes + kHalf + kPrefetchBytes / 2;
  const std::size_t in_window = (reinterpret_cast<std::uintptr_t>(block) + ahead) % (2 * kHalf);
  LOCKSTEP_UNROLL
  for (std::size_t at = 0; at < bytes; at += kCacheLine) {
    prefetch(block, ahead - in_window / 2 + at);
    prefetch(block, ahead - in_window / 2 + at + kHalf);
  }
}

template <TensorType kType, std::size_t kRows>
void add_packed(const std::byte* block, std::size_t columns, const InputBlock* input, float* tile) {
  constexpr PanelLayout layout{kType};
  constexpr Form form{kType};
  const Prefetch levels = kRows <= 2 ? prefetch_when_memory_bound() : Prefetch::to_second_level;
  Prepared prepared[kRows];
  for (; columns > 0; columns -= layout.parts * kBlockColumns, block += layout.block_bytes) {
    for (std::size_t part = 0; part < layout.parts; ++part, input += kRows) {
      if (kRows <= 2 && levels == Prefetch::to_second_level) {
        prefetch_in_two_streams<kType>(block, part);
      } else {
        prefetch_part<kType>(block, part, kPrefetchBytes, levels);
      }
      prepare<form>(input, kRows, prepared);
      add_patches<form, kRows>(PackedPart<kType>{block, part}, input, prepared, tile);
    }
  }
}

/// The most rows that do not go through memory. Each number of rows is a loop of its own to
/// compile, so only the common types that gain the most have several.
constexpr std::size_t packed_rows(TensorType type) {
  using enum TensorType;
  if (!kHasTallPatches) return type == q4_k || type == q6_k || type == q8_0 ? 1 : 0;
  if (type == q4_0 || type == q4_k || type == q6_k || type == mxfp4) return 4;
  return formats::block_form(type).scales == formats::Scales::odd || type == tq1_0 ? 0 : 1;
}

template <TensorType kType, std::size_t kRows = packed_rows(kType)>
LOCKSTEP_INLINE void add_panel(const std::byte* panel, std::size_t columns, const InputBlock* input,
                               std::size_t rows, float* tile) {
  if constexpr (kRows == 0) {
    add_through_memory<kType>(panel, columns, input, rows, tile);
  } else if (rows == kRows) {
    add_packed<kType, kRows>(panel, columns, input, tile);
  } else {
    add_panel<kType, kRows - 1>(panel, columns, input, rows, tile);
  }
}

/// Kernels::multiply_quantised.
inline void multiply(TensorType type, const std::byte* panel, std::size_t columns,
                     const InputBlock* input, std::size_t rows, float* tile) {
  for (std::size_t i = 0; i < rows * kPanelRows; i += kLanes) store(tile + i, Floats{});
  formats::visit_type(type, [&]<TensorType kType>() {
    if constexpr (formats::is_quantised(kType)) add_panel<kType>(panel, columns, input, rows, tile);
  });
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA::patches
