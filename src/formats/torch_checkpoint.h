// Reads the tensors that torch.save() wrote, in the zip form that PyTorch has used since 1.6.
//
// The archive lists its tensors in a pickle, which is a program. Nothing of it is run here. It is
// parsed as data, and refused if it names anything but tensors, their storages and dictionaries.
#pragma once

#include <filesystem>
#include <string_view>

#include "formats/safetensors.h"

namespace lockstep::formats {

constexpr std::string_view kTorchCheckpointFile = "pytorch_model.bin";

/// The file holds one dictionary of contiguous tensors, and its pickle has at most 1 MiB.
Safetensors read_torch_checkpoint(const std::filesystem::path& path);

}  // namespace lockstep::formats
