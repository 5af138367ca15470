// The first half of a family's file works with an Importer, which gives a Hugging Face folder the
// keys and tensor names that the same model has in a GGUF file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/import/config.h"
#include "model/model_file.h"

namespace lockstep::model {

enum class Bias { absent, present };

/// Whether a folder without safetensors may have its weights in pytorch_model.bin.
enum class TorchCheckpoints { refused, read };

/// Moves the tensors of a Hugging Face folder into a file, and writes its keys. Copies share
/// both, and differ in the prefixes that they give to tensor names.
///
/// Source names lose the prefixes that wrapper classes add, such as `model.language_model.`.
class Importer {
 public:
  /// Missing weights are reported only once a tensor is asked for. So a family can refuse a setting
  /// before the weights have been downloaded.
  Importer(const std::filesystem::path& folder, Config config, std::string_view architecture,
           TorchCheckpoints checkpoints = TorchCheckpoints::refused);

  Config& config() const;

  /// Reads under `from` and writes under `blk.<index>.`.
  Importer layer(int index, std::string from) const;
  Importer layer(int index) const { return layer(index, "layers." + std::to_string(index) + "."); }

  /// Reads under `from` and writes under `to`.
  Importer within(std::string from, std::string to) const;
  /// Writes its keys under `<architecture>.<section>.`.
  Importer under(std::string_view section) const;

  // Each writes `<architecture>.<key>`, in the type that llama.cpp reads.
  void set_count(std::string_view key, int value) const;
  void set_number(std::string_view key, double value) const;
  void set_flag(std::string_view key, bool value) const;
  void set_text(std::string_view key, std::string_view value) const;
  void set_counts(std::string_view key, const std::vector<std::int32_t>& values) const;
  void set_flags(std::string_view key, const std::vector<bool>& values) const;
  void set_texts(std::string_view key, const std::vector<std::string>& values) const;
  bool has_key(std::string_view key) const;
  /// For the keys outside the architecture.
  formats::Metadata& metadata() const;

  bool has(std::string_view name) const;
  /// Removes a source tensor, which must exist.
  Tensor take(std::string_view name) const;
  Tensor take(std::string_view name, const std::vector<std::size_t>& shape) const;
  void put(std::string_view name, Tensor tensor) const;
  /// Takes and puts `.weight`, and `.bias` if asked.
  void rename(std::string_view from, std::string_view to, Bias bias = Bias::absent) const;
  /// The same, with the bias if the folder has one.
  void rename_as_saved(std::string_view from, std::string_view to) const;
  /// Adds the weights in another folder to the source tensors, with `prefix` before their names.
  /// Without a prefix, they are more of the model's own.
  void add_sources(const std::filesystem::path& folder, const std::string& prefix) const;
  /// Drops the source tensors whose names contain `part`.
  void ignore(std::string_view part) const;
  /// Drops those whose names start with none of these.
  void keep_only(std::span<const std::string_view> prefixes) const;
  bool has_any(std::span<const std::string_view> prefixes) const;

  /// Adds 1 to each norm weight put so far but those called `except`, for models that store them as
  /// offsets from 1.
  void add_one_to_norms(std::string_view except = {}) const;

  /// A source tensor that nobody took is an unsupported error.
  ModelFile finish() const;

 private:
  struct State;

  std::string full_key(std::string_view name) const;

  std::shared_ptr<State> state_;
  std::string section_;
  std::string from_;
  std::string to_;
};

inline Bias bias_if(bool present) { return present ? Bias::present : Bias::absent; }

}  // namespace lockstep::model
