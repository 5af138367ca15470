// Reads safetensors files, alone or as the shards of a Hugging Face folder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "formats/tensor.h"
#include "os/file.h"

namespace lockstep::formats {

/// A tensor of bytes whose meaning the file does not give, such as packed codes or their scales.
struct ByteTensor {
  std::string name;
  std::vector<std::size_t> shape;
  std::shared_ptr<const File> file;
  std::uint64_t offset = 0;
};

struct Safetensors {
  /// Names are distinct. Checkpoints carry integer and boolean buffers that nobody needs, so a
  /// tensor that is not F32, F16 or BF16 is listed as F32, and reading it is the unsupported error.
  std::vector<Tensor> tensors;
  std::vector<std::filesystem::path> files;
  /// The tensors of type F8_E4M3 once more, readable but still without their scales.
  std::vector<Tensor> unscaled_fp8;
  /// Those of the types U8 and F8_E8M0 once more.
  std::vector<ByteTensor> bytes;
};

/// Opens one file, or a Hugging Face folder: its model.safetensors, or else exactly what
/// model.safetensors.index.json assigns to each shard.
Safetensors read_safetensors(const std::filesystem::path& path);

constexpr std::string_view kSafetensorsFile = "model.safetensors";
constexpr std::string_view kSafetensorsIndex = "model.safetensors.index.json";

/// The tensors that an index assigns to each shard. Shards are paths within the index's folder.
std::map<std::string, std::vector<std::string>> read_safetensors_index(
    const std::filesystem::path& path);

}  // namespace lockstep::formats
