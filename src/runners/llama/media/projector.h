// Images and audio, through libmtmd.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "model/media.h"

struct llama_model;

namespace lockstep::llama {

struct ProjectorFacts {
  bool reads_images = false;
  bool reads_audio = false;
  std::uint64_t file_bytes = 0;
};

/// From the file's header. A file that is no projector is an error.
ProjectorFacts inspect_projector(const std::filesystem::path& path);

struct ProjectorSettings {
  std::filesystem::path path;
  int threads = 1;
  bool offload = true;
  int image_min_tokens = 0;  // 0 is the projector's own
  int image_max_tokens = 0;
  int max_joint_rows = 0;  // the most that the runner can read without a causal mask
  std::uint64_t cache_bytes = 0;
};

std::shared_ptr<model::Projector> load_projector(const std::shared_ptr<const llama_model>& model,
                                                 const ProjectorSettings& settings);

}  // namespace lockstep::llama
