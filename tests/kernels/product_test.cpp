#include <algorithm>
#include <cmath>

#include "kernels/every_isa.h"
#include "support/errors.h"

#if defined(__x86_64__)
#include "kernels/amx/tiles.h"
#endif

namespace lockstep::kernels {
namespace {

constexpr std::size_t kColumns = 512;

std::vector<float> product(TensorType type, const std::vector<std::byte>& weights,
                           const std::vector<float>& input) {
  const std::size_t rows = input.size() / kColumns;
  return on_every_isa([&](const Kernels& kernels) {
    std::vector<std::byte> panel(panel_bytes(type, kColumns));
    kernels.pack_panel(type, weights.data(), kColumns, panel.data());
    std::vector<float> tile(rows * kPanelRows);
    if (!formats::is_quantised(type)) {
      kernels.multiply_floats(type, panel.data(), kColumns, input.data(), kColumns, rows,
                              tile.data());
      return tile;
    }
    std::vector<InputBlock> blocks(input.size() / kBlockColumns);
    for (std::size_t row = 0; row < rows; ++row) {
      kernels.quantise_row(&input[row * kColumns], kColumns, &blocks[row], rows);
    }
    kernels.multiply_quantised(type, panel.data(), kColumns, blocks.data(), rows, tile.data());
    return tile;
  });
}

void expect_plain_product(TensorType type, const std::vector<std::byte>& weights,
                          const std::vector<float>& input) {
  std::vector<float> values(kPanelRows * kColumns);
  formats::dequantise(type, weights.data(), values);
  const std::vector<float> tile = product(type, weights, input);
  for (std::size_t i = 0; i < tile.size(); ++i) {
    double sum = 0;
    double size = 0;
    for (std::size_t k = 0; k < kColumns; ++k) {
      const double term =
          values[i % kPanelRows * kColumns + k] * input[i / kPanelRows * kColumns + k];
      sum += term;
      size += std::abs(term);
    }
    ASSERT_NEAR(tile[i], sum, 1e-5 * size) << formats::type_info(type).name << " output " << i;
  }
}

// Whole numbers with 127 in each block, times a power of two, which quantise without loss.
std::vector<float> lossless_input(testing::Draws& draws, std::size_t rows) {
  std::vector<float> input(rows * kColumns);
  for (std::size_t at = 0; at < input.size(); at += kBlockColumns) {
    const int exponent = draws.between(-3, 3);
    for (std::size_t i = 0; i < kBlockColumns; ++i) {
      input[at + i] =
          std::ldexp(static_cast<float>(i == 9 ? 127 : draws.between(-127, 127)), exponent);
    }
  }
  return input;
}

TEST(Product, EveryTypeMatchesItsDecodedValues) {
  testing::Draws draws(1);
  for (const formats::TypeInfo& info : formats::kTensorTypes) {
    for (const std::size_t rows : {1, 2, 3, 4, 8, 13, 16, 27, 70}) {
      expect_plain_product(info.type, draws.blocks(info.type, kPanelRows * kColumns),
                           lossless_input(draws, rows));
    }
  }
}

TEST(Product, TheLargestCodesDoNotSaturate) {
  for (const formats::TypeInfo& info : formats::kTensorTypes) {
    if (!formats::is_quantised(info.type)) continue;
    // 0xFB is a finite F16 twice over, and with 0x7B it gives nearly every code's top value.
    for (const int fill : {0xFB, 0x7B, 0xBF, 0x80, 0x77, 0x10}) {
      // As a scale of these two types, it is NaN or makes the sums overflow.
      if (fill == 0xFB && (info.type == TensorType::iq1_m || info.type == TensorType::mxfp4))
        continue;
      const std::vector weights(formats::row_bytes(info.type, kPanelRows * kColumns),
                                static_cast<std::byte>(fill));
      std::vector<float> input(16 * kColumns, 127);
      std::fill_n(input.begin(), kColumns, -127);
      // Columns go in pairs to the two halves of a lane, which must each hold their own sum.
      for (std::size_t i = 0; i < kColumns; ++i) input[kColumns + i] = i % 4 < 2 ? 127 : -127;
      expect_plain_product(info.type, weights, input);
    }
  }
}

TEST(Product, EveryScaleOfTheFourBitFloatsIsDecoded) {
  testing::Draws draws(2);
  // One input in each block, so that scales of MXFP4 up to 2^112 leave the sums finite.
  std::vector<float> sparse(16 * kColumns);
  for (std::size_t i = 0; i < sparse.size(); i += kBlockColumns)
    sparse[i + draws.between(0, 31)] = 127;
  for (const TensorType type : {TensorType::mxfp4, TensorType::nvfp4}) {
    const std::size_t row_bytes = formats::row_bytes(type, kColumns);
    for (std::size_t first = 0; first < 256; first += kPanelRows) {
      std::vector<std::byte> weights = draws.blocks(type, kPanelRows * kColumns);
      for (std::size_t at = 0; at < weights.size(); at += formats::type_info(type).block_bytes) {
        const std::size_t scale = first + at / row_bytes;
        const bool is_mx = type == TensorType::mxfp4;
        std::fill_n(&weights[at], is_mx ? 1 : 4,
                    static_cast<std::byte>(is_mx ? std::clamp<std::size_t>(scale, 2, 240) : scale));
      }
      expect_plain_product(type, weights, sparse);
    }
  }
}

TEST(Product, TheSubnormalScalesOfMxfp4CountAsZero) {
  testing::Draws draws(3);
  for (const std::byte fill : {std::byte{0}, std::byte{1}}) {
    const std::vector weights(formats::row_bytes(TensorType::mxfp4, kPanelRows * kColumns), fill);
    EXPECT_EQ(product(TensorType::mxfp4, weights, lossless_input(draws, 1)),
              std::vector<float>(kPanelRows));
  }
}

TEST(Product, APanelIsAboutAsSmallAsItsRowsInAFile) {
  for (const formats::TypeInfo& info : formats::kTensorTypes) {
    EXPECT_LE(100 * panel_bytes(info.type, kColumns),
              108 * kPanelRows * formats::row_bytes(info.type, kColumns))
        << info.name;
  }
}

#if defined(__x86_64__)
TEST(Product, AnotherLibrarysTilesKeepTheirShapes) {
  if (find_kernels("auto").name != "amx") GTEST_SKIP() << "this processor has no AMX";
  const amx::TileShapes none = amx::tile_shapes();
  amx::configure_tiles({.row_bytes = {8}, .rows = {3}});
  testing::Draws draws(1);
  expect_plain_product(TensorType::q4_0, draws.blocks(TensorType::q4_0, kPanelRows * kColumns),
                       lossless_input(draws, 16));
  EXPECT_EQ(amx::tile_shapes().rows[0], 3);
  amx::configure_tiles(none);
}
#endif

TEST(Product, InputsRoundToEvenAndKeepNaN) {
  std::vector<float> row(3 * kBlockColumns);
  const std::vector<float> first{127, 0.5, 1.5, 2.5, -0.5, -3.5};
  std::copy(first.begin(), first.end(), row.begin());
  row[40] = NAN;
  for (const Kernels* kernels : available_kernels()) {
    InputBlock blocks[3];
    kernels->quantise_row(row.data(), row.size(), blocks, 1);
    EXPECT_EQ(std::vector<int>(blocks[0].codes, blocks[0].codes + 6),
              (std::vector{127, 0, 2, 2, 0, -4}));
    EXPECT_TRUE(std::isnan(blocks[1].scale));
    EXPECT_EQ(blocks[2].scale, 0);
    EXPECT_EQ(blocks[2].negated_sum, 0);
  }
}

TEST(InstructionSets, AnUnknownOneIsNamed) {
  EXPECT_EQ(find_kernels("Portable").name, "portable");
  EXPECT_TRUE(testing::fails_with([] { find_kernels("mmx"); }, ErrorKind::unsupported,
                                  {"mmx", "portable"}));
}

}  // namespace
}  // namespace lockstep::kernels
