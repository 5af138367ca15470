// Reads a GGUF adapter. Its tensors are `<name>.weight.lora_a` and `.lora_b`, with the names and
// the layout of a GGUF model's. A stack of matrices has stacks of factors.

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "formats/transform.h"
#include "model/import/key_check.h"
#include "model/import/layout.h"
#include "model/lora/readers.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kLoraAlphaKey = "adapter.lora.alpha";

void check_adapter_keys(const formats::Metadata& metadata, const AdapterBuilder& builder) {
  if (metadata.find<std::string>("general.type") != "adapter") {
    fail(ErrorKind::invalid_argument, "{} is not an adapter: its general.type is not 'adapter'",
         metadata.source());
  }
  if (const auto type = metadata.get<std::string>("adapter.type"); type != "lora") {
    fail(ErrorKind::unsupported, "{}: adapter.type is '{:.100}'; only 'lora' is supported",
         metadata.source(), type);
  }
  const auto own = metadata.get<std::string>("general.architecture");
  const auto base = builder.base().metadata.get<std::string>("general.architecture");
  if (own != base) {
    builder.fail_for_other_base(
        fmt::format("its architecture is {:.100}, and the model's is {}", own, base));
  }
  // Some converters repeat the model's own settings, which an adapter cannot change.
  std::set<std::string> known = {"adapter.type", std::string(kLoraAlphaKey),
                                 "adapter.lora.task_name", "adapter.lora.prompt_prefix"};
  for (const auto& [key, value] : metadata.entries()) {
    if (key.starts_with(own + ".")) known.insert(key);
  }
  check_unread_keys(metadata, own, known);
}

std::size_t matrix_count(const Tensor& tensor) {
  return tensor.shape.size() == 3 ? tensor.shape[0] : 1;
}

/// Matrix `index` of a stack. A factor that is not a stack serves all the matrices.
Tensor stacked_factor(const Tensor& factor, std::size_t index) {
  if (factor.shape.size() != 3) return factor;
  return regroup_rows(formats::slice_rows(factor, factor.shape[0] > 1 ? index : 0, 1),
                      {factor.shape[1], factor.shape[2]});
}

}  // namespace

std::vector<std::filesystem::path> read_gguf_adapter(const std::filesystem::path& path,
                                                     AdapterBuilder& builder) {
  const formats::Gguf file = formats::read_gguf(path);
  check_adapter_keys(file.metadata, builder);
  constexpr std::string_view kFirst = ".weight.lora_a";
  constexpr std::string_view kSecond = ".weight.lora_b";
  std::map<std::string, Delta> pairs;
  for (const Tensor& tensor : file.tensors) {
    if (!tensor.name.ends_with(kFirst) && !tensor.name.ends_with(kSecond)) {
      fail(ErrorKind::unsupported, "{}: the tensor {} is not a LoRA factor, and is not supported",
           builder.source(), tensor.name);
    }
    Delta& pair = pairs[tensor.name.substr(0, tensor.name.size() - kFirst.size())];
    (tensor.name.ends_with(kFirst) ? pair.a : pair.b) = tensor;
  }

  const float alpha = file.metadata.find<float>(kLoraAlphaKey).value_or(0);
  for (auto& [name, pair] : pairs) {
    if (!pair.a || !pair.b) {
      fail(ErrorKind::invalid_file, "{}: the tensor {}{} is missing", builder.source(), name,
           pair.a ? kSecond : kFirst);
    }
    // The embedding's lora_a has a row for each token, and its lora_b one for each dimension.
    if (name == kEmbeddingName) pair.a = formats::transpose(std::exchange(pair.b, pair.a));
    // llama.cpp takes an alpha of 0 to mean the rank.
    if (alpha != 0) pair.scale = alpha / static_cast<float>(pair.b.columns());
    const std::size_t count = std::max(matrix_count(pair.a), matrix_count(pair.b));
    if (const Tensor* base = builder.find_place(name);
        base != nullptr && matrix_count(*base) != count) {
      builder.fail_for_other_base(fmt::format("its {:.200} is {} matrices, and the model's is {}",
                                              name, count, matrix_count(*base)));
    }
    for (std::size_t i = 0; i < count; ++i) {
      builder.add(
          {name, i},
          {.a = stacked_factor(pair.a, i), .b = stacked_factor(pair.b, i), .scale = pair.scale},
          name);
    }
  }
  return file.files;
}

}  // namespace lockstep::model
