#include "model/lora/merge.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/log.h"
#include "formats/quant.h"
#include "formats/transform.h"
#include "kernels/kernels.h"
#include "model/lora/adapter.h"

namespace lockstep::model {
namespace {

/// A delta in memory, with the rows of its tensor that it covers.
struct MergedDelta {
  std::size_t first_row;
  std::size_t rank;
  float scale;
  std::vector<float> a;
  std::vector<float> b;
};
using MergedDeltas = std::vector<MergedDelta>;

// For each delta and each of its ranks in turn, row = fma(a[rank], scale * b[row][rank], row).
Tensor with_deltas_added(const Tensor& tensor, MergedDeltas deltas) {
  Tensor result = formats::retype(tensor, formats::TensorType::f32);
  result.read = [read = result.read, columns = tensor.columns(),
                 all = std::make_shared<const MergedDeltas>(std::move(deltas))](
                    std::size_t first, std::size_t count, std::byte* out) {
    const FloatMode float_mode;
    const kernels::Kernels& kernels = kernels::find_kernels("");
    read(first, count, out);
    std::vector<float> values(columns);
    for (std::size_t row = first; row < first + count; ++row, out += columns * sizeof(float)) {
      std::memcpy(values.data(), out, columns * sizeof(float));
      for (const auto& [first_row, rank, scale, a, b] : *all) {
        if (row < first_row || row - first_row >= b.size() / rank) continue;
        for (std::size_t i = 0; i < rank; ++i) {
          kernels.add_scaled(&a[i * columns], scale * b[(row - first_row) * rank + i], columns,
                             values.data());
        }
      }
      std::memcpy(out, values.data(), columns * sizeof(float));
    }
  };
  return result;
}

}  // namespace

void merge_adapters(std::span<const LoraAdapter> adapters, bool keeps_types, formats::Gguf& file) {
  std::map<std::string, MergedDeltas> by_tensor;
  for (const auto& [path, scale] : adapters) {
    const Adapter adapter = open_adapter(path, file);
    file.files.insert(file.files.end(), adapter.files.begin(), adapter.files.end());
    if (scale == 0) continue;
    for (const auto& [name, delta] : adapter.deltas) {
      by_tensor[name.first].push_back(MergedDelta{name.second * delta.b.rows(), delta.a.rows(),
                                                  scale * delta.scale, read_factor(delta.a),
                                                  read_factor(delta.b)});
    }
  }
  const auto find = [&](std::string_view name, std::string_view ending) {
    return std::ranges::find(file.tensors, fmt::format("{}.{}", name, ending), &Tensor::name);
  };
  const bool changes_vocabulary = by_tensor.contains(std::string(kEmbeddingName)) ||
                                  by_tensor.contains(std::string(kOutputName));
  if (changes_vocabulary && find(kOutputName, "weight") == file.tensors.end()) {
    Tensor output = *find(kEmbeddingName, "weight");
    output.name = fmt::format("{}.weight", kOutputName);
    file.tensors.push_back(std::move(output));
  }

  bool rounds_again = false;
  for (auto& [name, deltas] : by_tensor) {
    Tensor& tensor = *find(name, "weight");
    // Gemma 4's router has a `.scale` too, which is for its inputs.
    if (find(name, "scale") != file.tensors.end() && !name.ends_with("ffn_gate_inp")) {
      fail(ErrorKind::unsupported,
           "cannot merge an adapter into {}, which has a scale of its own; merge it into the "
           "unquantised model",
           tensor.name);
    }
    const formats::TensorType type = tensor.type;
    tensor = with_deltas_added(tensor, std::move(deltas));
    if (!keeps_types) continue;
    if (!formats::can_quantise(type)) {
      fail(ErrorKind::unsupported,
           "the merged {} cannot be written as {}; choose a quantisation (--quant)", tensor.name,
           formats::type_info(type).name);
    }
    tensor = formats::retype(tensor, type);
    rounds_again |= formats::is_quantised(type);
  }
  if (!rounds_again) return;
  notify(LogLevel::warning,
         "the merged weights are rounded to the model's own quantisation again, which can undo "
         "much of a small change; merge into the unquantised model, or choose a finer --quant");
}

}  // namespace lockstep::model
