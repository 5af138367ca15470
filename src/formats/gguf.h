// Reads and writes GGUF files, whole or in shards.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <vector>

#include "formats/metadata.h"
#include "formats/tensor.h"

namespace lockstep::formats {

struct Gguf {
  Metadata metadata;
  std::vector<Tensor> tensors;               // in file order, with distinct names
  std::vector<std::filesystem::path> files;  // the shards in order, or the one file
};

/// Opens a file, or the set that any one shard belongs to, and checks that every tensor lies
/// within its file. The `split.*` keys are left out, since the result is the whole model.
Gguf read_gguf(const std::filesystem::path& path);

/// Reads the header from the start of a file or of its first shard, as a download has it. Reading a
/// tensor is an `invalid_file` error. A model in shards has its types checked and lists no tensors.
Gguf read_gguf_start(const std::filesystem::path& path);

/// The metadata alone, whatever the tensors are. Given a later shard, it reads the first.
Metadata read_gguf_metadata(const std::filesystem::path& path);

/// Returning false stops the job with a `cancelled` error.
using WriteProgress = std::function<bool(std::uint64_t done_bytes, std::uint64_t total_bytes)>;

struct WriteOptions {
  int threads = 1;  // that call Tensor::read, which is where quantising happens
  WriteProgress progress;
};

/// Writes a version 3 file a few megabytes at a time. It appears whole or not at all.
void write_gguf(const std::filesystem::path& path, const Metadata& metadata,
                std::span<const Tensor> tensors, const WriteOptions& options = {});

}  // namespace lockstep::formats
