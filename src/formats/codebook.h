// The IQ1, IQ2 and IQ3 types, which store an index into a fixed codebook for every four or eight
// values. An entry of a codebook gives each of its values a 4-bit code, and a value's sign bit, in
// the types that have them, becomes bit 3 of its code. From there on they are like IQ4_XS: the code
// picks one of the 16 levels in block.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "formats/tensor_type.h"

namespace lockstep::formats {

// The code of an entry's value `i` is in byte `i % 4`, in its high half if `i` is 4 or more.
extern const std::uint32_t kIq1Entries[4096];
extern const std::uint32_t kIq2XxsEntries[256];
extern const std::uint32_t kIq2XsEntries[512];
extern const std::uint32_t kIq2SEntries[1024];
extern const std::uint32_t kIq3XxsEntries[256];
extern const std::uint32_t kIq3SEntries[512];

struct Codebook {
  const std::uint32_t* entries = nullptr;
  int index_bits = 0;
  int entry_values = 0;
  bool has_signs = false;
  float unit = 0;  // a sub-scale that is stored as `n` stands for (2n + 1) * unit
};

/// Its fields are zero for a type that has no codebook.
constexpr Codebook codebook_of(TensorType type) {
  switch (type) {
    case TensorType::iq1_s:
    case TensorType::iq1_m: return {kIq1Entries, 12, 8, false, 0.125F};
    case TensorType::iq2_xxs: return {kIq2XxsEntries, 8, 8, true, 0.125F};
    case TensorType::iq2_xs: return {kIq2XsEntries, 9, 8, true, 0.125F};
    case TensorType::iq2_s: return {kIq2SEntries, 10, 8, true, 0.125F};
    case TensorType::iq3_xxs: return {kIq3XxsEntries, 8, 4, true, 0.5F};
    case TensorType::iq3_s: return {kIq3SEntries, 9, 4, true, 1};
    default: return {};
  }
}

/// One block of 256 values with its fields pulled out of their bit packing. A type that has fewer
/// indexes or sub-scales leaves the rest zero.
struct CodebookBlock {
  std::array<std::uint16_t, 64> indexes{};
  std::array<std::uint8_t, 32> signs{};       // bit `i % 8` of byte `i / 8` negates value `i`
  std::array<std::uint8_t, 16> sub_scales{};  // as stored, in at most four bits
  std::uint16_t scale = 0;                    // F16
};

CodebookBlock read_codebook_block(TensorType type, const std::byte* packed);

/// The F16 scale of an IQ1_M block, which is spread over the top four bits of four 16-bit words.
std::uint16_t iq1_m_scale(const std::byte* packed);

}  // namespace lockstep::formats
