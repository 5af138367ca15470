#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "lockstep/options.h"

namespace lockstep {

struct ModelFacts {
  std::string name;  ///< As it was asked for.
  std::filesystem::path path;
  std::string architecture;
  std::string quant;   ///< Of the weights as they run.
  std::string runner;  ///< "native" or "llama".
  std::uint64_t parameters = 0;
  std::uint64_t file_bytes = 0;
  int layers = 0;
  int width = 0;
  int vocabulary_size = 0;
  int trained_context = 0;
  bool reads_images = false;  ///< With its projector.
  bool reads_audio = false;
  /// The factors that the native runner uses if the model has LongRoPE, "short" or "long".
  std::string longrope;
  /// The file of the projector in use, or the model's folder if that holds it. It may be empty.
  std::filesystem::path projector;
  std::string audio_encoder;     ///< llama.cpp's name for the type of a projector that hears.
  std::string why_no_projector;  ///< If one comes with the model, and cannot be used.
  /// The file or folder of the trained drafter, lone MTP head or draft model in use, or empty.
  std::filesystem::path drafter;
  /// "EAGLE-3", "DFlash", "Gemma 4 assistant", "MTP head" or "draft model".
  std::string drafter_kind;
  std::string drafter_quant;   ///< Of its weights as they run.
  std::string why_no_drafter;  ///< If one comes with the model, and is not used.
};

/// What an engine holds on one GPU.
struct DeviceMemory {
  std::string name;  ///< As Offload::devices takes it.
  std::string description;
  int layers = 0;

  std::uint64_t model_bytes = 0;
  std::uint64_t context_bytes = 0;
  std::uint64_t compute_bytes = 0;

  std::uint64_t capacity_bytes = 0;
  std::uint64_t available_bytes = 0;  ///< Before the load.
  std::uint64_t margin_bytes = 0;

  std::uint64_t total_bytes() const { return model_bytes + context_bytes + compute_bytes; }
  /// A device that gets nothing fits, however full it is.
  bool fits() const {
    return total_bytes() <= available_bytes - std::min(margin_bytes, available_bytes);
  }
};

/// What an engine holds with every sequence full, and whether the process may have that much. All
/// sizes but those in `devices` are of the host's memory.
struct MemoryPlan {
  int context_length = 0;  ///< As given, or else as fitted.
  int sequences = 0;

  std::uint64_t model_bytes = 0;    ///< The weights.
  std::uint64_t context_bytes = 0;  ///< KV, recurrent state and checkpoints, taken as used.
  std::uint64_t compute_bytes = 0;  ///< Activations of the largest step, and logits.
  std::uint64_t other_bytes = 0;    ///< An estimate for the tokenizer, the sampler and the program.

  std::uint64_t available_bytes = 0;  ///< Before the load, less what other models may take.
  std::uint64_t margin_bytes = 0;
  int largest_context = 0;  ///< That fits, up to the trained length; 0 if none does.

  std::vector<DeviceMemory> devices;
  int host_expert_layers = 0;  ///< The devices' layers whose experts fitting left on the host.

  /// As `largest_context`, with keys and values in Q4_0; 0 if the model cannot have those.
  int largest_context_q4_0 = 0;

  // These three are 0 unless experts are read from the model's file as they are needed.
  std::uint64_t expert_bytes = 0;        ///< Of all those experts.
  std::uint64_t expert_cache_bytes = 0;  ///< Of those in memory. It is a part of `model_bytes`.
  /// What decoding one token reads, if all experts are equally likely. Real text needs less.
  std::uint64_t expert_read_bytes_per_token = 0;

  std::uint64_t total_bytes() const {
    return model_bytes + context_bytes + compute_bytes + other_bytes;
  }
  bool fits_host() const {
    return margin_bytes <= available_bytes && total_bytes() <= available_bytes - margin_bytes;
  }
  bool fits() const { return fits_host() && std::ranges::all_of(devices, &DeviceMemory::fits); }
};

struct ModelInfo {
  ModelFacts facts;
  MemoryPlan memory;
};

/// What Engine(options) would load, worked out from the model's header alone.
ModelInfo inspect_model(const EngineOptions& options);

}  // namespace lockstep
