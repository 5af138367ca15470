// Rounds keys and values to four bits, and multiplies by them.

#include "kernels/isa/four_bit_cache.h"

#include "kernels/isa/entries.h"
#include "kernels/isa/unpack.h"

#if defined(__AVX2__) && !defined(__AVX512F__)
#include "kernels/isa/avx2_product.h"
#endif

namespace lockstep::kernels::LOCKSTEP_ISA::four_bit {
namespace {

constexpr int kLevelBits = 6;
constexpr int kZeroLevel = 32;

struct UnsignedLevels {
  alignas(16) std::uint8_t of_code[16]{};

  constexpr UnsignedLevels() {
    for (std::size_t i = 0; i < 16; ++i) of_code[i] = kLevels[i] + kZeroLevel;
  }
};
constexpr UnsignedLevels kUnsignedLevels;

constexpr std::size_t kTrials = 16;
constexpr int kLargestByte = 127;

// A block is first rounded to 8 bits. A trial then stretches it so that 127 falls on 24, 25.5, and
// so on to 34.5, or in the last eight trials on minus those, and takes each byte's nearest level.
// The lower level wins a tie.
struct Trials {
  std::int8_t levels[2 * kLargestByte + 1][kTrials]{};
  std::uint8_t code_of_level[1 << kLevelBits]{};

