#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/lora.h"
#include "lockstep/model_files.h"
#include "lockstep/offload.h"
#include "lockstep/params.h"
#include "lockstep/progress.h"
#include "lockstep/rope.h"
#include "lockstep/runtime.h"

namespace lockstep {

inline constexpr std::uint64_t kMiB = std::uint64_t{1} << 20;

/// The limit of `batch_size`, `logit_rows` and `parallel`.
inline constexpr int kMaxBatchSize = 1 << 16;

/// How to load a model and run it.
struct EngineOptions {
  // These decide the tokens, together with the request.

  /// A GGUF file, a Hugging Face folder, or `owner/name[:quant]`.
  std::string model{kDefaultModel};
  /// "none", "F32", "F16", "BF16", "Q8_0", "Q6_K", "Q5_K_M", "Q4_K_M" or "Q4_0", applied at load.
  /// Left empty, a GGUF file runs as it is and a folder at Q8_0.
  std::string quant;
  std::string cache_type_k = "f16";  ///< Or "q8_0" or "q4_0".
  std::string cache_type_v = "f16";
  /// "native", or "llama" for an installed libllama, which is not exact. Empty or "auto" is native,
  /// unless the model, `mmproj` or `offload` needs the other.
  std::string runner;
  Offload offload;
  /// The most tokens in one sequence. 0 is the trained length, or less if memory asks for that.
  int context_length = 0;
  std::optional<std::string> chat_template;  ///< Jinja source, in place of the model's.
  /// The model's projector for images or audio, named like `model`. Empty is the one that
  /// comes with the model, if there is one.
  std::string mmproj;
  /// Bounds on one image's positions, for a projector that scales to any size. 0 is its own.
  int image_min_tokens = 0;
  int image_max_tokens = 0;
  bool mmproj_offload = true;  ///< Runs the projector on a GPU, if there is one.
  /// For whatever a request leaves unset. The model's own settings come after these.
  Params defaults;

  // These change only the speed and the memory.

  int threads = 0;  ///< 0 is every core that the process may use.
  std::string isa;  ///< "portable", "avx2" and so on. Empty is the best that the processor has.
  int batch_size = 512;  ///< The most tokens in one step.
  int logit_rows = 64;   ///< The most tokens in one step that get logits.
  /// How many requests run at once, each with room for a full context. 0 plans for one full
  /// context and runs up to 16 requests as memory allows.
  int parallel = 0;

  std::uint64_t fit_margin_bytes = 1024 * kMiB;  ///< Memory to leave for the rest of the machine.
  int fit_min_context = 4096;                    ///< Fitting goes no lower.

  /// For the prefix cache; 0 turns it off. Unset is 2 GiB or one full context, whichever is more.
  std::optional<std::uint64_t> cache_bytes;
  /// For one conversation's checkpoints of recurrent or sliding-window state; 0 takes none.
  std::uint64_t checkpoint_bytes = 160 * kMiB;
  int max_checkpoints = 8;          ///< Likewise; 0 is no limit.
  int checkpoint_min_gap = 64;      ///< The fewest tokens between checkpoints at earlier messages.
  int checkpoint_interval = 256;    ///< Tokens between checkpoints within a message; 0 takes none.
  std::filesystem::path cache_dir;  ///< Keeps prefixes across restarts, unless empty.
  std::uint64_t cache_dir_bytes = 8192 * kMiB;
  /// For encoded images and sounds, which serve again where the prefix cache cannot.
  std::uint64_t media_cache_bytes = 256 * kMiB;

  /// What to draft with, named like `model`: a drafter that was trained for the model, a file that
  /// holds only its MTP head, or a smaller model with the same vocabulary. Empty is the drafter
  /// that comes with the model, if there is one.
  std::string draft_model;
  /// As `quant`, for that. Left empty, a trained drafter whose weights are floats runs at Q4_0.
  std::string draft_quant;
  /// The draft model reads the end of a longer text. It is never more than either model's context.
  int draft_context_length = 4096;
  /// How many of the model's first layers draft under DraftMode::self. Setting it also lets
  /// DraftMode::automatic use them; 0 is two, and only when a request asks.
  int self_draft_layers = 0;
  /// For the outputs and rankings that requests leave for later ones to draft from. 0 shares
  /// nothing, so that no request's speed can tell of another's answer.
  std::uint64_t shared_history_bytes = 16 * kMiB;

  ProgressHandler on_progress;  ///< For the download and the load.
  /// Threads and memory to share with other models. `threads` must then be 0 or the runtime's.
  std::shared_ptr<Runtime> runtime;

  RopeOptions rope;  ///< These decide the tokens too.

  /// Adapters for requests to choose from. They need the native runner.
  std::vector<LoraAdapter> lora;
  bool lora_init_without_apply = false;  ///< Only a request that names an adapter gets it.

  /// Without `mmproj`, looks for a projector in the model's folder or repository, or beside its
  /// file. One that is found but cannot be used is a warning, and the model then reads text alone.
  bool mmproj_auto = true;

  /// The most memory for a mixture's experts. The others are read from the model's file as they are
  /// needed, which changes only the speed. Unset holds them all, unless they do not fit.
  std::optional<std::uint64_t> expert_cache_bytes;

  /// Without `draft_model`, looks for a drafter in the model's folder or repository, or beside its
  /// file. One that is found but does not fit or cannot be used is a warning.
  bool drafter_auto = true;
};

}  // namespace lockstep
