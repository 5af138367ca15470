// Runs the machine code of `avxvnni` on any processor with AVX2. Where its one new instruction is
// illegal, a signal handler carries it out as Intel's manual defines it.

#include <ucontext.h>

#include <csignal>
#include <cstring>

#include "kernels/every_isa.h"

namespace lockstep::kernels::avxvnni {
const Kernels& table();
}

namespace lockstep::kernels {
namespace {

// The 256-bit registers of an interrupted thread, in the layout of XSAVE.
class SavedVectors {
 public:
  explicit SavedVectors(void* area) : area_(static_cast<std::uint8_t*>(area)) {
    // Upper halves that are all zero may be marked as unused and not saved.
    if ((area_[kUsedAt] & kUpperBit) == 0) std::memset(area_ + kUpperAt, 0, 256);
    area_[kUsedAt] |= kUpperBit;
  }
  void read(std::size_t number, void* to) const {
    std::memcpy(to, area_ + kLowerAt + 16 * number, 16);
    std::memcpy(static_cast<std::uint8_t*>(to) + 16, area_ + kUpperAt + 16 * number, 16);
  }
  void write(std::size_t number, const void* from) const {
    std::memcpy(area_ + kLowerAt + 16 * number, from, 16);
    std::memcpy(area_ + kUpperAt + 16 * number, static_cast<const std::uint8_t*>(from) + 16, 16);
  }

 private:
  static constexpr std::size_t kLowerAt = 160;
  static constexpr std::size_t kUsedAt = 512;
  static constexpr std::size_t kUpperAt = 576;
  static constexpr std::uint8_t kUpperBit = 4;
  std::uint8_t* area_;
};

// Decodes VEX.256.66.0F38.W0 50 /r with three registers. Anything else traps again, fatally.
void emulate_vpdpbusd(int /*signal*/, siginfo_t* info, void* context) {
  const auto* code = static_cast<const std::uint8_t*>(info->si_addr);
  if (code[0] != 0xC4 || (code[1] & 0x1F) != 2 || (code[2] & 0x87) != 5 || code[3] != 0x50 ||
      code[4] < 0xC0) {
    static_cast<void>(std::signal(SIGILL, SIG_DFL));
    return;
  }
  mcontext_t& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
  const SavedVectors vectors(machine.fpregs);
  const std::size_t target = (~code[1] >> 4 & 8) | (code[4] >> 3 & 7);
  std::int32_t sums[8];
  std::uint8_t first[32];
  std::int8_t second[32];
  vectors.read(target, sums);
  vectors.read(~code[2] >> 3 & 15, first);
  vectors.read((~code[1] >> 2 & 8) | (code[4] & 7), second);
  for (std::size_t i = 0; i < 32; ++i) sums[i / 4] += first[i] * second[i];
  vectors.write(target, sums);
  machine.gregs[REG_RIP] += 5;
}

TEST(AvxVnni, ItsProductsHaveThePortableBits) {
  if (available_kernels().size() == 1) GTEST_SKIP() << "this processor has no AVX2";
  struct sigaction handler {};
  struct sigaction before {};
  handler.sa_sigaction = emulate_vpdpbusd;
  handler.sa_flags = SA_SIGINFO;
  ASSERT_EQ(sigaction(SIGILL, &handler, &before), 0);

  constexpr std::size_t columns = 256;
  testing::Draws draws(1);
  for (const formats::TypeInfo& info : formats::kTensorTypes) {
    if (!formats::is_quantised(info.type)) continue;
    // Between them, these reach every height of patch.
    for (const std::size_t rows : {1, 2, 3, 4, 8, 15}) {
      const std::vector<std::byte> weights = draws.blocks(info.type, kPanelRows * columns);
      const std::vector<float> input = draws.floats(rows * columns);
      const auto product_bits = [&](const Kernels& kernels) {
        std::vector<std::byte> panel(panel_bytes(info.type, columns));
        kernels.pack_panel(info.type, weights.data(), columns, panel.data());
        std::vector<InputBlock> blocks(input.size() / kBlockColumns);
        for (std::size_t row = 0; row < rows; ++row) {
          kernels.quantise_row(&input[row * columns], columns, &blocks[row], rows);
        }
        std::vector<float> tile(rows * kPanelRows);
        kernels.multiply_quantised(info.type, panel.data(), columns, blocks.data(), rows,
                                   tile.data());
        return testing::bits_of(tile);
      };
      EXPECT_EQ(product_bits(avxvnni::table()), product_bits(find_kernels("portable")))
          << info.name << ", " << rows << " rows";
    }
  }
  sigaction(SIGILL, &before, nullptr);
}

}  // namespace
}  // namespace lockstep::kernels
