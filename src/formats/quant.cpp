#include "formats/quant.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "formats/block.h"
#include "formats/half.h"
#include "formats/quant_search.h"
#include "formats/unaligned.h"

namespace lockstep::formats {
namespace {

// The same value as f16_to_float(), with masks for the branches that keep a loop from vectorising.
float widen_f16(std::uint16_t half) {
  const std::int32_t magnitude = half & 0x7FFF;
  const auto subnormal = std::bit_cast<std::int32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const std::int32_t normal = (magnitude << 13) + (112 << 23);
  const std::int32_t is_subnormal = (magnitude - 0x400) >> 31;
  const std::int32_t is_special = (0x7BFF - magnitude) >> 31;
  return std::bit_cast<float>((subnormal & is_subnormal) | (normal & ~is_subnormal) |
                              (0x7F800000 & is_special) | (half & 0x8000) << 16);
}

constexpr std::array<float, 256> kE4m3Values = [] {
  std::array<float, 256> values{};
  for (int code = 0; code < 256; ++code) values[code] = e4m3_to_float(code);
  return values;
}();

// The scale times the sub-scale, which is exact.
template <TensorType kType>
float step_of(const Block<kType>& block, std::size_t run) {
  const float scale = f16_to_float(block.scale);
  const std::int8_t stored = block.sub_scales[run];
  switch (block_form(kType).scales) {
    case Scales::single: break;
    case Scales::nested: return scale * stored;
    case Scales::odd: return scale * (static_cast<float>(2 * stored + 1) * codebook_of(kType).unit);
    case Scales::e8m0: return std::ldexp(1.0F, static_cast<std::uint8_t>(stored) - 128);
    case Scales::e4m3:
      return stored < 8 ? static_cast<float>(stored) * 0x1p-10F
                        : std::bit_cast<float>((stored << 20) + (119 << 23));
  }
  return scale;
}

template <TensorType kType>
void decode_block(const std::byte* packed, float* out) {
  constexpr BlockForm kForm = block_form(kType);
  constexpr const std::uint8_t* kLevels = levels_of(kType);
  const Block<kType> block(packed);
  for (std::size_t run = 0; run < block.sub_scales.size(); ++run) {
    const float step = step_of(block, run);
    const float minimum = f16_to_float(block.minimum) * block.sub_minimums[run];
    for (std::size_t i = run * kForm.run; i < (run + 1) * kForm.run; ++i) {
      const int level = kForm.has_levels() ? kLevels[block.codes[i]] : block.codes[i];
      out[i] = step * static_cast<float>(level - kForm.zero) - minimum;
    }
  }
}

template <TensorType kType>
void decode_all(const std::byte* __restrict blocks, float* __restrict out, std::size_t count) {
  constexpr TypeInfo kInfo = type_info(kType);
  for (std::size_t i = 0; i < count / kInfo.block_values; ++i) {
    if constexpr (kType == TensorType::f32) {
      out[i] = load_unaligned<float>(blocks, i);
    } else if constexpr (kType == TensorType::f16) {
      out[i] = widen_f16(load_unaligned<std::uint16_t>(blocks, i));
    } else if constexpr (kType == TensorType::bf16) {
      out[i] = bf16_to_float(load_unaligned<std::uint16_t>(blocks, i));
    } else if constexpr (kType == TensorType::f8_e4m3) {
      out[i] = kE4m3Values[static_cast<std::size_t>(blocks[i])];
    } else {
      decode_block<kType>(blocks + i * kInfo.block_bytes, out + i * kInfo.block_values);
    }
  }
}

// Magnitudes order as their bits do, with infinity and NaN last.
std::int32_t magnitude_bits(float value) { return std::bit_cast<std::int32_t>(value) & 0x7FFFFFFF; }

// Every safetensors model comes through here at load, so there is no search, from which eight bits
// gain little. `Bits` holds an F32, or a BF16 as its high half. Each pass runs over many blocks,
// which keeps the divisions off the critical path. False if a value is out of range.
template <class Bits>
bool encode_q8_0(const std::byte* __restrict values, std::size_t blocks,
                 std::byte* __restrict out) {
  constexpr std::size_t kBatch = 32;
  constexpr TypeInfo kInfo = type_info(TensorType::q8_0);
  const auto widen = [](Bits bits) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << (32 - 8 * sizeof bits));
  };
  for (std::size_t first = 0; first < blocks; first += kBatch) {
    const std::size_t count = std::min(kBatch, blocks - first);
    float inverses[kBatch];
    for (std::size_t block = 0; block < count; ++block) {
      const std::byte* from = values + (first + block) * kInfo.block_values * sizeof(Bits);
      Bits largest = 0;
      for (std::size_t i = 0; i < kInfo.block_values; ++i) {
        const Bits magnitude = load_unaligned<Bits>(from, i) & std::numeric_limits<Bits>::max();
        largest = std::max(largest, magnitude);
      }
      if (!(widen(largest) <= kMaxF16)) return false;
      const std::uint16_t scale = f16_at_least(widen(largest) / 127);
      std::memcpy(out + (first + block) * kInfo.block_bytes, &scale, sizeof scale);
      inverses[block] = scale == 0 ? 0 : 1 / f16_to_float(scale);
    }
    for (std::size_t block = 0; block < count; ++block) {
      const std::byte* from = values + (first + block) * kInfo.block_values * sizeof(Bits);
      std::byte* codes = out + (first + block) * kInfo.block_bytes + 2;
      for (std::size_t i = 0; i < kInfo.block_values; ++i) {
        // The sum has no fraction, so its low byte is the rounded code.
        const float shifted = widen(load_unaligned<Bits>(from, i)) * inverses[block] + 0x1.8p23F;
        codes[i] = static_cast<std::byte>(std::bit_cast<std::uint32_t>(shifted));
      }
    }
  }
  return true;
}

