#include "model/import/ollama.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "base/base64.h"
#include "base/error.h"
#include "model/import/key_check.h"
#include "model/import/layout.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kOllamaTokensKey = "tokenizer.ggml.tokens";
constexpr std::string_view kOllamaTypesKey = "tokenizer.ggml.token_type";
constexpr std::string_view kOllamaTemplateKey = "tokenizer.chat_template";

/// The edits that translations are made of. Keys are given without the architecture in front.
class OllamaFile {
 public:
  explicit OllamaFile(ModelFile& file)
      : file_(file),
        architecture_(file.metadata.find<std::string>("general.architecture").value_or("")) {}

  const std::string& architecture() const { return architecture_; }
  formats::Metadata& metadata() const { return file_.metadata; }

  std::string full_key(std::string_view key) const {
    return stored_key(file_.metadata, architecture_, key);
  }
  bool has_key(std::string_view key) const { return file_.metadata.contains(full_key(key)); }
  /// 0 if the key is absent.
  std::int64_t integer(std::string_view key) const {
    return file_.metadata.find<std::int64_t>(full_key(key)).value_or(0);
  }
  template <class T>
  void set_if_absent(std::string_view key, const T& value) const {
    if (!has_key(key)) file_.metadata.set(full_key(key), value);
  }

  /// Also renames the architecture's keys. This object is out of date afterwards.
  void rename_architecture(std::string_view name) const {
    const std::string prefix = architecture_ + ".";
    const std::vector<formats::Metadata::Entry> entries = file_.metadata.entries();
    for (const auto& [key, value] : entries) {
      if (!key.starts_with(prefix)) continue;
      file_.metadata.erase(key);
      file_.metadata.set_value(fmt::format("{}.{}", name, key.substr(prefix.size())), value);
    }
    file_.metadata.set("general.architecture", name);
  }

  /// Null if there is none.
  const Tensor* tensor(std::string_view name) const {
    const auto found = std::ranges::find(file_.tensors, name, &Tensor::name);
    return found == file_.tensors.end() ? nullptr : &*found;
  }
  /// Renames the tensors whose names end with `from`.
  void replace_ending(std::string_view from, std::string_view to) const {
    for (Tensor& tensor : file_.tensors) {
      std::string& name = tensor.name;
      if (name.ends_with(from)) name.replace(name.size() - from.size(), from.size(), to);
    }
  }
  /// Removes the tensors whose names start with `prefix`, and returns them without it.
  std::vector<Tensor> take_all(std::string_view prefix) const {
    std::vector<Tensor> taken;
    const auto has_prefix = [&](const Tensor& tensor) { return tensor.name.starts_with(prefix); };
    std::ranges::copy_if(file_.tensors, std::back_inserter(taken), has_prefix);
    std::erase_if(file_.tensors, has_prefix);
    for (Tensor& tensor : taken) tensor.name.erase(0, prefix.size());
    return taken;
  }
  void put(std::string name, Tensor tensor) const {
    tensor.name = std::move(name);
    file_.tensors.push_back(std::move(tensor));
  }
  void drop_encoders() const {
    std::erase_if(file_.tensors, [](const Tensor& tensor) {
      constexpr std::string_view kPrefixes[] = {"v.", "a.", "mm.", "model.vision_tower."};
      return std::ranges::any_of(
          kPrefixes, [&](std::string_view prefix) { return tensor.name.starts_with(prefix); });
    });
  }

 private:
  ModelFile& file_;
  std::string architecture_;
};

// Gemma. Ollama keeps a chat template outside the model's file, so these stand in for Google's.

constexpr std::string_view kGemma3Turns = R"({{ bos_token }}
{%- set held = namespace(text='') %}
{%- for message in messages %}
  {%- if message.role == 'system' %}
    {%- set held.text = held.text + message.content + '\n\n' %}
  {%- else %}
    {{- '<start_of_turn>' + ('model' if message.role == 'assistant' else 'user') + '\n' }}
    {{- held.text + message.content | trim + '<end_of_turn>\n' }}
    {%- set held.text = '' %}
  {%- endif %}
{%- endfor %}
{%- if held.text %}{{ '<start_of_turn>user\n' + held.text | trim + '<end_of_turn>\n' }}{% endif %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %})";

