// A mixture of experts in place of a feed-forward network, with the experts fused or one by one.

#include <fmt/format.h>

#include <utility>
#include <vector>

#include "formats/transform.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

/// Half `part` of each expert's rows in [experts, 2 * hidden, width], where gates come first.
Tensor half_of_fused(const Tensor& fused, std::size_t part) {
  const std::size_t hidden = fused.shape[1] / 2;
  return regroup_rows(alternate_rows(fused, hidden, part),
                      {fused.shape[0], hidden, fused.shape[2]});
}

Tensor take_each_expert(const Importer& layer, std::string_view prefix, std::string_view name,
                        int experts, const Shape& shape) {
  std::vector<Tensor> matrices(experts);
  for (int i = 0; i < experts; ++i) {
    matrices[i] = layer.take(fmt::format("{}.{}.{}.weight", prefix, i, name), shape);
  }
  return stack(std::move(matrices));
}

void import_shared_expert(const Importer& layer, int width) {
  layer.set_count("expert_shared_feed_forward_length",
                  layer.config().count("shared_expert_intermediate_size", kMaxHiddenWidth));
  layer.put("ffn_gate_inp_shexp.weight",
            layer.take("mlp.shared_expert_gate.weight", shape_of(width)));
  layer.rename("mlp.shared_expert.gate_proj", "ffn_gate_shexp");
  layer.rename("mlp.shared_expert.up_proj", "ffn_up_shexp");
  layer.rename("mlp.shared_expert.down_proj", "ffn_down_shexp");
}

/// One projection of every expert.
struct StackedLinear {
  Tensor weight;  // [experts, outputs, inputs]
  Tensor bias;    // [experts, outputs]
  std::vector<float> scales;
  std::vector<std::vector<Delta>> deltas;  // of each expert

  Linear of(int expert) const {
    if (!weight) return {};
    const std::size_t outputs = weight.shape[1];
    return {
        .weight = regroup_rows(formats::slice_rows(weight, expert, 1), {outputs, weight.shape[2]}),
        .bias = bias ? regroup_rows(formats::slice_rows(bias, expert, 1), {outputs}) : Tensor{},
        .scale = scales[expert],
        .deltas = deltas[expert]};
  }
};

StackedLinear read_stacked(const Reader& layer, std::string_view name, int count, int outputs,
                           int inputs, bool has_biases) {
  StackedLinear all{
      .weight = layer.tensor(fmt::format("{}.weight", name), shape_of(count, outputs, inputs)),
      .bias = has_biases ? layer.tensor(fmt::format("{}.bias", name), shape_of(count, outputs))
                         : Tensor{},
      .scales = layer.scales(name, count)};
  // A file does not say whether an expert's scale is part of its weights or applies to its result,
  // delta included. So the deltas of a scaled expert are left unread, which refuses them.
  for (int i = 0; i < count; ++i) {
    all.deltas.push_back(all.scales[i] == 1 ? layer.deltas(name, i) : std::vector<Delta>());
  }
  return all;
}

std::vector<FeedForward> read_each_expert(const Reader& layer, int count, int width, int hidden,
                                          const ExpertForm& form) {
  StackedLinear gate;
  StackedLinear up;
  if (form.gated && !form.has_biases && layer.has("ffn_gate_up_exps.weight")) {
    gate = up = read_stacked(layer, "ffn_gate_up_exps", count, 2 * hidden, width, false);
    gate.weight = half_of_fused(gate.weight, 0);
    up.weight = half_of_fused(up.weight, 1);
    for (int i = 0; i < count; ++i) {
      for (Delta& delta : gate.deltas[i]) delta = slice_outputs(delta, 0, hidden);
      for (Delta& delta : up.deltas[i]) delta = slice_outputs(delta, hidden, hidden);
    }
  } else {
    if (form.gated)
      gate = read_stacked(layer, "ffn_gate_exps", count, hidden, width, form.has_biases);
    up = read_stacked(layer, "ffn_up_exps", count, hidden, width, form.has_biases);
  }
  const StackedLinear down =
      read_stacked(layer, "ffn_down_exps", count, width, hidden, form.has_biases);
  std::vector<FeedForward> experts(count);
  for (int i = 0; i < count; ++i) {
    experts[i] = {form.activation, gate.of(i), up.of(i), down.of(i), form.bounds};
  }
  return experts;
}

