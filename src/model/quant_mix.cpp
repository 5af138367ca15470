#include "model/quant_mix.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "base/error.h"
#include "base/strings.h"
#include "formats/transform.h"
#include "model/drafters/drafter_file.h"

namespace lockstep::model {
namespace {

using formats::TensorType;

constexpr std::string_view kFileTypeKey = "general.file_type";

constexpr QuantMix kQuantMixes[] = {
    {"F32", 0, TensorType::f32},      {"F16", 1, TensorType::f16},
    {"BF16", 32, TensorType::bf16},   {"Q8_0", 7, TensorType::q8_0},
    {"Q6_K", 18, TensorType::q6_k},   {"Q5_K_M", 17, TensorType::q5_k},
    {"Q4_K_M", 15, TensorType::q4_k}, {"Q4_0", 2, TensorType::q4_0},
};

/// Mixes that other tools write, and that are not named after their commonest type.
constexpr QuantMix kForeignQuantMixes[] = {
    {"Q2_K", 10, TensorType::q2_k},   {"Q2_K_S", 21, TensorType::q2_k},
    {"Q3_K_S", 11, TensorType::q3_k}, {"Q3_K_M", 12, TensorType::q3_k},
    {"Q3_K_L", 13, TensorType::q3_k}, {"Q4_K_S", 14, TensorType::q4_k},
    {"Q5_K_S", 16, TensorType::q5_k}, {"IQ4_XS", 30, TensorType::iq4_xs},
};

/// These name a file only if it has a tensor of the type. llama.cpp gives a narrow model other
/// types throughout, and the results saved from such a file call it by its commonest type.
constexpr QuantMix kLowBitQuantMixes[] = {
    {"IQ3_M", 27, TensorType::iq3_s},     {"IQ3_S", 26, TensorType::iq3_s},
    {"IQ3_XS", 22, TensorType::iq3_s},    {"IQ3_XXS", 23, TensorType::iq3_xxs},
    {"IQ2_M", 29, TensorType::iq2_s},     {"IQ2_S", 28, TensorType::iq2_xs},
    {"IQ2_XS", 20, TensorType::iq2_xs},   {"IQ2_XXS", 19, TensorType::iq2_xxs},
    {"IQ1_M", 31, TensorType::iq1_m},     {"IQ1_S", 24, TensorType::iq1_s},
    {"MXFP4_MOE", 38, TensorType::mxfp4},
};

bool name_has(const Tensor& tensor, std::string_view part) {
  return tensor.name.find(part) != std::string::npos;
}

/// Parts of the names of convolution kernels, routers, position tables, stacked biases and the
/// like.
constexpr std::string_view kF32Names[] = {
    "ffn_gate_inp", "ssm_conv1d",   "ssm_norm", "shortconv.conv.", "position_embd",  "token_types",
    "_exps.bias",   "_conv.weight", "_clip.",   "_res_query.",     "attn_rel_bias.", ".loop_"};

/// Those tensors, vectors and scoring heads: small, and sensitive to rounding.
bool stays_f32(const Tensor& tensor) {
  return tensor.rows() == 1 || tensor.name.ends_with(".ssm_a") || tensor.name.ends_with(".ssm_d") ||
         tensor.name.starts_with("cls.") || tensor.name.starts_with("dense_") ||
         tensor.name == "attn_rel_b.weight" ||
         std::ranges::any_of(kF32Names,
                             [&](std::string_view part) { return name_has(tensor, part); });
}

bool is_fp4(TensorType type) { return type == TensorType::mxfp4 || type == TensorType::nvfp4; }

/// The N of `blk.N.`, or -1.
int layer_of(const Tensor& tensor) {
  int layer = -1;
  if (tensor.name.starts_with("blk.")) {
    std::from_chars(tensor.name.data() + 4, tensor.name.data() + tensor.name.size(), layer);
  }
  return layer;
}

bool projects_values(const Tensor& tensor) {
  return name_has(tensor, "attn_v.weight") || name_has(tensor, "attn_qkv");
}

/// The first and last eighth of the layers, and every third between.
bool deserves_more_bits(int layer, const std::set<int>& layers) {
  const auto index = std::distance(layers.begin(), layers.find(layer));
  const auto count = std::ssize(layers);
  return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
}

/// The type itself if rows are whole blocks of it; otherwise one with smaller blocks and at least
/// as many bits.
TensorType fitting_type(TensorType type, std::size_t columns) {
  if (columns % formats::type_info(type).block_values == 0) return type;
  switch (type) {
    case TensorType::q4_k: return fitting_type(TensorType::q5_0, columns);
    case TensorType::q5_k: return fitting_type(TensorType::q5_1, columns);
    case TensorType::q6_k: return fitting_type(TensorType::q8_0, columns);
    default: return TensorType::f16;
  }
}

/// Chooses the matrices that get more bits than the rest, as llama.cpp's quantiser does.
class TypeChooser {
 public:
  TypeChooser(const QuantMix& mix, const ModelFile& file) : base_(mix.type) {
    for (const Tensor& tensor : file.tensors) {
      if (tensor.name == "output.weight") head_ = "output.weight";
      if (projects_values(tensor)) value_layers_.insert(layer_of(tensor));
      if (name_has(tensor, "ffn_down")) down_layers_.insert(layer_of(tensor));
    }
    // A drafter's head is most of what a draft reads, and its errors change no token.
    if (!drafter_kind(file.metadata).empty()) head_ = {};
  }

