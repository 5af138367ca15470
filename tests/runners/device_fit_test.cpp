#include "runners/llama/device_fit.h"

#include <gtest/gtest.h>

#include <numeric>
#include <regex>

#include "support/errors.h"

namespace lockstep::testing {
namespace {

/// Ten layers and an output of 100 MiB each. A layer's cache takes 1 MiB for every 1024 tokens.
class DeviceFit : public ::testing::Test {
 protected:
  static constexpr int kLayers = 10;

  llama::Footprint footprint(const llama::Placement& placement, int context_length) const {
    llama::Footprint found{.devices = {placement.devices.size(), {0, 0, 0}}};
    const int count = placement.gpu_layers < 0 ? kLayers + 1 : placement.gpu_layers;
    std::vector<float> ends(placement.split.size());
    std::partial_sum(placement.split.begin(), placement.split.end(), ends.begin());
    const std::string pattern = placement.overrides.empty() ? "$^=" : placement.overrides[0];
    const std::regex on_host(pattern.substr(0, pattern.rfind('=')));
    for (int layer = 0; layer <= kLayers; ++layer) {
      int device = llama::Footprint::kHost;
      if (const int place = layer - (kLayers + 1 - count); place >= 0 && !ends.empty()) {
        device = std::ranges::upper_bound(ends, ends.back() * place / count) - ends.begin();
      }
      found.layer_devices.push_back(device);
      found.on(device).model += 100 * kMiB;
      if (layer == kLayers) break;
      found.on(device).context += context_length * kMiB / 1024;
      const std::string experts = "blk." + std::to_string(layer) + ".ffn_up_exps.weight";
      (std::regex_search(experts, on_host) ? found.host : found.on(device)).model += expert_bytes_;
    }
    return found;
  }

  llama::DeviceFit fit(const std::vector<std::uint64_t>& free_mebibytes) const {
    std::vector<DeviceMemory> gpus;
    for (const std::uint64_t free : free_mebibytes) {
      gpus.push_back({.name = "GPU" + std::to_string(gpus.size()), .available_bytes = free * kMiB});
    }
    const llama::DeviceDemand demand{
        .footprint = [&](const auto& placement,
                         int length) { return footprint(placement, length); },
        .trained_context = 32768,
        .has_experts = expert_bytes_ > 0};
    return llama::fit_devices(demand, options_, gpus, 65536 * kMiB);
  }

  EngineOptions options_;
  std::uint64_t expert_bytes_ = 0;
};

TEST_F(DeviceFit, ChangesNothingIfEveryMarginIsKept) {
  const MemoryPlan plan = fit({1024 + 1420}).plan;
  EXPECT_TRUE(plan.fits());
  EXPECT_EQ(plan.context_length, 32768);
  EXPECT_EQ(plan.devices[0].layers, 11);
  EXPECT_EQ(plan.devices[0].total_bytes(), 1420 * kMiB);
  EXPECT_EQ(plan.model_bytes, 0U);
}

TEST_F(DeviceFit, ShortensTheContextBeforeItMovesALayer) {
  const MemoryPlan plan = fit({1024 + 1100 + 81}).plan;
  EXPECT_EQ(plan.context_length, 8192);
  EXPECT_EQ(plan.devices[0].layers, 11);
}

TEST_F(DeviceFit, FillsEachDeviceToItsOwnMargin) {
  options_.offload.device_margin_bytes = {100 * kMiB, 2000 * kMiB};
  const MemoryPlan plan = fit({100 + 420, 2000 + 210, 1999}).plan;
  EXPECT_TRUE(plan.fits());
  EXPECT_EQ(plan.context_length, 4096);
  EXPECT_EQ(plan.devices[0].layers, 4);
  EXPECT_EQ(plan.devices[1].layers, 2);
  EXPECT_EQ(plan.devices[2].layers, 0);
  EXPECT_EQ(plan.model_bytes, 500 * kMiB);
}

TEST_F(DeviceFit, GivesExpertsTheRoomThatTheLayersLeave) {
  expert_bytes_ = 1000 * kMiB;
  const auto [placement, plan] = fit({1024 + 1140 + 3500});
  EXPECT_TRUE(plan.fits());
  EXPECT_EQ(plan.devices[0].layers, 11);
  EXPECT_EQ(plan.host_expert_layers, 7);
  EXPECT_EQ(placement.overrides.at(0), R"(blk\.(0|1|2|3|4|5|6)\.ffn_\w+exps=CPU)");

  const MemoryPlan two = fit({1024 + 2700, 1024 + 2700}).plan;
  EXPECT_TRUE(two.fits());
  EXPECT_EQ(two.host_expert_layers, 6);
}

TEST_F(DeviceFit, KeepsWhatIsSet) {
  options_.context_length = 16384;
  EXPECT_EQ(fit({1024 + 600}).plan.devices[0].layers, 5);
  EXPECT_EQ(fit({1024 + 600}).plan.context_length, 16384);
  options_.offload.gpu_layers = 9;
  EXPECT_EQ(fit({1024 + 600}).plan.devices[0].layers, 9);
  EXPECT_FALSE(fit({1024 + 600}).plan.fits());
  options_.offload.tensor_split = {1, 2};
  EXPECT_EQ(fit({9000, 2000}).plan.devices[1].layers, 6);
  EXPECT_TRUE(fails_with([&] { fit({9000}); }, ErrorKind::invalid_argument, {"2 shares", "GPU0"}));
}

}  // namespace
}  // namespace lockstep::testing
