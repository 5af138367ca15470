#include "engine/adapters.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <tuple>

#include "base/error.h"

namespace lockstep::engine {

std::vector<LoraScale> scale_of_each(std::span<const LoraScale> lora, std::size_t count) {
  std::vector<LoraScale> all(count);
  std::vector<bool> is_given(count);
  for (std::size_t id = 0; id < count; ++id) all[id] = {static_cast<int>(id), 0};
  for (const auto& [id, scale] : lora) {
    if (id < 0 || static_cast<std::size_t>(id) >= count) {
      fail(ErrorKind::invalid_argument, "lora has the id {}, but {}", id,
           count == 0 ? "no adapter is loaded for this model; load one with --lora"
                      : fmt::format("the model's adapters are 0 to {}", count - 1));
    }
    if (is_given[id]) fail(ErrorKind::invalid_argument, "lora has the id {} twice", id);
    if (!std::isfinite(scale)) {
      fail(ErrorKind::invalid_argument, "lora has a scale of {}; expected a finite number", scale);
    }
    is_given[id] = true;
    all[id].scale = scale;
  }
  return all;
}

std::vector<LoraScale> default_scales(const EngineOptions& options) {
  std::vector<LoraScale> scales = scale_of_each(*options.defaults.lora, options.lora.size());
  if (!options.defaults.lora->empty() || options.lora_init_without_apply) return scales;
  for (LoraScale& entry : scales) entry.scale = options.lora[entry.id].scale;
  return scales;
}

AdapterMix Adapters::mix(std::span<const LoraScale> lora) const {
  AdapterMix chosen{.scales = pin(lora)};
  std::erase_if(chosen.scales, [](const LoraScale& entry) { return entry.scale == 0; });
  std::ranges::sort(chosen.scales, [&](const LoraScale& a, const LoraScale& b) {
    return std::tie(digests_[a.id], a.scale) < std::tie(digests_[b.id], b.scale);
  });
  // State files hold a hash of this text, so it must stay as it is.
  for (const auto& [id, scale] : chosen.scales) {
    chosen.description +=
        fmt::format("{}*{:08x} ", digests_[id], std::bit_cast<std::uint32_t>(scale));
  }
  return chosen;
}

}  // namespace lockstep::engine
