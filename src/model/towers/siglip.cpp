#include "model/towers/siglip.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

namespace lockstep::model {
namespace {

/// Bilinear scaling with antialiasing, along one side. It is a lookup if the lengths are equal.
std::vector<Positions::Term> siglip_side_terms(int side, int length, int index) {
  const double scale = static_cast<double>(side) / length;
  const double reach = std::max(scale, 1.0);
  const double centre = (index + 0.5) * scale - 0.5;
  std::vector<Positions::Term> terms;
  float total = 0;
  for (int i = 0; i < side; ++i) {
    const auto weight = static_cast<float>(1 - std::abs(i - centre) / reach);
    if (weight <= 0) continue;
    terms.push_back({static_cast<std::size_t>(i), weight});
    total += weight;
  }
  for (Positions::Term& term : terms) term.weight /= total;
  return terms;
}

}  // namespace

Config siglip_config(const Importer& projector, std::string_view own_defaults) {
  Config vision = projector.config().child("vision_config");
  vision.set_defaults(own_defaults);
  vision.set_defaults(R"({
    "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12, "image_size": 224,
    "num_attention_heads": 12, "patch_size": 16, "layer_norm_eps": 1e-6})");
  vision.allow_only("hidden_act", {"gelu_pytorch_tanh"});
  vision.allow_only("num_channels", {"3"});
  return vision;
}

std::string siglip_prefix(const Importer& projector) {
  return projector.has("vision_tower.post_layernorm.weight") ? "vision_tower."
                                                             : "vision_tower.vision_model.";
}

void import_siglip(const Importer& projector, const std::string& prefix, const Config& vision,
                   int layers, int model_width) {
  import_tower_size(projector,
                    {.layers = layers,
                     .width = vision.count("hidden_size", kMaxWidth),
                     .heads = vision.count("num_attention_heads", kMaxHeads),
                     .hidden = vision.count("intermediate_size", kMaxHiddenWidth),
                     .epsilon = static_cast<float>(vision.number("layer_norm_eps"))},
                    model_width);
  const Importer tower = projector.within(prefix, "v.");
  tower.put("patch_embd.bias", tower.take("embeddings.patch_embedding.bias"));
  tower.rename("embeddings.position_embedding", "position_embd");
  for (int i = 0; i < layers; ++i) {
    const Importer layer = projector.within(fmt::format("{}encoder.layers.{}.", prefix, i),
                                            fmt::format("v.blk.{}.", i));
    layer.rename("layer_norm1", "ln1", Bias::present);
    layer.rename("self_attn.q_proj", "attn_q", Bias::present);
    layer.rename("self_attn.k_proj", "attn_k", Bias::present);
    layer.rename("self_attn.v_proj", "attn_v", Bias::present);
    layer.rename("self_attn.out_proj", "attn_out", Bias::present);
    layer.rename("layer_norm2", "ln2", Bias::present);
    layer.rename("mlp.fc1", "ffn_up", Bias::present);
    layer.rename("mlp.fc2", "ffn_down", Bias::present);
  }
  tower.rename("post_layernorm", "post_ln", Bias::present);
  projector.ignore(prefix + "head.");  // It pools a picture to one vector, which nothing reads.
}

Tower read_siglip(const Reader& projector, const TowerSize& size, const Pixels& pixels, int side) {
  Tower tower = start_picture_tower(projector, pixels, size.width);
  Positions positions;
  positions.table = projector.tensor("v.position_embd.weight", shape_of(side * side, size.width));
  positions.terms = [side](const Grid& grid, int row, int column) {
    return square_terms(side, siglip_side_terms(side, grid.height, row),
                        siglip_side_terms(side, grid.width, column));
  };
  tower.stages.emplace_back(std::move(positions));
  const Activation activation = read_tower_activation(projector);
  for (int i = 0; i < size.layers; ++i) {
    add_transformer_layer(projector.within(fmt::format("v.blk.{}.", i)), size, activation, tower);
  }
  RowMap last;
  last.input_norm = projector.layer_norm("v.post_ln", size.width);
  tower.stages.emplace_back(std::move(last));
  return tower;
}

}  // namespace lockstep::model
