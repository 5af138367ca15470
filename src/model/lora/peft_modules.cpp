// Finds the matrix that a module of transformers became.
//
// The base may be a GGUF file, without the config.json that the importer works from. So the names
// are a table here, and each family's row of architectures() says how it reorders a matrix. A test
// holds both to the importer, for every family.

#include <algorithm>

#include "base/error.h"
#include "base/spelling.h"
#include "base/strings.h"
#include "formats/transform.h"
#include "model/arch/architectures.h"
#include "model/lora/readers.h"

namespace lockstep::model {
namespace {

struct ModuleNames {
  std::string_view matrix;
  std::string_view modules;  // separated by spaces; `#` stands for the index of an expert
};

constexpr ModuleNames kOuterModules[] = {
    {kEmbeddingName, "embed_tokens wte embeddings embed"},
    {kOutputName, "lm_head unembed"},
    {"per_layer_model_proj", "per_layer_model_projection"},
};

/// A module that is in two rows is the first that the base has. A row has two matrices if the
/// importer cuts the module's rows into halves.
constexpr ModuleNames kLayerModules[] = {
    // Attention.
    {"attn_q", "self_attn.q_proj mixer.q_proj attn.wq_du"},
    {"attn_k", "self_attn.k_proj mixer.k_proj attn.wk_dv"},
    {"attn_v", "self_attn.v_proj mixer.v_proj attn.wv_dv"},
    {"attn_qkv", "self_attn.qkv_proj attn.c_attn linear_attn.in_proj_qkv"},
    {"attn_output", "self_attn.o_proj self_attn.out_proj mixer.o_proj attn.c_proj attn.wo_ud"},
    {"attn_gate", "self_attn.gate_proj self_attn.g_proj attn.gate_attn linear_attn.in_proj_z"},
    {"attn_rel", "attn.wr_du"},
    {"attn_sink_proj", "attn.attn_sink_proj"},
    {"attn_q_a", "self_attn.q_a_proj"},
    {"attn_q_b", "self_attn.q_b_proj"},
    {"attn_kv_a_mqa", "self_attn.kv_a_proj_with_mqa"},
    {"attn_kv_b", "self_attn.kv_b_proj"},
    // Recurrences.
    {"ssm_in", "mamba.in_proj mixer.in_proj"},
    {"ssm_out", "mamba.out_proj mixer.out_proj linear_attn.out_proj"},
    {"ssm_beta", "linear_attn.in_proj_b"},
    {"ssm_alpha", "linear_attn.in_proj_a"},
    {"shortconv.in_proj", "conv.in_proj"},
    {"shortconv.out_proj", "conv.out_proj"},
    // Feed-forward networks.
    {"ffn_gate", "mlp.gate_proj feed_forward.w1"},
    {"ffn_up", "mlp.up_proj mlp.gate_up_proj mlp.c_fc mixer.up_proj feed_forward.w3"},
    {"ffn_down",
     "mlp.down_proj mlp.c_proj mixer.down_proj feed_forward.w2 shared_mlp.output_linear"},
    {"ffn_gate ffn_up", "shared_mlp.input_linear"},
    {"inp_gate", "per_layer_input_gate"},
    {"proj", "per_layer_projection"},
    // Experts.
    {"ffn_gate_inp",
     "mlp.gate mlp.router block_sparse_moe.gate block_sparse_moe.router.layer feed_forward.gate "
     "mixer.gate router.proj"},
    {"ffn_gate_exps",
     "mlp.experts.#.gate_proj block_sparse_moe.experts.#.w1 feed_forward.experts.#.w1"},
    {"ffn_up_exps",
     "mlp.experts.#.up_proj block_sparse_moe.experts.#.w3 feed_forward.experts.#.w3 "
     "mixer.experts.#.up_proj"},
    {"ffn_down_exps",
     "mlp.experts.#.down_proj block_sparse_moe.experts.#.w2 feed_forward.experts.#.w2 "
     "mixer.experts.#.down_proj"},
    {"ffn_gate_inp_shexp", "mlp.shared_expert_gate"},
    {"ffn_gate_shexp", "mlp.shared_expert.gate_proj mlp.shared_experts.gate_proj"},
    {"ffn_up_shexp",
     "mlp.shared_expert.up_proj mlp.shared_experts.up_proj mixer.shared_experts.up_proj"},
    {"ffn_down_shexp",
     "mlp.shared_expert.down_proj mlp.shared_experts.down_proj mixer.shared_experts.down_proj "
     "shared_mlp.output_linear"},
    {"ffn_gate_shexp ffn_up_shexp", "shared_mlp.input_linear"},
    {"ffn_latent_down", "mixer.fc1_latent_proj"},
    {"ffn_latent_up", "mixer.fc2_latent_proj"},
};

bool is_among(std::string_view name, std::string_view names) {
  return std::ranges::count(words(names), name) > 0;
}

std::optional<int> index_in(std::string_view word) {
  const std::optional<std::int64_t> index = parse_integer(word);
  return index && *index >= 0 && *index < kMaxVocabulary ? std::optional<int>(*index)
                                                         : std::nullopt;
}

Delta reordered(Delta delta, const PeftModule& module, std::string_view matrix,
                const AdapterBuilder& builder) {
  const Reader model(builder.base());
  const auto reorder = find_architecture(model).reordering;
  if (reorder == nullptr || !module.layer) return delta;
  const Reordering order = reorder(model.layer(*module.layer), matrix);
  const auto check = [&](std::size_t found, std::size_t expected, std::string_view what) {
    if (found == expected) return;
    builder.fail_for_other_base(fmt::format("its {:.200} has {} {}, and the model's has {}",
                                            module.path, found, what, expected));
  };
  if (!order.outputs.empty()) {
    check(delta.b.rows(), order.outputs.size(), "outputs");
    delta.b = formats::permute_rows(delta.b, order.outputs);
  }
  if (!order.inputs.empty()) {
    check(delta.a.columns(), order.inputs.size(), "inputs");
    delta.a = permute_columns(delta.a, order.inputs);
  }
  return delta;
}

/// Latent attention's projection to keys and values, for a base that has it head by head, with the
/// keys' part transposed. Returns false for any other base.
bool add_by_head(const std::string& block, const PeftModule& module, const Delta& delta,
                 AdapterBuilder& builder) {
  const Tensor* keys = builder.find(block + "attn_k_b");
  const Tensor* values = builder.find(block + "attn_v_b");
  if (builder.has_place(block + "attn_kv_b") || keys == nullptr || values == nullptr) return false;
  if (keys->shape.size() != 3 || values->shape.size() != 3) return false;
  const std::size_t key_size = keys->columns();
  const std::size_t value_size = values->shape[1];
  if (delta.b.rows() != keys->shape[0] * (key_size + value_size)) {
    builder.fail_for_other_base(fmt::format("its {:.200} has heads of other sizes", module.path));
  }
  for (std::size_t head = 0; head < keys->shape[0]; ++head) {
    const std::size_t first = head * (key_size + value_size);
    builder.add({block + "attn_k_b", head}, transposed(slice_outputs(delta, first, key_size)),
                module.path);
    builder.add({block + "attn_v_b", head}, slice_outputs(delta, first + key_size, value_size),
                module.path);
  }
  return true;
}

/// Some releases of transformers give keys and values to layers that read an earlier layer's.
bool is_never_used(const PeftModule& module, const AdapterBuilder& builder) {
  if (!module.layer || !is_among(module.name, "self_attn.k_proj self_attn.v_proj")) return false;
  const Reader model(builder.base());
  const int layers = model.count("block_count", kMaxLayers);
  return *module.layer < layers &&
         *module.layer >= layers - model.count_or_zero("attention.shared_kv_layers", layers);
}

}  // namespace

PeftModule::PeftModule(std::string_view full_path) : path(full_path) {
  const std::vector<std::string_view> parts = words(full_path, ".");
  auto rest = std::ranges::find_if(parts, [](std::string_view part) {
    return !is_among(part, "model language_model text_model transformer backbone llm");
  });
  if (parts.end() - rest > 2 && is_among(*rest, "layers h")) layer = index_in(rest[1]);
  if (layer) rest += 2;
  if (rest != parts.end()) name = full_path.substr(rest->data() - full_path.data());
}

bool PeftModule::reads_media() const {
  return !layer &&
         is_among(name.substr(0, name.find('.')),
                  "vision_tower vision_model vision_adapter vision_projection visual connector "
                  "multi_modal_projector vision_embedder embed_vision audio_tower embed_audio");
}

std::string_view PeftModule::vocabulary_matrix() const {
  for (const ModuleNames& row : std::span(kOuterModules).first(2)) {
    if (!layer && is_among(name, row.modules)) return row.matrix;
  }
  return {};
}

void add_module(const PeftModule& module, Delta delta, AdapterBuilder& builder) {
  if (is_never_used(module, builder)) return;
  const std::string block = module.layer ? fmt::format("blk.{}.", *module.layer) : "";
  std::string name;
  std::size_t expert = 0;
  for (const std::string_view part : words(module.name, ".")) {
    const std::optional<int> index = index_in(part);
    expert = index.value_or(expert);
    name += fmt::format("{}{}", name.empty() ? "" : ".", index ? "#" : part);
  }
  // PEFT takes an embedding for a matrix whose inputs are the tokens.
  if (module.vocabulary_matrix() == kEmbeddingName) delta = transposed(std::move(delta));
  if (name == "self_attn.kv_b_proj" && add_by_head(block, module, delta, builder)) return;

  using Table = std::span<const ModuleNames>;
  bool is_known = false;
  for (const ModuleNames& row : module.layer ? Table(kLayerModules) : Table(kOuterModules)) {
    if (!is_among(name, row.modules)) continue;
    is_known = true;
    const std::vector<std::string_view> matrices = words(row.matrix);
    if (!builder.has_place(block + std::string(matrices.front()))) continue;
    delta = reordered(std::move(delta), module, row.matrix, builder);
    const std::size_t height = delta.b.rows() / matrices.size();
    for (std::size_t i = 0; i < matrices.size(); ++i) {
      const std::size_t rows = i + 1 < matrices.size() ? height : delta.b.rows() - i * height;
      builder.add({block + std::string(matrices[i]), expert},
                  slice_outputs(delta, i * height, rows), module.path);
    }
    return;
  }
  if (is_known) builder.fail_for_other_base(fmt::format("the model has no {:.200}", module.path));
  fail(ErrorKind::unsupported,
       "{}: LoRA on {:.200} is not supported, or the adapter is for another base model than {}",
       builder.source(), module.path, builder.base().metadata.source());
}

}  // namespace lockstep::model