  TensorType type_of(const Tensor& matrix) const {
    return fitting_type(is_favoured(matrix) ? TensorType::q6_k : base_, matrix.columns());
  }

 private:
  bool is_favoured(const Tensor& matrix) const {
    if (matrix.name == head_ || matrix.name.starts_with("per_layer_")) {
      return formats::is_quantised(base_) && base_ != TensorType::q8_0;
    }
    if (base_ != TensorType::q4_k && base_ != TensorType::q5_k) return false;
    if (projects_values(matrix)) return deserves_more_bits(layer_of(matrix), value_layers_);
    return name_has(matrix, "ffn_down") && deserves_more_bits(layer_of(matrix), down_layers_);
  }

  TensorType base_;
  std::string_view head_ = "token_embd.weight";
  std::set<int> value_layers_;
  std::set<int> down_layers_;
};

TensorType commonest_type(const ModelFile& file) {
  std::map<TensorType, std::size_t> matrices;
  for (const Tensor& tensor : file.tensors) matrices[tensor.type] += !stays_f32(tensor);
  const auto most =
      std::max_element(matrices.begin(), matrices.end(),
                       [](const auto& a, const auto& b) { return a.second < b.second; });
  return most == matrices.end() ? TensorType::f32 : most->first;
}

void retype_in_place(Tensor& tensor, TensorType type) {
  if (tensor.type != type) tensor = formats::retype(tensor, type);
}

}  // namespace

std::vector<std::string_view> quant_names() {
  std::vector<std::string_view> names = {"none"};
  for (const QuantMix& mix : kQuantMixes) names.push_back(mix.name);
  return names;
}

std::string quant_name(const ModelFile& file) {
  using Mixes = std::span<const QuantMix>;
  const auto file_type = file.metadata.find<std::int64_t>(kFileTypeKey);
  for (const auto& mixes : {Mixes(kQuantMixes), Mixes(kForeignQuantMixes)}) {
    for (const QuantMix& mix : mixes) {
      if (file_type == mix.file_type) return std::string(mix.name);
    }
  }
  for (const QuantMix& mix : kLowBitQuantMixes) {
    const auto has_its_type = [&](const Tensor& tensor) { return tensor.type == mix.type; };
    if (file_type == mix.file_type && std::ranges::any_of(file.tensors, has_its_type)) {
      return std::string(mix.name);
    }
  }
  return std::string(formats::type_info(commonest_type(file)).name);
}

const QuantMix* find_quant_mix(std::string_view name) {
  if (equal_ignoring_case(name, "none")) return nullptr;
  for (const QuantMix& mix : kQuantMixes) {
    if (equal_ignoring_case(name, mix.name)) return &mix;
  }
  fail(ErrorKind::invalid_argument, "the quantisation is '{}'; expected one of {}", name,
       fmt::to_string(fmt::join(quant_names(), ", ")));
}

bool has_quant_mix(const ModelFile& file, const QuantMix& mix) {
  return file.metadata.find<std::int64_t>(kFileTypeKey) == mix.file_type;
}

void apply_quant_mix(const QuantMix* mix, ModelFile& file, bool keeps_fp4) {
  for (Tensor& tensor : file.tensors) {
    if (stays_f32(tensor)) retype_in_place(tensor, TensorType::f32);
  }
  if (mix == nullptr) {
    const TensorType commonest = commonest_type(file);
    if (is_fp4(commonest)) return;  // and no mix has its name
    const std::string_view kept = formats::type_info(commonest).name;
    file.metadata.set(kFileTypeKey, find_quant_mix(kept)->file_type);
    return;
  }
  // Another tool's take on the same mix would only lose from being rounded twice.
  if (has_quant_mix(file, *mix)) return;
  const TypeChooser chooser(*mix, file);
  for (Tensor& tensor : file.tensors) {
    if (keeps_fp4 && is_fp4(tensor.type) && formats::is_quantised(mix->type)) continue;
    if (!stays_f32(tensor)) retype_in_place(tensor, chooser.type_of(tensor));
  }
  file.metadata.set(kFileTypeKey, mix->file_type);
  file.metadata.set("general.quantization_version", std::uint32_t{2});
}

}  // namespace lockstep::model
