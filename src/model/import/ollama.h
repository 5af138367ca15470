// The GGUF files that Ollama's own converter writes. They name some keys and tensors differently
// from llama.cpp's, leave out what Ollama has built in, and hold the vision and audio encoders
// beside the text model. All such differences are here, so that a family's file knows one spelling.
#pragma once

#include <optional>
#include <string_view>

#include "model/model_file.h"

namespace lockstep::model {

/// Gives such a file the keys and tensors that llama.cpp's converter would, without the encoders.
/// Any other file is left as it is.
void translate_from_ollama(ModelFile& file);

/// A key that has another name in Ollama's files, whatever the architecture. These are looked up by
/// stored_key() and never renamed, since a model's digest covers the names of its keys.
struct KeyAlias {
  std::string_view key;
  std::string_view alias;
  std::optional<double> llama_cpp_default;  // if it is the same for every model
};

inline constexpr KeyAlias kKeyAliases[] = {
    {"rope.freq_base", "rope.global.freq_base", 10000},
    {"rope.freq_base_swa", "rope.local.freq_base", 10000},
    {"expert_weights_norm", "norm_top_k_prob", 1},
    {"attention.key_length", "attention.head_dim", std::nullopt},
};

}  // namespace lockstep::model
