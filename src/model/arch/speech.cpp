// The text parts of Voxtral, Qwen3-ASR and Ultravox. Each is a model of another family, which
// imports it once the tower's tensors are set aside. Their GGUF files are that family's.

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "model/arch/architectures.h"
#include "model/arch/llama.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kUltravoxSettings[] = {"auto_map"};

const Architecture& row_of_type(std::string_view model_type) {
  return *std::ranges::find(architectures(), model_type, &Architecture::model_type);
}

void import_without_ears(const Importer& model, std::string_view model_type) {
  model.ignore("audio_tower.");
  model.ignore("multi_modal_projector.");
  row_of_type(model_type).import_folder(model);
}

void import_voxtral_text(const Importer& model) {
  Config& config = model.config();
  config.allow_only("text_model_type", {"llama"});
  config.set_defaults(R"({"hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 30,
                          "num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 128,
                          "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
                          "rope_theta": 1e8})");
  import_without_ears(model, "llama");
}

void import_qwen3_asr_text(const Importer& model) { import_without_ears(model, "qwen3"); }

Blueprint describe_qwen3_asr_text(const Reader& model) {
  return row_of_type("qwen3").describe(model);
}

std::string ultravox_text_type(const Config& config) {
  if (config.has("text_model_id")) {
    config.reject("text_model_id",
                  "none, since such a folder holds no language model: give the one that it names "
                  "as the model, and this folder to --mmproj",
                  ErrorKind::unsupported);
  }
  config.allow_only("text_model_type", {"llama", "mistral", "qwen2", "qwen3"});
  return config["text_model_type"].get_or<std::string>("llama");
}

std::string_view ultravox_text_name(const Config& config) {
  return row_of_type(ultravox_text_type(config)).name;
}

void import_ultravox_text(const Importer& model) {
  import_without_ears(model, ultravox_text_type(model.config()));
}

}  // namespace

// A GGUF file goes by the first row with its name, and these come after those of their families.
std::vector<Architecture> speech_family() {
  return {{"voxtral", "llama", import_voxtral_text, describe_llama},
          {"qwen3_asr", "qwen3", import_qwen3_asr_text, describe_qwen3_asr_text},
          {"ultravox", "llama", import_ultravox_text, describe_llama, kUltravoxSettings,
           ultravox_text_name}};
}

}  // namespace lockstep::model