// The values of `expert_gating_func`.
constexpr int kSoftmaxGating = 1;
constexpr int kSigmoidGating = 2;

}  // namespace

int import_expert_counts(const Importer& layer) {
  const Config& config = layer.config();
  const int experts = config.count(config.has("num_local_experts")  ? "num_local_experts"
                                   : config.has("n_routed_experts") ? "n_routed_experts"
                                                                    : "num_experts",
                                   kMaxExperts);
  layer.set_count("expert_count", experts);
  layer.set_count(
      "expert_used_count",
      config.count(config.has("top_k_experts") ? "top_k_experts" : "num_experts_per_tok", experts));
  return experts;
}

void import_routed_experts(const Importer& layer, int width, int hidden, const ExpertNames& names) {
  const int experts = import_expert_counts(layer);
  layer.rename(names.router, "ffn_gate_inp");
  if (names.each.empty() || layer.has(names.fused_gate_up)) {
    const auto take_fused = [&](std::string_view name, int outputs, int inputs) {
      const Tensor stored = layer.take(name);
      const bool is_transposed = names.may_be_transposed && outputs != inputs &&
                                 stored.shape == shape_of(experts, inputs, outputs);
      return is_transposed ? transpose_each(stored) : stored;
    };
    if (names.gate.empty()) {
      layer.put("ffn_up_exps.weight", take_fused(names.fused_gate_up, hidden, width));
    } else {
      const Tensor both =
          with_shape(take_fused(names.fused_gate_up, 2 * hidden, width),
                     shape_of(experts, 2 * hidden, width), layer.metadata().source());
      layer.put("ffn_gate_exps.weight", half_of_fused(both, 0));
      layer.put("ffn_up_exps.weight", half_of_fused(both, 1));
    }
    layer.put("ffn_down_exps.weight", take_fused(names.fused_down, width, hidden));
    return;
  }
  const auto take = [&](std::string_view name, int outputs, int inputs) {
    return take_each_expert(layer, names.each, name, experts, shape_of(outputs, inputs));
  };
  if (!names.gate.empty()) layer.put("ffn_gate_exps.weight", take(names.gate, hidden, width));
  layer.put("ffn_up_exps.weight", take(names.up, hidden, width));
  layer.put("ffn_down_exps.weight", take(names.down, width, hidden));
}

void import_sigmoid_routing(const Importer& layer, std::string_view bias_name) {
  const Config& config = layer.config();
  layer.set_count("expert_gating_func", kSigmoidGating);
  layer.set_flag("expert_weights_norm", config.flag("norm_topk_prob", true));
  layer.set_number("expert_weights_scale", config.number("routed_scaling_factor", 1));
  if (config.has("n_group")) {
    const int groups = config.count("n_group", kMaxExperts);
    layer.set_count("expert_group_count", groups);
    layer.set_count("expert_group_used_count", config.count("topk_group", groups));
  }
  if (!bias_name.empty()) layer.put("exp_probs_b.bias", layer.take(bias_name));
}

