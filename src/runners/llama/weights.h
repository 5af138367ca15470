// Has libllama read a model's file: its list of tensors, its vocabulary, or its weights.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runners/llama/library.h"
#include "runners/llama/model_file.h"

namespace lockstep::llama {

/// The shards in order, or the one file.
std::vector<std::filesystem::path> shards_of(const std::filesystem::path& path);

struct StoredTensor {
  std::string name;
  std::uint64_t bytes = 0;
};

std::vector<StoredTensor> list_tensors(const std::filesystem::path& path);

enum class Reading { vocabulary, shapes, weights };

/// A number that libllama reads in place of the file's.
struct KeyOverride {
  std::string key;
  double value = 0;
};

/// Throws with libllama's own reason if it refuses the file.
std::shared_ptr<llama_model> read_model(const std::filesystem::path& path, Reading reading,
                                        const Settings& settings = {},
                                        const std::optional<KeyOverride>& changed = {});

}  // namespace lockstep::llama
