#include "model/import/weights.h"

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "formats/scaled_floats.h"

namespace lockstep::model {
namespace {

using formats::ScaleBlock;

std::optional<ScaleBlock> read_scale_block(const Config& settings, std::string_view key) {
  if (!settings.has(key)) return {};
  const std::vector<int> sizes = settings.integers(key);
  if (sizes.size() != 2 || sizes[0] == 0 || sizes[1] == 0) {
    settings.reject(key, "two positive integers");
  }
  return ScaleBlock{static_cast<std::size_t>(sizes[0]), static_cast<std::size_t>(sizes[1])};
}

// The compressed-tensors library has settings for each group of matrices.
std::optional<ScaleBlock> read_compressed_tensors(const Config& settings) {
  settings.allow_only("format", {"float-quantized"});
  settings.allow_only("transform_config", {"{}"});
  settings.child("sparsity_config").allow_only("format", {"dense"});
  std::optional<ScaleBlock> shared;
  const Config groups = settings.child("config_groups");
  for (const std::string& name : groups.keys()) {
    const Config weights = groups.child(name).child("weights");
    weights.allow_only("strategy", {"tensor", "channel", "block"});
    const std::optional<ScaleBlock> block = read_scale_block(weights, "block_structure");
    if (block && shared && (block->rows != shared->rows || block->columns != shared->columns)) {
      weights.reject("block_structure", "that of the other groups", ErrorKind::unsupported);
    }
    if (block) shared = block;
  }
  return shared;
}

formats::Safetensors read_mx_weights(const std::filesystem::path& folder) {
  formats::Safetensors weights = formats::read_safetensors(folder);
  formats::apply_mx_scales(weights);
  return weights;
}

// NVIDIA's ModelOpt may choose a format for each matrix, so the tensors show which one each has.
formats::Safetensors read_modelopt_weights(const std::filesystem::path& folder,
                                           const Config& settings) {
  settings.allow_only("quant_algo", {"FP8", "FP8_PER_CHANNEL_PER_TOKEN", "MXFP8", "NVFP4",
                                     "W4A16_NVFP4", "MIXED_PRECISION"});
  formats::Safetensors weights = read_mx_weights(folder);
  formats::apply_fp8_scales(weights, std::nullopt);
  return weights;
}

}  // namespace

formats::Safetensors read_folder_weights(const std::filesystem::path& folder,
                                         const Config& config) {
  if (!config.has("quantization_config")) {
    // Many of NVIDIA's checkpoints, and Inkling's, say only in this file that they are quantised.
    const std::filesystem::path path = folder / "hf_quant_config.json";
    return exists(path) ? read_modelopt_weights(folder, Config(path).child("quantization"))
                        : formats::read_safetensors(folder);
  }
  const Config settings = config.child("quantization_config");
  if (!settings.has("quant_method")) config.allow_only("quantization_config", {});
  settings.allow_only("quant_method",
                      {"fp8", "fbgemm_fp8", "compressed-tensors", "mxfp4", "mxfp8", "modelopt"});
  if (settings.text("quant_method") == "modelopt") return read_modelopt_weights(folder, settings);
  if (settings.text("quant_method").starts_with("mx")) return read_mx_weights(folder);
  const std::optional<ScaleBlock> block = settings.text("quant_method") == "compressed-tensors"
                                              ? read_compressed_tensors(settings)
                                              : read_scale_block(settings, "weight_block_size");
  formats::Safetensors weights = formats::read_safetensors(folder);
  formats::apply_fp8_scales(weights, block);
  return weights;
}

}  // namespace lockstep::model
