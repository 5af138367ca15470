// The readers of the two formats that adapters come in. Each returns the files that it reads from.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/lora/adapter.h"

namespace lockstep::model {

/// What llama.cpp's convert_lora_to_gguf.py writes.
std::vector<std::filesystem::path> read_gguf_adapter(const std::filesystem::path& path,
                                                     AdapterBuilder& builder);

/// What PEFT's save_pretrained() writes.
std::vector<std::filesystem::path> read_peft_folder(const std::filesystem::path& folder,
                                                    AdapterBuilder& builder);

// The second half of the PEFT reader (peft_modules.cpp).

/// A module of transformers, without the prefixes that wrapper classes add.
struct PeftModule {
  std::string path;          // as the adapter has it, such as "model.layers.3.mlp.up_proj"
  std::optional<int> layer;  // 3
  std::string name;          // "mlp.up_proj"

  explicit PeftModule(std::string_view full_path);

  /// Whether it belongs to an encoder of images or sounds, which no text passes through.
  bool reads_media() const;
  /// The name of its matrix if it is the embedding or the output matrix, or else nothing.
  std::string_view vocabulary_matrix() const;
};

/// Gives a module's delta the name and the layout that the importer gives the module's weight.
void add_module(const PeftModule& module, Delta delta, AdapterBuilder& builder);

}  // namespace lockstep::model
