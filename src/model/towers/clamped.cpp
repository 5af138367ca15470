#include "model/towers/clamped.h"

#include <fmt/format.h>

#include <cmath>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "formats/quant.h"
#include "formats/stored_tensor.h"
#include "formats/transform.h"

namespace lockstep::model {
namespace {

/// It may be infinite on its own side, which formats::to_floats() would refuse.
float clamp_bound_of(const Tensor& tensor, std::string_view source) {
  std::vector<std::byte> stored(tensor.bytes());
  tensor.read(0, 1, stored.data());
  float value = 0;
  formats::dequantise(tensor.type, stored.data(), std::span(&value, 1));
  const bool is_low = tensor.name.ends_with("_min");
  if (!std::isfinite(value) && value != (is_low ? Bounds().low : Bounds().high)) {
    fail(ErrorKind::invalid_file, "{}: the tensor {} is neither a finite number nor {}infinity",
         source, tensor.name, is_low ? "minus " : "plus ");
  }
  return value;
}

Bounds read_clamp_bounds(const Reader& layer, const std::string& name) {
  const auto read = [&](const char* end, float fallback) {
    const Tensor value = layer.optional_tensor(name + end, {1});
    return value ? clamp_bound_of(value, layer.source()) : fallback;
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
  for (const std::string_view ending : formats::kClampBoundEndings) {
    const Tensor bound = layer.take(fmt::format("{}{}", from, ending), {1});
    layer.put(fmt::format("{}{}", to, ending),
              formats::make_tensor({}, {1}, {clamp_bound_of(bound, layer.metadata().source())}));
  }
}

Linear read_clamped(const Reader& layer, std::string_view name, int outputs, int inputs) {
  Linear linear = layer.unbiased(name, outputs, inputs);
  linear.input_bounds = read_clamp_bounds(layer, fmt::format("{}.input", name));
  linear.output_bounds = read_clamp_bounds(layer, fmt::format("{}.output", name));
  return linear;
}

}  // namespace lockstep::model
