#include "model/import/ollama.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "model/import/key_check.h"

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

void translate_gemma3(const OllamaFile& file) {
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

/// Each function sees every file of its architecture, and must leave llama.cpp's as they are.
struct OllamaTranslation {
  std::string_view architecture;
  void (*translate)(const OllamaFile& file);
};

constexpr OllamaTranslation kOllamaTranslations[] = {
    {"gemma3", translate_gemma3},
    {"gemma4", translate_gemma4},
    {"gptoss", translate_gpt_oss},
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