  constexpr Trials() {
    for (std::size_t trial = 0; trial < kTrials; ++trial) {
      const int twice_reach = 48 + 3 * static_cast<int>(trial % 8);
      for (int byte = -kLargestByte, code = 0; byte <= kLargestByte; ++byte) {
        while (code < 15 &&
               byte * twice_reach > (kLevels[code] + kLevels[code + 1]) * kLargestByte) {
          ++code;
        }
        levels[kLargestByte + (trial < 8 ? byte : -byte)][trial] =
            static_cast<std::int8_t>(kLevels[code]);
      }
    }
    for (std::uint8_t code = 0; code < 16; ++code) code_of_level[kLevels[code] + kZeroLevel] = code;
  }
};
constexpr Trials kTrialTable;

// Gives the codes of the first trial that leaves the least squared error with its best scale, and
// returns that scale. The sums are whole numbers that floats hold exactly.
float round_block(const float* values, std::uint8_t* codes) {
  constexpr std::size_t vectors = kTrials / kLanes;
  InputBlock bytes;
  quantise_row(values, kBlockColumns, &bytes, 1);
  Floats products[vectors] = {};
  Floats squares[vectors] = {};
  for (const std::int8_t byte : bytes.codes) {
    LOCKSTEP_UNROLL
    for (std::size_t v = 0; v < vectors; ++v) {
      const Floats levels =
          to_floats(load_i8(kTrialTable.levels[kLargestByte + byte] + v * kLanes));
      products[v] += levels * static_cast<float>(byte);
      squares[v] += levels * levels;
    }
  }
  float scales[kTrials];
  float gains[kTrials];
  LOCKSTEP_UNROLL
  for (std::size_t v = 0; v < vectors; ++v) {
    const Floats own = products[v] / max(squares[v], splat(1.0F));
    store(scales + v * kLanes, own);
    store(gains + v * kLanes, own * products[v]);
  }
  std::size_t best = 0;
  for (std::size_t trial = 1; trial < kTrials; ++trial) {
    best = gains[trial] > gains[best] ? trial : best;
  }
  for (std::size_t i = 0; i < kBlockColumns; ++i) {
    const std::int8_t* levels = kTrialTable.levels[kLargestByte + bytes.codes[i]];
    codes[i] = kTrialTable.code_of_level[levels[best] + kZeroLevel];
  }
  return scales[best] * bytes.scale;
}

// Where the codes of a column and of the one 16 later share a byte, in the plane's first row.
constexpr std::size_t column_offset(std::size_t column) {
  return kCodesAt + column % 16 / 4 * kWordStride + column % 4;
}

using SixteenBytes = std::uint8_t __attribute__((vector_size(16)));

LOCKSTEP_INLINE SixteenBytes load_transposed(const std::byte* from) {
  const auto x = load<SixteenBytes>(from);
  return __builtin_shufflevector(x, x, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
}

struct UnitScales {
  std::uint16_t halves[kPanelRows]{};

  constexpr UnitScales() {
    for (std::uint16_t& half : halves) half = 0x3C00;
  }
};
constexpr UnitScales kUnitScales;

// A block as the products read it, a vector of the plane's rows at a time.
struct CachedPart {
  const std::byte* data;
  const void* scales;  // F16[32]

  LOCKSTEP_INLINE Words levels(std::size_t vector, int group) const {
    const Words codes = plane_field<4, 0>(data + kCodesAt + vector * sizeof(Words), group);
    return look_up_bytes(kUnsignedLevels.of_code, codes);
  }
  LOCKSTEP_INLINE Floats factor(std::size_t vector) const {
    return load_f16(static_cast<const std::uint16_t*>(scales) + vector * kLanes);
  }
  LOCKSTEP_INLINE void factors(std::size_t vector, int /*run*/, Floats& scale,
                               Floats& /*minimum*/) const {
    scale = factor(vector);
  }
};

#if defined(__AVX2__) && !defined(__AVX512F__)

// This weight type's levels have the same range, so its loops for many rows serve here too.
constexpr patches::Form kLevelForm{TensorType::iq3_xxs};
static_assert(kLevelForm.zero == kZeroLevel && kLevelForm.runs == 1 &&
              formats::block_form(TensorType::iq3_xxs).bits() == kLevelBits);

template <std::size_t kRows>
LOCKSTEP_INLINE void add_few_inputs(CachedPart part, const InputBlock* input, float* tile) {
  patches::Prepared prepared[kRows];
  patches::prepare<kLevelForm>(input, kRows, prepared);
  patches::add_patches<kLevelForm, kRows>(part, input, prepared, tile);
}

LOCKSTEP_INLINE void add_inputs(CachedPart part, const InputBlock* input, std::size_t rows,
                                float* tile) {
  if (rows == 1) return add_few_inputs<1>(part, input, tile);
  if (rows == 2) return add_few_inputs<2>(part, input, tile);
  if (rows == 3) return add_few_inputs<3>(part, input, tile);
  Words levels[kGroupsInPart][patches::kPanelVectors];
  patches::Factors factors;
  for (std::size_t v = 0; v < patches::kPanelVectors; ++v) {
    factors.scales[0][v] = part.factor(v);
    LOCKSTEP_UNROLL
    for (int group = 0; group < kGroupsInPart; ++group) levels[group][v] = part.levels(v, group);
  }
  patches::add_plain<kLevelForm>({reinterpret_cast<const std::byte*>(levels), &factors}, input,
                                 rows, tile);
}

#else

using LevelCodes = Codes<kLevelBits, kZeroLevel>;

template <std::size_t kRows>
LOCKSTEP_INLINE void add_few_inputs(const LevelCodes& codes, const Floats* factors,
                                    const InputBlock* __restrict input, float* __restrict tile) {
  Ints dots[kRows][kVectorsAtOnce];
  codes.dot<0, kGroupsInPart>(input, dots);
  for_each_sum<kRows>([&](std::size_t row, std::size_t v) LOCKSTEP_LAMBDA {
    float* sum = tile + row * kPanelRows + v * kLanes;
    store(sum,
          fma(factors[v] * to_floats(dots[row][v]), splat(input[row].scale), load<Floats>(sum)));
  });
}

LOCKSTEP_INLINE void add_inputs(CachedPart part, const InputBlock* input, std::size_t rows,
                                float* tile) {
  for (std::size_t first = 0; first < kPanelRows / kLanes; first += kVectorsAtOnce) {
    LevelCodes codes;
    Floats factors[kVectorsAtOnce];
    LOCKSTEP_UNROLL
    for (std::size_t v = 0; v < kVectorsAtOnce; ++v) {
      factors[v] = part.factor(first + v);
      LOCKSTEP_UNROLL
      for (int group = 0; group < kGroupsInPart; ++group) {
        codes.set(v, group, part.levels(first + v, group));
      }
    }
    float* sums = tile + first * kLanes;
    std::size_t row = 0;
    for (; row + 2 <= rows; row += 2)
      add_few_inputs<2>(codes, factors, input + row, sums + row * kPanelRows);
    if (row < rows) add_few_inputs<1>(codes, factors, input + row, sums + row * kPanelRows);
  }
}

#endif

}  // namespace

void transpose(const std::byte* keys, std::byte* values) {
  std::memcpy(values, keys, kCodesAt);
  for (std::size_t dimension = 0; dimension < 16; dimension += 4) {
    for (std::size_t slot = 0; slot < 16; slot += 4) {
      const std::byte* from = keys + column_offset(dimension) + slot * 4;
      const SixteenBytes early = load_transposed(from);
      const SixteenBytes late = load_transposed(from + kWordStride / 2);
      std::byte* to = values + column_offset(slot) + dimension * 4;
      store(to, (early & 0x0F) | late << 4);
      store(to + kWordStride / 2, early >> 4 | (late & 0xF0));
    }
  }
}

float store_key(const float* key, std::size_t slot, std::byte* block) {
  std::uint8_t codes[kBlockColumns];
  const float scale = round_block(key, codes);
  for (std::size_t i = 0; i < 16; i += 4) {
    store(block + column_offset(i) + slot * 4,
          load<std::uint32_t>(codes + i) | load<std::uint32_t>(codes + 16 + i) << 4);
  }
  return scale;
}

float store_value(const float* value, std::size_t slot, std::byte* block) {
  std::uint8_t codes[kBlockColumns];
  const float scale = round_block(value, codes);
  const std::size_t shift = slot / 16 * 4;
  for (std::size_t i = 0; i < kPanelRows; ++i) {
    std::byte* pair = block + column_offset(slot) + i * 4;
    const int other = load<std::uint8_t>(pair) & 0xF0 >> shift;
    store(pair, static_cast<std::uint8_t>(other | codes[i] << shift));
  }
  return scale;
}

void add_product(const std::byte* block, bool is_keys, const InputBlock* input, std::size_t rows,
                 float* tile, const std::byte* upcoming) {
  LOCKSTEP_UNROLL
  for (std::size_t at = 0; at < kBlockBytes; at += kCacheLine) prefetch(upcoming, at);
  add_inputs({block, is_keys ? static_cast<const void*>(block) : kUnitScales.halves}, input, rows,
             tile);
}

}  // namespace lockstep::kernels::LOCKSTEP_ISA::four_bit