// `is_large` is set in front of it. The large models expect an empty thought in place of none.
constexpr std::string_view kGemma4Turns = R"({{ bos_token }}
{%- set think = '<|think|>\n' if enable_thinking else '' %}
{%- if think and messages[0].role != 'system' %}{{ '<|turn>system\n' + think + '<turn|>\n' }}
{%- endif %}
{%- for message in messages %}
  {{- '<|turn>' + ('model' if message.role == 'assistant' else message.role) + '\n' }}
  {%- if loop.first and message.role == 'system' %}{{ think }}{% endif %}
  {{- message.content | trim + '<turn|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|turn>model\n' }}
  {%- if is_large and not think %}{{ '<|channel>thought\n<channel|>' }}{% endif %}
{%- endif %})";

template <class T>
void shorten_list(formats::Metadata& metadata, std::string_view key, std::size_t count) {
  if (!metadata.contains(key) || metadata.value(key)->count <= count) return;
  std::vector<T> values = metadata.get_array<T>(key);
  values.resize(count);
  metadata.set_array(key, values);
}

// Ollama's EmbeddingGemma calls itself Gemma 3, and is known by its two Dense modules.
void translate_embedding_gemma(const OllamaFile& file) {
  for (const int index : {0, 1}) {
    const std::string name = fmt::format("dense.{}.weight", index);
    const Tensor* dense = file.tensor(name);
    if (dense == nullptr) break;
    const std::string module = fmt::format("dense_{}", index + 2);
    file.set_if_absent(module + "_feat_in", static_cast<std::uint32_t>(dense->columns()));
    file.set_if_absent(module + "_feat_out", static_cast<std::uint32_t>(dense->rows()));
    file.replace_ending(name, module + ".weight");
  }
  for (Tensor& tensor : file.take_all("norm.")) {
    std::string name = "output_norm." + tensor.name;
    file.put(std::move(name), std::move(tensor));
  }
  file.metadata().set(file.full_key("attention.causal"), false);
  file.rename_architecture("gemma-embedding");
}

void translate_gemma3(const OllamaFile& file) {
  if (file.tensor("dense.0.weight") != nullptr) return translate_embedding_gemma(file);
  formats::Metadata& metadata = file.metadata();
  const bool is_ollamas =
      file.has_key("mm.tokens_per_image") || file.has_key("rope.local.freq_base") ||
      file.has_key("rope.global.freq_base") || !file.has_key("attention.layer_norm_rms_epsilon");
  if (!is_ollamas) return;
  file.set_if_absent("attention.layer_norm_rms_epsilon", 1e-6F);
  file.set_if_absent("rope.freq_base", 1e6F);
  // The 4B, 12B and 27B models, known by their depths, slow their RoPE and do not say so.
  const std::int64_t layers = file.integer("block_count");
  if ((layers == 34 || layers == 48 || layers == 62) && !file.has_key("rope.scaling.type")) {
    file.set_if_absent("rope.scaling.type", std::string_view("linear"));
    file.set_if_absent("rope.scaling.factor", 8.0F);
  }
  if (!metadata.contains(kOllamaTemplateKey)) metadata.set(kOllamaTemplateKey, kGemma3Turns);
  constexpr std::string_view kAddSpaceKey = "tokenizer.ggml.add_space_prefix";
  if (!metadata.contains(kAddSpaceKey)) metadata.set(kAddSpaceKey, false);
  // The 1B model lists an image token for which it has no row.
  const std::size_t rows = file.tensor("token_embd.weight")->rows();
  shorten_list<std::string>(metadata, kOllamaTokensKey, rows);
  shorten_list<std::int32_t>(metadata, kOllamaTypesKey, rows);
  shorten_list<float>(metadata, "tokenizer.ggml.scores", rows);
}

/// From a tokenizer.json, Ollama writes the tokens <0x00> to <0xFF> as ordinary text.
void mark_byte_tokens(formats::Metadata& metadata) {
  constexpr std::int32_t kByteType = 6;
  const auto tokens = metadata.get_array<std::string_view>(kOllamaTokensKey);
  auto types = metadata.get_array<std::int32_t>(kOllamaTypesKey);
  for (std::size_t i = 0; i < std::min(tokens.size(), types.size()); ++i) {
    const std::string_view token = tokens[i];
    if (token.size() == 6 && token.starts_with("<0x") && token.ends_with('>')) types[i] = kByteType;
  }
  metadata.set_array(kOllamaTypesKey, types);
}

