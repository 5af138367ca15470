// The cycles that one core takes for 256 multiplications of a quantised product, with the weights
// in its cache: bench_products [INSTRUCTION_SET]. Each figure is the best of many short runs.

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <random>
#include <vector>

#include "kernels/kernels.h"
#include "lockstep/error.h"
#include "os/memory.h"

namespace lockstep::kernels {
namespace {

constexpr std::size_t kColumns = 1024;
constexpr std::array<std::size_t, 4> kRowCounts{1, 4, 8, 64};
constexpr std::size_t kTileFloats = kRowCounts.back() * kPanelRows;
constexpr int kRounds = 100;

template <class Work>
void keep_best(double& seconds, const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  seconds = seconds == 0 ? time.count() : std::min(seconds, time.count());
}

// Each addition waits for the one before, and so takes one cycle.
constexpr int kChainLength = 80000;
void add_in_a_chain() {
  std::uint64_t sum = 0;
  std::uint64_t step = 1;
#pragma GCC unroll 16
  for (int i = 0; i < kChainLength; ++i) {
    asm volatile("" : "+r"(sum), "+r"(step));
    sum += step;
  }
}

void report(const Kernels& kernels) {
  // As a scale of any type, these bytes are neither subnormal nor infinite.
  const Memory panel(panel_bytes(TensorType::q8_0, kColumns));
  std::minstd_rand random;
  std::generate_n(panel.data(), panel.size(),
                  [&] { return static_cast<std::byte>(0x20 + random() % 64); });
  const std::vector<InputBlock> input(kRowCounts.back() * kColumns / kBlockColumns,
                                      {.codes = {1}, .scale = 1});
  alignas(kCacheLine) float tile[kTileFloats];

  double chain = 0;
  std::vector<std::array<double, kRowCounts.size()>> best(std::size(formats::kTensorTypes));
  for (int round = 0; round < kRounds; ++round) {
    for (std::size_t i = 0; i < best.size(); ++i) {
      const TensorType type = formats::kTensorTypes[i].type;
      if (!formats::is_quantised(type)) continue;
      keep_best(chain, add_in_a_chain);
      for (std::size_t at = 0; at < kRowCounts.size(); ++at) {
        keep_best(best[i][at], [&] {
          for (std::size_t done = 0; done < kRowCounts.back(); done += kRowCounts[at]) {
            kernels.multiply_quantised(type, panel.data(), kColumns, input.data(), kRowCounts[at],
                                       tile);
          }
        });
      }
    }
  }

  const double hertz = kChainLength / chain;
  fmt::print("{} at {:.1f} GHz\nRows    ", kernels.name, hertz / 1e9);
  for (const std::size_t rows : kRowCounts) fmt::print("{:7}", rows);
  for (std::size_t i = 0; i < best.size(); ++i) {
    if (!formats::is_quantised(formats::kTensorTypes[i].type)) continue;
    fmt::print("\n{:8}", formats::kTensorTypes[i].name);
    for (const double seconds : best[i]) {
      fmt::print("{:7.1f}", seconds * hertz * 256 / (kTileFloats * kColumns));
    }
  }
  fmt::print("\n");
}

}  // namespace
}  // namespace lockstep::kernels

int main(int count, char** arguments) {
  try {
    lockstep::kernels::report(lockstep::kernels::find_kernels(count > 1 ? arguments[1] : ""));
  } catch (const lockstep::Error& error) {
    fmt::print(stderr, "{}\n", error.what());
    return 1;
  }
}
