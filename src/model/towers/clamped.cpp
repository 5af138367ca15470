#include "model/towers/clamped.h"

#include <fmt/format.h>

#include <string>

#include "base/error.h"
#include "formats/transform.h"

namespace lockstep::model {
namespace {

Bounds read_clamp_bounds(const Reader& layer, const std::string& name) {
  const auto read = [&](const char* end, float fallback) {
    const Tensor value = layer.optional_tensor(name + end, {1});
    return value ? formats::to_floats(value).front() : fallback;
  };
  Bounds bounds;
  bounds.low = read("_min", bounds.low);
  bounds.high = read("_max", bounds.high);
  if (bounds.low > bounds.high) {
    fail(ErrorKind::invalid_file, "{}: a tensor {}_min is above its {}_max", layer.source(), name,
         name);
  }
  return bounds;
}

}  // namespace

void import_clamped(const Importer& layer, std::string_view from, std::string_view to,
                    bool has_bounds) {
  layer.rename(fmt::format("{}.linear", from), to);
  if (!has_bounds) return;
  for (const char* bound : {"input_min", "input_max", "output_min", "output_max"}) {
    layer.put(fmt::format("{}.{}", to, bound), layer.take(fmt::format("{}.{}", from, bound), {1}));
  }
}

Linear read_clamped(const Reader& layer, std::string_view name, int outputs, int inputs) {
  Linear linear = layer.unbiased(name, outputs, inputs);
  linear.input_bounds = read_clamp_bounds(layer, fmt::format("{}.input", name));
  linear.output_bounds = read_clamp_bounds(layer, fmt::format("{}.output", name));
  return linear;
}

}  // namespace lockstep::model
