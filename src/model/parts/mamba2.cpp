// The Mamba2 layer, which takes the place of attention in Granite 4 and Nemotron-H.

#include <fmt/format.h>

#include <utility>

#include "formats/transform.h"
#include "kernels/elementary.h"
#include "model/parts/parts.h"

namespace lockstep::model {
namespace {

/// A GGUF file has no key for a limit on the steps, and no published model sets one.
void refuse_step_limit(const Config& config, std::string_view key) {
  if (!config.has(key)) return;
  const JsonReader limits = config[key];
  const JsonReader upper = limits.item(1);
  const bool is_unlimited =
      upper->is_object() ? upper["__float__"].text() == "Infinity" : upper.number() >= 1e30;
  if (limits.item(0).number() > 0 || !is_unlimited) {
    config.reject(key, "[0, Infinity], since nothing else is supported", ErrorKind::unsupported);
  }
}

/// A vector's values as a matrix, which is how llama.cpp wants several of this layer's.
Tensor vector_as_matrix(const Tensor& vector, int rows) {
  return formats::make_tensor(vector.name, shape_of(rows, vector.columns() / rows),
                              formats::to_floats(vector));
}

Mamba2Sizes read_mamba2_sizes(const Reader& layer) {
  Mamba2Sizes size{.heads = layer.count("ssm.time_step_rank", kMaxHeads),
                   .groups = layer.count("ssm.group_count", kMaxHeads),
                   .state_size = layer.count("ssm.state_size", kMaxHeadSize),
                   .taps = layer.integer("ssm.conv_kernel", 2, kMaxTaps)};
  const int inner = layer.count("ssm.inner_size", size.heads * kMaxHeadSize);
  size.head_size = inner / size.heads;
  if (size.heads % size.groups != 0 || inner != size.inner()) {
    layer.reject("ssm.time_step_rank", fmt::to_string(size.heads),
                 fmt::format("a multiple of {} that divides {}", size.groups, inner));
  }
  return size;
}

}  // namespace

void import_mamba2(const Importer& layer, const Mamba2Sizes& size, Bias kernel_bias) {
  for (const std::string_view key : {"time_step_limit", "mamba_dt_limit"}) {
    refuse_step_limit(layer.config(), key);
  }
  layer.set_count("ssm.time_step_rank", size.heads);
  layer.set_count("ssm.group_count", size.groups);
  layer.set_count("ssm.state_size", size.state_size);
  layer.set_count("ssm.inner_size", size.inner());
  layer.set_count("ssm.conv_kernel", size.taps);

  const Shape each_head = shape_of(size.heads);
  const Tensor decay_rates = map_values(layer.take("A_log", each_head), [](float logarithm) {
    return static_cast<float>(-exact::exp(logarithm));
  });
  layer.rename("in_proj", "ssm_in");
  layer.put("ssm_conv1d.weight",
            regroup_rows(layer.take("conv1d.weight", shape_of(size.channels(), 1, size.taps)),
                         shape_of(size.channels(), size.taps)));
  if (kernel_bias == Bias::present) layer.put("ssm_conv1d.bias", layer.take("conv1d.bias"));
  layer.put("ssm_dt.bias", layer.take("dt_bias"));
  layer.put("ssm_a", vector_as_matrix(decay_rates, size.heads));
  layer.put("ssm_d", vector_as_matrix(layer.take("D", each_head), size.heads));
  layer.put("ssm_norm.weight",
            vector_as_matrix(layer.take("norm.weight", shape_of(size.inner())), size.groups));
  layer.rename("out_proj", "ssm_out");
}

Mamba2 read_mamba2(const Reader& layer, int width, float epsilon) {
  const Mamba2Sizes size = read_mamba2_sizes(layer);
  const int inner = size.inner();
  const Linear all = layer.unbiased("ssm_in", inner + size.channels() + size.heads, width);
  Linear step = slice_outputs(all, inner + size.channels(), size.heads);
  step.bias = layer.tensor("ssm_dt.bias", shape_of(size.heads));
  return {.heads = size.heads,
          .head_size = size.head_size,
          .groups = size.groups,
          .state_size = size.state_size,
          .gate = slice_outputs(all, 0, inner),
          .input = slice_outputs(all, inner, size.channels()),
          .step = std::move(step),
          .kernel = layer.tensor("ssm_conv1d.weight", shape_of(size.channels(), size.taps)),
          .kernel_bias = layer.optional_tensor("ssm_conv1d.bias", shape_of(size.channels())),
          .decay_rate = layer.tensor("ssm_a", shape_of(size.heads, 1)),
          .skip = layer.tensor("ssm_d", shape_of(size.heads, 1)),
          .norm = Norm{.weight = layer.tensor("ssm_norm.weight",
                                              shape_of(size.groups, inner / size.groups)),
                       .epsilon = epsilon},
          .output = layer.unbiased("ssm_out", width, inner)};
}

}  // namespace lockstep::model
