// Qwen's gated delta net, which takes the place of attention.

#include <fmt/format.h>

#include <numeric>
#include <tuple>

#include "formats/transform.h"
#include "kernels/elementary.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

struct DeltaSizes {
  int key_heads;
  int value_heads;
  int key_size;
  int value_size;
  int taps;

  int keys() const { return key_heads * key_size; }
  int values() const { return value_heads * value_size; }
  int channels() const { return 2 * keys() + values(); }
};

DeltaSizes import_delta_sizes(const Importer& model) {
  const Config& config = model.config();
  const DeltaSizes size{.key_heads = config.count("linear_num_key_heads", kMaxHeads),
                        .value_heads = config.count("linear_num_value_heads", kMaxHeads),
                        .key_size = config.count("linear_key_head_dim", kMaxHeadSize),
                        .value_size = config.count("linear_value_head_dim", kMaxHeadSize),
                        .taps = config.integer("linear_conv_kernel_dim", 2, kMaxTaps)};
  if (size.value_heads % size.key_heads != 0) {
    config.reject("linear_num_value_heads", "a multiple of linear_num_key_heads");
  }
  model.set_count("ssm.group_count", size.key_heads);
  model.set_count("ssm.time_step_rank", size.value_heads);
  model.set_count("ssm.state_size", size.key_size);
  model.set_count("ssm.inner_size", size.values());
  model.set_count("ssm.conv_kernel", size.taps);
  return size;
}

DeltaSizes read_delta_sizes(const Reader& layer) {
  DeltaSizes size{.key_heads = layer.count("ssm.group_count", kMaxHeads),
                  .value_heads = layer.count("ssm.time_step_rank", kMaxHeads),
                  .key_size = layer.count("ssm.state_size", kMaxHeadSize),
                  .value_size = 0,
                  .taps = layer.integer("ssm.conv_kernel", 2, kMaxTaps)};
  const int values = layer.count("ssm.inner_size", size.value_heads * kMaxHeadSize);
  size.value_size = values / size.value_heads;
  if (size.value_heads % size.key_heads != 0 || values != size.values()) {
    layer.reject("ssm.time_step_rank", fmt::to_string(size.value_heads),
                 fmt::format("a multiple of {} that divides {}", size.key_heads, values));
  }
  return size;
}

/// Two projections of the same input, which newer files fuse into one tensor.
std::pair<Linear, Linear> read_pair(const Reader& layer, const std::string& fused,
                                    std::string_view first, int first_outputs,
                                    std::string_view second, int second_outputs, int width) {
  if (!layer.has(fused + ".weight")) {
    return {layer.unbiased(first, first_outputs, width),
            layer.unbiased(second, second_outputs, width)};
  }
  const Linear both = layer.unbiased(fused, first_outputs + second_outputs, width);
  return {slice_outputs(both, 0, first_outputs),
          slice_outputs(both, first_outputs, second_outputs)};
}

/// transformers keeps the value heads of one key head together. GGUF deals them out in turn.
struct DeltaOrders {
  explicit DeltaOrders(const DeltaSizes& size)
      : heads(transposed_order(size.key_heads, size.value_heads / size.key_heads, 1)),
        values(
            transposed_order(size.key_heads, size.value_heads / size.key_heads, size.value_size)),
        channels(2 * size.keys()) {
    std::iota(channels.begin(), channels.end(), 0);
    for (const std::size_t value : values) channels.push_back(2 * size.keys() + value);
  }

  std::vector<std::size_t> heads;
  std::vector<std::size_t> values;
  std::vector<std::size_t> channels;
};

}  // namespace

Reordering reorder_delta_net(const Reader& layer, std::string_view matrix) {
  if (!layer.has("ssm_out.weight")) return {};
  const DeltaOrders order(read_delta_sizes(layer));
  if (matrix == "attn_qkv") return {.outputs = order.channels};
  if (matrix == "attn_gate") return {.outputs = order.values};
  if (matrix == "ssm_beta" || matrix == "ssm_alpha") return {.outputs = order.heads};
  return matrix == "ssm_out" ? Reordering{.inputs = order.values} : Reordering();
}

void import_delta_net(const Importer& layer, int width) {
  const DeltaSizes size = import_delta_sizes(layer);
  const Tensor input =
      layer.take("linear_attn.in_proj_qkv.weight", shape_of(size.channels(), width));
  const auto [heads, values, channels] = DeltaOrders(size);

  const auto take = [&](const char* name, const std::vector<std::size_t>& order, auto... inner) {
    return formats::permute_rows(
        layer.take(fmt::format("linear_attn.{}", name), shape_of(order.size(), inner...)), order);
  };
  layer.put("attn_qkv.weight", formats::permute_rows(input, channels));
  layer.put("ssm_conv1d.weight", regroup_rows(take("conv1d.weight", channels, 1, size.taps),
                                              shape_of(size.channels(), size.taps)));
  layer.put("attn_gate.weight", take("in_proj_z.weight", values, width));
  layer.put("ssm_beta.weight", take("in_proj_b.weight", heads, width));
  layer.put("ssm_alpha.weight", take("in_proj_a.weight", heads, width));
  layer.put("ssm_dt.bias", take("dt_bias", heads));
  layer.put("ssm_a", map_values(take("A_log", heads), [](float logarithm) {
              return static_cast<float>(-exact::exp(logarithm));
            }));
  layer.rename("linear_attn.norm", "ssm_norm");
  layer.put("ssm_out.weight",
            permute_columns(
                layer.take("linear_attn.out_proj.weight", shape_of(width, size.values())), values));
}

DeltaNet read_delta_net(const Reader& layer, int width) {
  const DeltaSizes size = read_delta_sizes(layer);
  const int heads = size.value_heads;
  DeltaNet net{.key_heads = size.key_heads,
               .value_heads = heads,
               .key_size = size.key_size,
               .value_size = size.value_size,
               .kernel = layer.tensor("ssm_conv1d.weight", shape_of(size.channels(), size.taps)),
               .decay_rate = layer.tensor("ssm_a", shape_of(heads)),
               .norm = layer.rms_norm("ssm_norm", size.value_size),
               .output = layer.unbiased("ssm_out", width, size.values())};
  std::tie(net.input, net.gate) = read_pair(layer, "attn_qkv_gate", "attn_qkv", size.channels(),
                                            "attn_gate", size.values(), width);
  std::tie(net.strength, net.decay) =
      read_pair(layer, "ssm_beta_alpha", "ssm_beta", heads, "ssm_alpha", heads, width);
  net.decay.bias = layer.tensor("ssm_dt.bias", shape_of(heads));
  return net;
}

}  // namespace lockstep::model