void translate_gemma4(const OllamaFile& file) {
  formats::Metadata& metadata = file.metadata();
  file.replace_ending(".ffn_gate_inp.per_expert_scale", ".ffn_down_exps.scale");
  if (const Tensor* down = file.tensor("blk.0.ffn_down_exps.weight")) {
    file.set_if_absent("expert_feed_forward_length", static_cast<std::uint32_t>(down->columns()));
  }
  // Ollama calls the tokenizer SentencePiece, but gives it merges and no usable scores.
  constexpr std::string_view kModelKey = "tokenizer.ggml.model";
  if (metadata.find<std::string>(kModelKey) != "llama") return;
  if (!metadata.contains("tokenizer.ggml.merges")) return;
  metadata.set(kModelKey, "gemma4");
  metadata.set("tokenizer.ggml.add_bos_token", true);
  mark_byte_tokens(metadata);
  if (metadata.contains(kOllamaTemplateKey)) return;
  const bool is_large = file.integer("embedding_length_per_layer_input") == 0;
  metadata.set(kOllamaTemplateKey,
               fmt::format("{{% set is_large = {} %}}{}", is_large, kGemma4Turns));
}

// The Harmony format of gpt-oss, without its listing of tools, which the prompt then explains.
constexpr std::string_view kHarmonyTurns = R"(<|start|>system<|message|>
{{- 'You are ChatGPT, a large language model trained by OpenAI.\nKnowledge cutoff: 2024-06\n' }}
{{- 'Current date: ' + strftime_now('%Y-%m-%d') }}
{{- '\n\nReasoning: ' + (reasoning_effort or 'medium') + '\n\n# Valid channels: ' }}
{{- 'analysis, commentary, final. Channel must be included for every message.<|end|>' }}
{#- The model thinks after <|channel|>analysis, and past turns leave that out. #}
{%- for message in messages %}
  {%- if message.role == 'assistant' %}{{ '<|start|>assistant<|channel|>final<|message|>' }}
  {%- elif message.role == 'user' %}{{ '<|start|>user<|message|>' }}
  {%- else %}{{ '<|start|>developer<|message|># Instructions\n\n' }}
  {%- endif %}
  {{- message.content + '<|end|>' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start|>assistant' }}{% endif %})";

void translate_gpt_oss(const OllamaFile& file) {
  formats::Metadata& metadata = file.metadata();
  file.replace_ending(".attn_out.weight", ".attn_output.weight");
  file.replace_ending(".attn_out.bias", ".attn_output.bias");
  file.replace_ending(".attn_sinks", ".attn_sinks.weight");
  file.replace_ending(".ffn_norm.weight", ".post_attention_norm.weight");
  if (const Tensor* down = file.tensor("blk.0.ffn_down_exps.weight")) {
    file.set_if_absent("expert_feed_forward_length", static_cast<std::uint32_t>(down->columns()));
  }
  file.set_if_absent("rope.scaling.type", std::string_view("yarn"));
  metadata.set("tokenizer.ggml.pre", "gpt-4o");
  if (!metadata.contains(kOllamaTemplateKey)) metadata.set(kOllamaTemplateKey, kHarmonyTurns);
  file.rename_architecture("gpt-oss");
}

// Qwen3.5. Older files keep the multi-token prediction head under `mtp.`, much as its folder does.

using OllamaRename = std::pair<std::string_view, std::string_view>;

constexpr OllamaRename kQwen35HeadNames[] = {{"fc.weight", "nextn.eh_proj.weight"},
                                             {"pre_fc_norm_embedding.weight", "nextn.enorm.weight"},
                                             {"pre_fc_norm_hidden.weight", "nextn.hnorm.weight"},
                                             {"norm.weight", "nextn.shared_head_norm.weight"}};

constexpr OllamaRename kQwen35ExpertNames[] = {{"gate_proj.weight", "ffn_gate_exps.weight"},
                                               {"up_proj.weight", "ffn_up_exps.weight"},
                                               {"down_proj.weight", "ffn_down_exps.weight"}};

/// Joins the head's experts into a tensor for each projection, if they were saved one by one.
void stack_qwen35_head_experts(const OllamaFile& file, const std::string& block) {
  const std::int64_t count = std::min<std::int64_t>(file.integer("expert_count"), kMaxExperts);
  for (const auto& [from, to] : kQwen35ExpertNames) {
    std::vector<Tensor> matrices;
    for (std::int64_t i = 0; i < count; ++i) {
      for (Tensor& matrix : file.take_all(fmt::format("mtp.layers.0.mlp.experts.{}.{}", i, from))) {
        matrix.name = fmt::format("{} of the head's expert {}", from, i);
        const Shape shape = matrices.empty() ? matrix.shape : matrices.front().shape;
        matrices.push_back(with_shape(std::move(matrix), shape, file.metadata().source()));
      }
    }
    if (!matrices.empty()) file.put(block + std::string(to), stack(std::move(matrices)));
  }
}

void translate_qwen35_head(const OllamaFile& file) {
  formats::Metadata& metadata = file.metadata();
  const std::int64_t layers = file.integer("block_count");
  if (layers < 1 || layers >= kMaxLayers) return;  // which the reader refuses
  const std::string block = fmt::format("blk.{}.", layers);
  metadata.set(file.full_key("block_count"), static_cast<std::uint32_t>(layers + 1));
  metadata.set(file.full_key("nextn_predict_layers"), std::uint32_t{1});
  // A list by layer has a 0 for each delta net, and nothing for the head.
  const std::string heads_key = file.full_key("attention.head_count_kv");
  std::uint32_t kv_heads = 0;
  for (const std::uint32_t count : metadata.get_array<std::uint32_t>(heads_key)) {
    kv_heads = std::max(kv_heads, count);
  }
  metadata.set(heads_key, kv_heads);

  stack_qwen35_head_experts(file, block);
  for (const Tensor& tensor : file.take_all("mtp.layers.0.")) file.put(block + tensor.name, tensor);
  // Norms are trained as offsets from 1. Ollama adds the 1 to those whose names end with
  // `_norm.weight`, and so misses these three.
  for (const auto& [from, to] : kQwen35HeadNames) {
    for (Tensor& tensor : file.take_all(fmt::format("mtp.{}", from))) {
      if (from != "fc.weight") tensor = map_values(tensor, [](float x) { return x + 1; });
      file.put(block + std::string(to), tensor);
    }
  }
}

void translate_qwen35(const OllamaFile& file) {
  file.replace_ending(".ssm_dt", ".ssm_dt.bias");
  if (file.tensor("mtp.fc.weight") != nullptr) translate_qwen35_head(file);
}

// LFM2 and Nemotron-H.

void translate_lfm2(const OllamaFile& file) {
  if (file.tensor("token_embd_norm.weight") != nullptr) return;
  for (const Tensor& norm : file.take_all("output_norm.")) {
    file.put("token_embd_norm." + norm.name, norm);
  }
  file.metadata().set("tokenizer.ggml.pre", "lfm2");
  // Such a file may state the size from before the model's rule has rounded it.
  if (const Tensor* gate = file.tensor("blk.0.ffn_gate.weight")) {
    file.metadata().set(file.full_key("feed_forward_length"),
                        static_cast<std::uint32_t>(gate->rows()));
  }
}

void translate_nemotron(const OllamaFile& file) {
  const std::int64_t layers = std::min<std::int64_t>(file.integer("block_count"), kMaxLayers);
  for (std::int64_t i = 0; i < layers; ++i) {
    if (const Tensor* down = file.tensor(fmt::format("blk.{}.ffn_latent_in.weight", i))) {
      file.set_if_absent("moe_latent_size", static_cast<std::uint32_t>(down->rows()));
    }
  }
  file.replace_ending(".ffn_latent_in.weight", ".ffn_latent_down.weight");
  file.replace_ending(".ffn_latent_out.weight", ".ffn_latent_up.weight");
  file.take_all("mtp.");  // a head that Ollama leaves half converted, and does not run either
}

// Mistral and GLM.

void translate_mistral3(const OllamaFile& file) {
  formats::Metadata& metadata = file.metadata();
  constexpr std::pair<std::string_view, std::string_view> kRenamed[] = {
      {"rope.scaling.beta_fast", "rope.scaling.yarn_beta_fast"},
      {"rope.scaling.beta_slow", "rope.scaling.yarn_beta_slow"},
      {"rope.scaling.mscale_all_dim", "rope.scaling.yarn_log_multiplier"},
      {"rope.scaling_beta", "attention.temperature_scale"}};
  bool is_ollamas = file.has_key("spatial_merge_size");
  for (const auto& [from, to] : kRenamed) {
    const auto value = metadata.find<float>(file.full_key(from));
    if (!value) continue;
    is_ollamas = true;
    if (*value != 0) file.set_if_absent(to, *value);
    metadata.erase(file.full_key(from));
  }
  if (!is_ollamas) return;
  for (const char* key : {"spatial_merge_size", "image_token_index", "multimodal_projector_bias",
                          "projector_hidden_act"}) {
    metadata.erase(file.full_key(key));
  }
  // These two say nothing. Any other value stays, and is refused.
  const std::string strength = file.full_key("rope.scaling.mscale");
  if (metadata.find<float>(strength) == 1) metadata.erase(strength);
  const std::string type = file.full_key("rope.scaling.type");
  if (metadata.find<std::string>(type) == "") metadata.erase(type);
  constexpr std::string_view kPreKey = "tokenizer.ggml.pre";
  if (metadata.find<std::string>(kPreKey).value_or("default") == "default") {
    metadata.set(kPreKey, "tekken");
  }
}

/// Ollama gives GLM-4.7-Flash an architecture of its own, and the cache's sizes under `_mla`.
void translate_glm4moelite(const OllamaFile& file) {
  formats::Metadata& metadata = file.metadata();
  metadata.erase(file.full_key("attention.key_length_mla"));
  metadata.erase(file.full_key("attention.value_length_mla"));
  metadata.set("tokenizer.ggml.pre", "glm4");
  file.rename_architecture("deepseek2");
}

// Encoders.

/// Ollama's snowflake-arctic-embed2 has its character map in base 64, as a list of single letters.
void translate_bert(const OllamaFile& file) {
  constexpr std::string_view kMapKey = "tokenizer.ggml.precompiled_charsmap";
  formats::Metadata& metadata = file.metadata();
  const formats::MetadataValue* map = metadata.value(kMapKey);
  if (map == nullptr || !map->is_array || map->type != formats::ValueType::string) return;
  std::string letters;
  for (const auto letter : metadata.get_array<std::string_view>(kMapKey)) letters += letter;
  std::string bytes;
  try {
    bytes = from_base64(letters);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;
    fail(ErrorKind::invalid_file, "{}: {}: {}", metadata.source(), kMapKey, error.what());
  }
  metadata.set_value(kMapKey, {formats::ValueType::u8, /*is_array=*/true, bytes.size(), bytes});
}

/// Each function sees every file of its architecture, and must leave llama.cpp's as they are.
struct OllamaTranslation {
  std::string_view architecture;
  void (*translate)(const OllamaFile& file);
};

constexpr OllamaTranslation kOllamaTranslations[] = {
    {"bert", translate_bert},
    {"gemma3", translate_gemma3},
    {"gemma4", translate_gemma4},
    {"glm4moelite", translate_glm4moelite},
    {"mistral3", translate_mistral3},
    {"gptoss", translate_gpt_oss},
    {"lfm2", translate_lfm2},
    {"lfm2moe", translate_lfm2},
    {"nemotron_h_moe", translate_nemotron},
    {"qwen35", translate_qwen35},
    {"qwen35moe", translate_qwen35},
};

}  // namespace

void translate_from_ollama(ModelFile& file) {
  const OllamaFile editor(file);
  if (editor.tensor("token_embd.weight") == nullptr) return;  // a projector or a vocabulary
  editor.drop_encoders();
  for (const auto& [architecture, translate] : kOllamaTranslations) {
    if (architecture == editor.architecture()) translate(editor);
  }
}

}  // namespace lockstep::model
