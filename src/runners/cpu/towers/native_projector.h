// The native runner's projector, which encodes pictures and sounds with exact arithmetic.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "model/towers/tower.h"
#include "runners/cpu/native_runner.h"

namespace lockstep::cpu {

struct ProjectorOptions {
  NativeOptions runner;  // the language model's
  std::size_t cache_bytes = 0;
  /// Called once, after the weights are read. It gives a hash of the file and of the settings.
  std::function<std::uint64_t()> identity;
  /// For the text between an item's chunks. Any thread may call it.
  std::function<std::vector<Token>(std::string_view)> tokenize;
};

struct ProjectorFootprint {
  std::size_t weights = 0;
  std::size_t work = 0;  // to encode the largest chunk
};

/// Reads no weights. It throws if the projector's rows do not suit the model.
ProjectorFootprint projector_footprint(const model::ProjectorBlueprint& projector,
                                       const model::Blueprint& model, int threads);

/// Reads and repacks the weights.
std::shared_ptr<model::Projector> make_native_projector(const model::ProjectorBlueprint& projector,
                                                        const model::Blueprint& model,
                                                        const ProjectorOptions& options,
                                                        std::shared_ptr<ThreadPool> pool);

}  // namespace lockstep::cpu