// llama.cpp takes a 0 in any of these numbers to mean that the key is absent.
Routing read_routing(const Reader& layer, Routing routing) {
  const auto is_set = [&](std::string_view key) { return layer.number(key, 0) != 0; };
  const int count = layer.count("expert_count", kMaxExperts);
  routing.active = layer.count("expert_used_count", count);
  routing.normalise = layer.flag("expert_weights_norm", routing.normalise);
  routing.scale = layer.positive_unless_zero("expert_weights_scale", routing.scale);
  if (is_set("expert_gating_func")) {
    const bool softmax = layer.number("expert_gating_func", 0) == kSoftmaxGating;
    if (!softmax) layer.allow_only("expert_gating_func", kSigmoidGating);
    routing.scores = softmax ? Routing::Scores::softmax : Routing::Scores::sigmoid;
  }
  routing.selection_bias = layer.optional_tensor("exp_probs_b.bias", shape_of(count));
  const int groups = is_set("expert_group_count") ? layer.count("expert_group_count", count) : 1;
  const int kept =
      is_set("expert_group_used_count") ? layer.count("expert_group_used_count", groups) : groups;
  if (kept < groups) {
    routing.groups = groups;
    routing.active_groups = kept;
    routing.group_top = 2;
  }
  return routing;
}

Experts read_experts(const Reader& layer, int width, std::string_view size_key, Routing routing,
                     const ExpertForm& form) {
  const int count = layer.count("expert_count", kMaxExperts);
  // A router is never quantised, so a `.scale` beside it is the family's own business.
  return {
      .routing = std::move(routing),
      .router = Linear{.weight = layer.tensor("ffn_gate_inp.weight", shape_of(count, width)),
                       .bias = form.has_biases ? layer.tensor("ffn_gate_inp.bias", shape_of(count))
                                               : Tensor{},
                       .deltas = layer.deltas("ffn_gate_inp")},
      .experts = read_each_expert(layer, count, form.latent_size > 0 ? form.latent_size : width,
                                  layer.count(size_key, kMaxHiddenWidth), form)};
}

Experts read_routed_experts(const Reader& layer, int width, std::string_view size_key,
                            const ExpertForm& form) {
  layer.allow_only("expert_weights_scale", 1);
  layer.allow_only("expert_gating_func", kSoftmaxGating);
  const int count = layer.count("expert_count", kMaxExperts);
  return read_experts(layer, width, size_key,
                      {.active = layer.count("expert_used_count", count),
                       .normalise = layer.flag("expert_weights_norm", true)},
                      form);
}

std::optional<FeedForward> read_shared_expert(const Reader& layer, int width,
                                              const ExpertForm& form) {
  constexpr std::string_view kSizeKey = "expert_shared_feed_forward_length";
  if (layer.number(kSizeKey, 0) == 0 && !layer.has("ffn_up_shexp.weight")) return std::nullopt;
  const int hidden = layer.count(kSizeKey, kMaxHiddenWidth);
  return FeedForward{
      .activation = form.activation,
      .gate = form.gated ? layer.unbiased("ffn_gate_shexp", hidden, width) : Linear{},
      .up = layer.unbiased("ffn_up_shexp", hidden, width),
      .down = layer.unbiased("ffn_down_shexp", width, hidden),
      .bounds = form.bounds};
}

void import_feed_forward_or_experts(const Importer& layer, int width, const ExpertNames& names) {
  if (!layer.config().has("moe_intermediate_size") || layer.has("mlp.up_proj.weight")) {
    import_feed_forward(layer);
    return;
  }
  const int hidden = layer.config().count("moe_intermediate_size", kMaxHiddenWidth);
  import_routed_experts(layer, width, hidden, names);
  layer.set_count("expert_feed_forward_length", hidden);
  if (layer.config().number("shared_expert_intermediate_size", 0) != 0) {
    import_shared_expert(layer, width);
  }
}

Block read_feed_forward_or_experts(const Reader& layer, int width, std::string_view norm_name) {
  Block block{.input_norm = layer.rms_norm(norm_name, width)};
  if (layer.number("expert_count", 0) == 0 || layer.has("ffn_up.weight")) {
    block.body = read_feed_forward(layer, width);
  } else {
    Experts experts = read_routed_experts(layer, width, "expert_feed_forward_length");
    experts.shared = read_shared_expert(layer, width);
    if (experts.shared) experts.shared_gate = layer.unbiased("ffn_gate_inp_shexp", 1, width);
    block.body = std::move(experts);
  }
  return block;
}

}  // namespace lockstep::model
