#include "model/lora/adapter.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/hash.h"
#include "formats/transform.h"
#include "model/lora/readers.h"

namespace lockstep::model {
namespace {

/// A matrix that some converters join to others, one above another.
struct FusedPart {
  std::string_view name;
  std::string_view whole;
  std::size_t from_end;  // it starts this many times its own height before the end; 0 is the top
};

constexpr FusedPart kFusedParts[] = {
    {"attn_q", "attn_qkv", 0},
    {"attn_k", "attn_qkv", 2},
    {"attn_v", "attn_qkv", 1},
    {"ffn_gate_exps", "ffn_gate_up_exps", 0},
    {"ffn_up_exps", "ffn_gate_up_exps", 1},
    {"attn_qkv", "attn_qkv_gate", 0},
    {"attn_gate", "attn_qkv_gate", 1},
    {"ssm_beta", "ssm_beta_alpha", 0},
    {"ssm_alpha", "ssm_beta_alpha", 1},
};

/// Where a delta goes: the name of a tensor, and the part of it if that is not the whole.
struct DeltaPlace {
  std::string name;
  const FusedPart* part = nullptr;
};

DeltaPlace fused_place(std::string_view name) {
  const std::size_t start = name.rfind('.') + 1;
  const auto* part = std::ranges::find(kFusedParts, name.substr(start), &FusedPart::name);
  if (part == std::end(kFusedParts)) return {std::string(name)};
  return {fmt::format("{}{}", name.substr(0, start), part->whole), part};
}

/// `b` among rows of zeros.
Tensor padded_factor(const Tensor& b, std::size_t first, std::size_t rows) {
  std::vector<float> values(rows * b.columns());
  std::ranges::copy(formats::to_floats(b), values.begin() + first * b.columns());
  return formats::make_tensor(b.name, {rows, b.columns()}, std::move(values));
}

}  // namespace

Adapter open_adapter(const std::filesystem::path& path, const formats::Gguf& base) {
  const FloatMode float_mode;
  if (path.extension() == ".safetensors" || path.extension() == ".json") {
    fail(ErrorKind::invalid_argument, "{} is only a part of an adapter; give its folder",
         path.string());
  }
  AdapterBuilder builder(path.string(), base);
  return builder.finish(is_directory(path) ? read_peft_folder(path, builder)
                                           : read_gguf_adapter(path, builder));
}

std::uint64_t adapter_digest(const Adapter& adapter) {
  std::uint64_t hash = 0;
  for (const auto& [name, delta] : adapter.deltas) {
    const std::uint64_t form[] = {name.second, delta.a.rows(),
                                  std::bit_cast<std::uint32_t>(delta.scale)};
    hash = hash_bytes(std::as_bytes(std::span(form)), hash_text(name.first, hash));
    for (const Tensor* factor : {&delta.a, &delta.b}) {
      const std::vector<float> values = formats::to_floats(*factor);
      hash = hash_bytes(std::as_bytes(std::span(values)), hash);
    }
  }
  return hash;
}

std::vector<float> read_factor(const Tensor& tensor) {
  std::vector<float> values = formats::to_floats(tensor);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    fail(ErrorKind::invalid_file, "an adapter's tensor {} has a value that is not finite",
         tensor.name);
  }
  return values;
}

Delta slice_outputs(Delta delta, std::size_t first, std::size_t count) {
  delta.b = formats::slice_rows(delta.b, first, count);
  return delta;
}

Delta transposed(Delta delta) {
  delta.a = std::exchange(delta.b, formats::transpose(delta.a));
  delta.a = formats::transpose(delta.a);
  return delta;
}

AdapterBuilder::AdapterBuilder(std::string source, const formats::Gguf& base)
    : base_(base), adapter_{.source = std::move(source)} {
  constexpr std::string_view kEnding = ".weight";
  for (const Tensor& tensor : base.tensors) {
    if (!tensor.name.ends_with(kEnding)) continue;
    tensors_.emplace(tensor.name.substr(0, tensor.name.size() - kEnding.size()), &tensor);
  }
  if (const Tensor* embedding = find(kEmbeddingName)) tensors_.emplace(kOutputName, embedding);
}

const Tensor* AdapterBuilder::find(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found != tensors_.end() ? found->second : nullptr;
}

const Tensor* AdapterBuilder::find_place(std::string_view name) const {
  const Tensor* own = find(name);
  return own != nullptr ? own : find(fused_place(name).name);
}

void AdapterBuilder::check_factors(const Delta& delta, std::string_view module) const {
  const auto& [adapter, a, b, scale] = delta;
  if (a.shape.size() != 2 || b.shape.size() != 2 || a.rows() != b.columns() || a.rows() == 0 ||
      a.rows() > kMaxRank) {
    fail(ErrorKind::invalid_file,
         "{}: the factors of {:.200} have shapes [{}] and [{}]; expected two matrices of one rank, "
         "from 1 to {}",
         source(), module, fmt::join(a.shape, ", "), fmt::join(b.shape, ", "), kMaxRank);
  }
  if (!std::isfinite(scale)) {
    fail(ErrorKind::invalid_file, "{}: the scale of {:.200} is {}", source(), module, scale);
  }
}

void AdapterBuilder::add(const MatrixName& name, Delta delta, std::string_view module) {
  check_factors(delta, module);
  const DeltaPlace place =
      find(name.first) != nullptr ? DeltaPlace{name.first} : fused_place(name.first);
  const Tensor* tensor = find(place.name);
  if (tensor == nullptr) fail_for_other_base(fmt::format("the model has no {:.200}", module));
  const std::size_t stacked = tensor->shape.size() == 3 ? tensor->shape.front() : 1;
  if (name.second >= stacked) fail_for_other_base(fmt::format("the model has no {:.200}", module));
  const std::size_t rows = tensor->rows() / stacked;
  const std::size_t height = delta.b.rows();
  const bool fits = place.part != nullptr
                        ? height * std::max<std::size_t>(place.part->from_end, 1) < rows
                        : height == rows;
  if (!fits || delta.a.columns() != tensor->columns()) {
    fail_for_other_base(
        fmt::format("its {:.200} has shape [{}, {}], and the model's {} has [{}, {}]", module,
                    height, delta.a.columns(), tensor->name, rows, tensor->columns()));
  }
  if (place.part != nullptr) {
    const std::size_t back = place.part->from_end * height;
    delta.b = padded_factor(delta.b, back > 0 ? rows - back : 0, rows);
  }
  adapter_.deltas.emplace(MatrixName(place.name, name.second), std::move(delta));
}

Adapter AdapterBuilder::finish(std::vector<std::filesystem::path> files) {
  if (adapter_.deltas.empty()) {
    fail(ErrorKind::invalid_file, "{} has no LoRA factors for a language model", source());
  }
  adapter_.files = std::move(files);
  return std::move(adapter_);
}

void AdapterBuilder::fail_for_other_base(std::string_view reason) const {
  fail(ErrorKind::invalid_argument, "{} is an adapter for another base model than {}: {}", source(),
       base_.metadata.source(), reason);
}

}  // namespace lockstep::model