constexpr bool is_writable(TensorType type) {
  return type != TensorType::f8_e4m3 && block_form(type).code_bits >= 4 &&
         !block_form(type).has_levels();
}

// The byte at which a block keeps its F16 scale. Any minimum follows it.
constexpr std::size_t scale_offset(TensorType type) {
  if (type == TensorType::q2_k) return 80;
  const bool is_last = type == TensorType::q3_k || type == TensorType::q6_k ||
                       type == TensorType::tq1_0 || type == TensorType::tq2_0;
  return is_last ? type_info(type).block_bytes - 2 : 0;
}

// The reverse of Block's unpacking, into a zeroed block.
template <TensorType kType>
void pack_block(const BlockChoice& choice, std::uint8_t* out) {
  constexpr BlockForm kForm = block_form(kType);
  constexpr TypeInfo kInfo = type_info(kType);
  // Each `span` bytes take runs of `span` fields: `bits` bits of each code, from bit `at`.
  const auto put_codes = [&](std::uint8_t* to, std::size_t span, int bits, int at) {
    const std::size_t runs = 8 / bits;
    for (std::size_t run = 0; run < kInfo.block_values / span; ++run) {
      for (std::size_t i = 0; i < span; ++i) {
        const int field = choice.codes[run * span + i] >> at & ((1 << bits) - 1);
        to[run / runs * span + i] |= field << (run % runs * bits);
      }
    }
  };
  std::memcpy(out + scale_offset(kType), &choice.scale, 2);
  if (kForm.has_minimum) std::memcpy(out + 2, &choice.minimum, 2);
  if constexpr (kInfo.block_values == 32) {
    put_codes(out + kInfo.block_bytes - 16, 16, 4, 0);
    if constexpr (kForm.code_bits == 5) put_codes(out + kInfo.block_bytes - 20, 1, 1, 4);
  } else if constexpr (kType == TensorType::q6_k) {
    put_codes(out, 64, 4, 0);
    put_codes(out + 128, 32, 2, 4);
    std::memcpy(out + 192, choice.sub_scales.data(), 16);
  } else {
    for (std::size_t i = 0; i < 4; ++i) {
      out[4 + i] = choice.sub_scales[i] | choice.sub_scales[i + 4] >> 4 << 6;
      out[8 + i] = choice.sub_minimums[i] | choice.sub_minimums[i + 4] >> 4 << 6;
      out[12 + i] = (choice.sub_scales[i + 4] & 15) | choice.sub_minimums[i + 4] << 4;
    }
    put_codes(out + kInfo.block_bytes - 128, 32, 4, 0);
    if constexpr (kForm.code_bits == 5) put_codes(out + 16, 32, 1, 4);
  }
}

template <TensorType kType>
void encode_all(const float* __restrict values, std::size_t count, std::byte* __restrict out) {
  constexpr TypeInfo kInfo = type_info(kType);
  if constexpr (kType == TensorType::f32) {
    std::memcpy(out, values, count * sizeof(float));
  } else if constexpr (kType == TensorType::f16 || kType == TensorType::bf16) {
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint16_t half =
          kType == TensorType::f16 ? float_to_f16(values[i]) : float_to_bf16(values[i]);
      std::memcpy(out + i * sizeof half, &half, sizeof half);
    }
  } else if constexpr (kType == TensorType::q8_0) {
    encode_q8_0<std::int32_t>(reinterpret_cast<const std::byte*>(values),
                              count / kInfo.block_values, out);
  } else if constexpr (is_writable(kType)) {
    std::memset(out, 0, row_bytes(kType, count));
    for (std::size_t i = 0; i < count / kInfo.block_values; ++i) {
      pack_block<kType>(search_block(kType, values + i * kInfo.block_values),
                        reinterpret_cast<std::uint8_t*>(out + i * kInfo.block_bytes));
    }
  }
}

