#include "formats/quant.h"

#include <cfenv>
#include <cmath>
#include <limits>
#include <random>

#include "base/hash.h"
#include "formats/gguf.h"
#include "formats/half.h"
#include "helpers.h"

namespace lockstep::formats {
namespace {

// Roughly normal with unit variance, and the same with every standard library.
Floats bell_values(std::size_t count, float scale = 1, float shift = 0) {
  std::mt19937 random(7);
  Floats values(count);
  for (float& value : values) {
    for (int i = 0; i < 12; ++i) value += static_cast<float>(random() >> 8) * 0x1p-24F - 0.5F;
    value = value * scale + shift;
  }
  return values;
}

std::vector<std::byte> encoded(TensorType type, const Floats& values) {
  std::vector<std::byte> blocks(row_bytes(type, values.size()), std::byte{0xA5});
  quantise(type, values, blocks.data());
  return blocks;
}

Floats round_trip(TensorType type, Floats values) {
  dequantise(type, encoded(type, values).data(), values);
  return values;
}

double rms_error(TensorType type, const Floats& values) {
  const Floats result = round_trip(type, values);
  double sum = 0;
  for (std::size_t i = 0; i < values.size(); ++i) sum += std::pow(result[i] - values[i], 2);
  return std::sqrt(sum / static_cast<double>(values.size()));
}

// What ggml_quantize_chunk() of llama.cpp leaves on bell_values(16384).
constexpr std::pair<TensorType, double> kLlamaCppErrors[] = {
    {TensorType::q4_0, 0.08439}, {TensorType::q4_1, 0.07738},  {TensorType::q5_0, 0.04181},
    {TensorType::q5_1, 0.03753}, {TensorType::q8_0, 0.005232}, {TensorType::q4_k, 0.07039},
    {TensorType::q5_k, 0.03558}, {TensorType::q6_k, 0.01746},
};

TEST(Quant, DecodesEveryTypeAsTheGgufPackageDoes) {
  const Gguf file = read_gguf(fixture("formats/blocks.gguf"));
  for (const TypeInfo& info : kTensorTypes) {
    const Tensor& blocks = named(file.tensors, info.name);
    EXPECT_EQ(blocks.type, info.type);
    EXPECT_EQ(blocks.shape, (Shape{2, 256}));
    EXPECT_EQ(to_floats(blocks), to_floats(named(file.tensors, blocks.name + ".values")))
        << info.name;
  }
}

TEST(Quant, EveryHalfWidensAndNarrowsBack) {
  std::vector<std::uint16_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  Floats wide(halves.size());
  dequantise(TensorType::f16, reinterpret_cast<const std::byte*>(halves.data()), wide);
  for (const std::uint16_t half : halves) {
    ASSERT_EQ(raw(wide[half]), raw(f16_to_float(half)));
    ASSERT_TRUE(std::isnan(wide[half]) || float_to_f16(wide[half]) == half);
    ASSERT_EQ(all_finite(TensorType::f16, reinterpret_cast<const std::byte*>(&half), 1),
              std::isfinite(wide[half]));
  }
}

TEST(Quant, NarrowingRoundsTiesToEven) {
  EXPECT_EQ(round_trip(TensorType::f16, {2049, 2051, 0x1p-25F, 0x3p-25F}),
            (Floats{2048, 2052, 0, 0x1p-23F}));
  EXPECT_EQ(round_trip(TensorType::bf16, {257, 259, -257.5F}), (Floats{256, 260, -258}));
}

TEST(Quant, LosesNoMoreThanLlamaCpp) {
  const Floats values = bell_values(16384);
  for (const auto& [type, error] : kLlamaCppErrors) {
    EXPECT_LE(rms_error(type, values), error) << type_info(type).name;
  }
}

TEST(Quant, KeepsItsPrecisionAtAnyScaleAndOffset) {
  for (const auto& [type, error] : kLlamaCppErrors) {
    SCOPED_TRACE(type_info(type).name);
    for (const float scale : {1e-3F, 0.02F, 1e4F}) {
      EXPECT_LE(rms_error(type, bell_values(2048, scale)), 1.25 * error * scale) << scale;
    }
    for (const float shift : {-8.F, 8.F}) {
      EXPECT_LE(rms_error(type, bell_values(2048, 1, shift)), 5 * error) << shift;
    }
  }
}

TEST(Quant, EncodesDegenerateBlocks) {
  for (const auto& [type, error] : kLlamaCppErrors) {
    SCOPED_TRACE(type_info(type).name);
    EXPECT_EQ(rms_error(type, Floats(256)), 0);
    for (const float value : {1e-42F, -1e-30F, 3e-8F, 1e-5F, 1.F, -1.F, kMaxF16, -kMaxF16}) {
      const double allowed = std::abs(value) * 0.01 + 1e-7;
      Floats values(256);
      values[77] = value;
      EXPECT_LE(rms_error(type, values), allowed) << "alone: " << value;
      EXPECT_LE(rms_error(type, Floats(256, value)), allowed + 1e-6) << "constant: " << value;
    }
  }
}

// Load-time quantisation decides the tokens, so its bytes may not vary with the build or the host.
TEST(Quant, WritesTheSameBytesEverywhere) {
  const Tensor source = make_tensor("bell", {8, 512}, bell_values(4096, 0.02F));
  std::fesetround(FE_UPWARD);
  std::uint64_t hash = 0;
  for (const auto& [type, error] : kLlamaCppErrors) {
    std::vector<std::byte> blocks(row_bytes(type, 4096));
    retype(source, type).read(0, 8, blocks.data());
    hash = hash_bytes(blocks, hash);
  }
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(hash, 4911343778358662313U);
}

TEST(Quant, TheShortcutFromBf16ChangesNothing) {
  for (const float scale : {1e-7F, 1e-3F, 1.F, 1e4F}) {
    const Floats values = round_trip(TensorType::bf16, bell_values(35 * 32, scale));
    std::vector<std::byte> direct(row_bytes(TensorType::q8_0, values.size()));
    requantise(TensorType::bf16, encoded(TensorType::bf16, values).data(), values.size(),
               TensorType::q8_0, direct.data());
    EXPECT_EQ(direct, encoded(TensorType::q8_0, values)) << scale;
  }
  const Tensor large = retype(make_tensor("w", {32}, Floats(32, -131072)), TensorType::bf16);
  EXPECT_TRUE(fails_with([&] { to_floats(retype(large, TensorType::q8_0)); },
                         ErrorKind::invalid_file, {"-131072", "Q8_0"}));
}

TEST(Quant, RefusesWhatATypeCannotHold) {
  using Limits = std::numeric_limits<float>;
  for (const TypeInfo& info : kTensorTypes) {
    Floats values(256);
    const auto encode = [&] { encoded(info.type, values); };
    if (!can_quantise(info.type)) {
      EXPECT_TRUE(fails_with(encode, ErrorKind::unsupported, {info.name}));
      continue;
    }
    const bool is_wide = info.type == TensorType::f32 || info.type == TensorType::bf16;
    for (const float bad :
         {Limits::quiet_NaN(), -Limits::infinity(), is_wide ? Limits::infinity() : 7e4F}) {
      values[200] = bad;
      EXPECT_TRUE(fails_with(encode, ErrorKind::invalid_file, {info.name})) << bad;
    }
  }
}

TEST(Quant, FindsEveryBlockThatIsNotFinite) {
  std::mt19937 random(3);
  for (const TypeInfo& info : kTensorTypes) {
    std::vector<std::byte> block(info.block_bytes);
    Floats values(info.block_values);
    for (int trial = 0; trial < 500; ++trial) {
      for (std::byte& byte : block)
        byte = static_cast<std::byte>(random() % 4 == 0 ? 0xFF : random());
      dequantise(info.type, block.data(), values);
      const bool finite =
          std::all_of(values.begin(), values.end(), [](float x) { return std::isfinite(x); });
      ASSERT_EQ(all_finite(info.type, block.data(), values.size()), finite) << info.name;
    }
  }
}

}  // namespace
}  // namespace lockstep::formats
