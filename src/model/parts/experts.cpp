// A mixture of experts in place of a feed-forward network, with the experts fused or one by one.

#include <fmt/format.h>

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

Linear one_expert(const Tensor& all, int expert) {
  return {.weight =
              regroup_rows(formats::slice_rows(all, expert, 1), {all.shape[1], all.shape[2]})};
}

std::vector<FeedForward> read_each_expert(const Reader& layer, int count, int width, int hidden) {
  const Tensor both =
      layer.optional_tensor("ffn_gate_up_exps.weight", shape_of(count, 2 * hidden, width));
  const Shape widening = shape_of(count, hidden, width);
  const Tensor gate =
      both ? half_of_fused(both, 0) : layer.tensor("ffn_gate_exps.weight", widening);
  const Tensor up = both ? half_of_fused(both, 1) : layer.tensor("ffn_up_exps.weight", widening);
  const Tensor down = layer.tensor("ffn_down_exps.weight", shape_of(count, width, hidden));
  std::vector<FeedForward> experts(count);
  for (int i = 0; i < count; ++i) {
    experts[i] = {
        .gate = one_expert(gate, i), .up = one_expert(up, i), .down = one_expert(down, i)};
  }
  return experts;
}

}  // namespace

void import_routed_experts(const Importer& layer, int width, int hidden, const ExpertNames& names) {
  const Config& config = layer.config();
  const int experts = config.count(
      config.has("num_local_experts") ? "num_local_experts" : "num_experts", kMaxExperts);
  layer.set_count("expert_count", experts);
  layer.set_count("expert_used_count", config.count("num_experts_per_tok", experts));
  layer.rename(names.router, "ffn_gate_inp");
  if (names.each.empty() || layer.has(names.fused_gate_up)) {
    const Tensor both = layer.take(names.fused_gate_up, shape_of(experts, 2 * hidden, width));
    layer.put("ffn_gate_exps.weight", half_of_fused(both, 0));
    layer.put("ffn_up_exps.weight", half_of_fused(both, 1));
    layer.put("ffn_down_exps.weight", layer.take(names.fused_down));
    return;
  }
  const auto take = [&](std::string_view name, int outputs, int inputs) {
    return take_each_expert(layer, names.each, name, experts, shape_of(outputs, inputs));
  };
  layer.put("ffn_gate_exps.weight", take(names.gate, hidden, width));
  layer.put("ffn_up_exps.weight", take(names.up, hidden, width));
  layer.put("ffn_down_exps.weight", take(names.down, width, hidden));
}

Experts read_routed_experts(const Reader& layer, int width, std::string_view size_key) {
  layer.allow_only("expert_weights_scale", 1);
  layer.allow_only("expert_gating_func", 1);  // softmax
  const int count = layer.count("expert_count", kMaxExperts);
  return {.routing = Routing{.active = layer.count("expert_used_count", count),
                             .normalise = layer.flag("expert_weights_norm", true)},
          .router = layer.unbiased("ffn_gate_inp", count, width),
          .experts = read_each_expert(layer, count, width, layer.count(size_key, kMaxHiddenWidth))};
}

std::optional<FeedForward> read_shared_expert(const Reader& layer, int width) {
  constexpr std::string_view kSizeKey = "expert_shared_feed_forward_length";
  if (layer.number(kSizeKey, 0) == 0 && !layer.has("ffn_up_shexp.weight")) return std::nullopt;
  const int hidden = layer.count(kSizeKey, kMaxHiddenWidth);
  return FeedForward{.gate = layer.unbiased("ffn_gate_shexp", hidden, width),
                     .up = layer.unbiased("ffn_up_shexp", hidden, width),
                     .down = layer.unbiased("ffn_down_shexp", width, hidden)};
}

void import_feed_forward_or_experts(const Importer& layer, int width) {
  if (!layer.config().has("moe_intermediate_size") || layer.has("mlp.up_proj.weight")) {
    import_feed_forward(layer);
    return;
  }
  const int hidden = layer.config().count("moe_intermediate_size", kMaxHiddenWidth);
  import_routed_experts(layer, width, hidden, {});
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