// Quantised blocks keep their scales as F16, and share its range.
void check_range(TensorType type, std::span<const float> values) {
  const float limit = type == TensorType::f32    ? std::numeric_limits<float>::max()
                      : type == TensorType::bf16 ? bf16_to_float(0x7F7F)
                                                 : kMaxF16;
  std::int32_t margins = 0;
  for (const float value : values) margins |= magnitude_bits(limit) - magnitude_bits(value);
  if (margins >= 0) return;
  const float bad = *std::find_if(values.begin(), values.end(),
                                  [&](float value) { return !(std::abs(value) <= limit); });
  fail(ErrorKind::invalid_file, "the value {} cannot be stored as {}", bad, type_info(type).name);
}

// Adding one to an exponent of all ones carries into the sign bit.
template <class Bits, Bits kExponent, std::size_t kStride = sizeof(Bits)>
bool exponents_finite(const std::byte* bytes, std::size_t count) {
  constexpr Bits kOne = kExponent & -kExponent;
  Bits carries = 0;
  for (std::size_t i = 0; i < count; ++i) {
    carries |= (load_unaligned<Bits>(bytes + i * kStride) & kExponent) + kOne;
  }
  return carries >> (8 * sizeof(Bits) - 1) == 0;
}

// With one of the three largest scales, it depends on the codes whether a value overflows.
bool mxfp4_finite(const std::byte* block) {
  if (load_unaligned<std::uint8_t>(block) < 253) return true;
  std::array<float, type_info(TensorType::mxfp4).block_values> values;
  decode_block<TensorType::mxfp4>(block, values.data());
  return std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); });
}

template <TensorType kType>
bool blocks_finite(const std::byte* blocks, std::size_t count) {
  if constexpr (kType == TensorType::f32) {
    return exponents_finite<std::uint32_t, 0x7F800000>(blocks, count);
  } else if constexpr (kType == TensorType::bf16) {
    return exponents_finite<std::uint16_t, 0x7F80>(blocks, count);
  } else if constexpr (kType == TensorType::f8_e4m3) {
    // Its NaN alone has all the bits of the magnitude set.
    return exponents_finite<std::uint8_t, 0x7F>(blocks, count);
  } else if constexpr (kType == TensorType::nvfp4) {
    return true;
  } else if constexpr (kType == TensorType::mxfp4 || kType == TensorType::iq1_m) {
    constexpr std::size_t kBytes = type_info(kType).block_bytes;
    for (const std::byte* block = blocks; block < blocks + count * kBytes; block += kBytes) {
      const bool finite = kType == TensorType::mxfp4 ? mxfp4_finite(block)
                                                     : (iq1_m_scale(block) & 0x7C00) != 0x7C00;
      if (!finite) return false;
    }
    return true;
  } else {
    const auto halves_finite = [&](std::size_t offset) {
      return exponents_finite<std::uint16_t, 0x7C00, type_info(kType).block_bytes>(blocks + offset,
                                                                                   count);
    };
    return halves_finite(scale_offset(kType)) &&
           (!block_form(kType).has_minimum || halves_finite(scale_offset(kType) + 2));
  }
}

}  // namespace

void dequantise(TensorType type, const std::byte* blocks, std::span<float> out) {
  assert(out.size() % type_info(type).block_values == 0);
  visit_type(type, [&]<TensorType kType>() { decode_all<kType>(blocks, out.data(), out.size()); });
}

bool all_finite(TensorType type, const std::byte* blocks, std::size_t count) {
  bool finite = true;
  if (count == 0) return finite;
  visit_type(type, [&]<TensorType kType>() {
    finite = blocks_finite<kType>(blocks, count / type_info(type).block_values);
  });
  return finite;
}

bool can_quantise(TensorType type) { return is_writable(type); }

void quantise(TensorType type, std::span<const float> values, std::byte* blocks) {
  assert(values.size() % type_info(type).block_values == 0);
  if (!can_quantise(type)) {
    fail(ErrorKind::unsupported, "{} can be read but not written", type_info(type).name);
  }
  if (values.empty()) return;
  check_range(type, values);
  visit_type(type,
             [&]<TensorType kType>() { encode_all<kType>(values.data(), values.size(), blocks); });
}

void requantise(TensorType from, const std::byte* blocks, std::size_t count, TensorType to,
                std::byte* out) {
  // A value that this shortcut refuses is named by the general way.
  if (from == TensorType::bf16 && to == TensorType::q8_0 &&
      encode_q8_0<std::int16_t>(blocks, count / type_info(to).block_values, out)) {
    return;
  }
  std::array<float, 2048> floats;  // stays in the first-level cache
  for (std::size_t done = 0; done < count; done += floats.size()) {
    const std::span piece(floats.data(), std::min(floats.size(), count - done));
    dequantise(from, blocks + row_bytes(from, done), piece);
    quantise(to, piece, out + row_bytes(to, done));
  }
}

}  // namespace lockstep::formats
