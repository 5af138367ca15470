// Estimates the memory that libllama would take for a model.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "runners/llama/weights.h"

namespace lockstep::llama {

/// A model loaded without its weights, to learn what a real load would take.
///
/// The public API has no call for that. So libllama goes through the motions without allocating,
/// and its log says which device has each layer and how large the caches and the graph are.
class DryRun {
 public:
  DryRun(const std::filesystem::path& path, std::span<const StoredTensor> tensors,
         Placement placement);

  const Placement& placement() const { return placement_; }
  llama_model& model() const { return *model_; }

  Footprint footprint(const llama_context_params& params) const;

 private:
  int device_named(std::string_view name) const;
  void add_weights(std::span<const StoredTensor> tensors);

  Placement placement_;
  std::shared_ptr<llama_model> model_;
  Footprint weights_;
};

}  // namespace lockstep::llama
