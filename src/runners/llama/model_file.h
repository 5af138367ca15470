// libllama behind an interface that needs none of its headers. A build without it has the same
// functions, which throw an `unsupported` error that says how to get it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "formats/tensor_type.h"
#include "lockstep/error.h"
#include "lockstep/info.h"
#include "lockstep/pooling.h"
#include "lockstep/rope.h"
#include "model/passage_reader.h"
#include "os/thread_pool.h"
#include "tokenizer/tokenizer.h"

struct llama_model;

namespace lockstep::llama {

inline constexpr std::string_view kHowToInstall =
    "install llama.cpp (conda-forge has it) and build Lockstep with CMAKE_PREFIX_PATH set to its "
    "prefix";

/// The most tokens that a context holds, over all of its sequences.
constexpr int kMaxCells = 1 << 24;

/// Where the weights go.
struct Placement {
  std::vector<std::string> devices;    // names that find_gpus() gave
  int gpu_layers = -1;                 // as in Offload
  std::vector<float> split;            // by device; empty is by their free memory
  std::vector<std::string> overrides;  // as Offload::override_tensor

  bool operator==(const Placement&) const = default;
};

struct Settings {
  Placement placement;
  int context_length = 0;
  /// Sequences of the full length that libllama holds at once. 0 is one, or a few shorter ones.
  int parallel = 0;
  int max_step_tokens = 512;
  int max_step_outputs = 64;
  int threads = 1;
  formats::TensorType key_type = formats::TensorType::f16;
  formats::TensorType value_type = formats::TensorType::f16;
  RopeOptions rope;
  bool hidden_states = false;  // steps return these in place of logits
  /// Told the share of the weights loaded so far, on the calling thread. It may throw to cancel.
  std::function<void(double)> on_progress;
  /// libllama has threads of its own. It leases this pool for each pass only so that it takes turns
  /// with the other models on the same cores. Null for a model on a GPU.
  std::shared_ptr<ThreadPool> shared_cores;
};

/// What a load would take, in bytes.
struct Footprint {
  struct Usage {
    std::uint64_t model = 0;
    std::uint64_t context = 0;
    std::uint64_t compute = 0;
  };
  static constexpr int kHost = -1;

  Usage host;
  std::vector<Usage> devices;      // in the placement's order
  std::vector<int> layer_devices;  // an index of those, or kHost; the last layer is the output

  Usage& on(int device) { return device == kHost ? host : devices[device]; }
};

struct Header {
  ModelFacts facts;        // without a name
  bool generates = false;  // or else it is an encoder
  bool has_experts = false;
  std::optional<Pooling> pooling;
  int pooled_width = 0;  // of what that pooling gives: an embedding, or scores
};

struct Loaded {
  std::unique_ptr<model::Runner> runner;
  std::shared_ptr<const llama_model> model;
  int slots = 0;             // more sequences than this in one step take turns, which is slow
  std::uint64_t digest = 0;  // of the bytes of the model's files
};

/// A pass of libllama's gave NaN. Its attention passes over the keys and values of every sequence,
/// and only adds a mask to the scores. So one sequence's NaN reaches all that share its pass, and
/// nothing shows which was the cause. The caller finds out by running each of them again, alone.
class Overflow : public Error {
 public:
  Overflow() : Error(ErrorKind::invalid_argument, "the model's output for this input is NaN") {}
};

struct Encoders {
  std::unique_ptr<model::PassageReader> states;  // a hidden state for each token
  std::unique_ptr<model::PassageReader>
      pooled;                // one row by the model's own pooling, if it has any
  std::uint64_t digest = 0;  // as in Loaded
};

/// A GGUF file that libllama has checked, and of which it has read no weights. A load copies them
/// all into memory, so whatever happens to the file afterwards changes nothing.
class CheckedFile {
 public:
  virtual ~CheckedFile() = default;

  virtual const Header& header() const = 0;
  virtual Footprint footprint(const Settings& settings) = 0;
  /// For a model that generates.
  virtual Loaded load(const Settings& settings) = 0;
  virtual Encoders load_encoders(const Settings& settings) = 0;
};

void require_library();

/// Whether libllama is there and has this architecture. Unlike the rest, it does not throw without.
bool libllama_has_architecture(std::string_view name);

/// `path` may be any shard, and `metadata` is its own.
std::unique_ptr<CheckedFile> open_model(const std::filesystem::path& path,
                                        const formats::Metadata& metadata);

/// A tokenizer whose splitting of ordinary text is libllama's.
tokenizer::Tokenizer read_tokenizer(const std::filesystem::path& path,
                                    const formats::Metadata& metadata);

/// Those named, as in Offload::devices, each with its capacity and available memory.
std::vector<DeviceMemory> find_gpus(std::span<const std::string> names);

}  // namespace lockstep::llama
