// The sight of Gemma 4. A picture is scaled, in its own shape, to as many tokens as a budget
// allows, and a token is a square of patches. Its position is the sum of two tables' rows, one for
// the column and one for the row.
//
// Most models have a tower of layers like the language model's, with a rope for each axis, and then
// average each square. The unified model has no layers: it embeds the square as one large patch.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "formats/transform.h"
#include "model/towers/clamped.h"
#include "model/towers/pictures.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kBudgetKey = "lockstep.tokens_per_image";
constexpr int kGemma4Budget = 280;
constexpr int kGemma4TowerBase = 100;

/// Writes what both kinds share, and returns the side of a token in pixels.
int import_gemma4_processor(const Importer& projector, const std::filesystem::path& folder,
                            const Config& vision) {
  const int patch_size = vision.count("patch_size", kMaxPatchSize);
  const int merge = vision.count("pooling_kernel_size", kMaxMerge);
  Config processor =
      image_processor(folder, {"Gemma4ImageProcessor", "Gemma4UnifiedImageProcessor"});
  processor.set_defaults(R"({"image_mean": 0, "image_std": 1, "do_normalize": false,
                             "patch_size": 16, "pooling_kernel_size": 3, "max_soft_tokens": 280})");
  require_processor_value(processor, "patch_size", patch_size);
  require_processor_value(processor, "pooling_kernel_size", merge);
  import_pixels(projector, processor, patch_size, media::Filter::bicubic);
  projector.set_count(kMergeKey, merge);
  projector.set_count("image_size", 224);  // llama.cpp needs the key, and any size runs.
  const int budget = processor.count("max_soft_tokens", kMaxPatches);
  if (budget != kGemma4Budget) projector.set_count(kBudgetKey, budget);
  return patch_size * merge;
}

void import_gemma4_tower_layer(const Importer& layer, bool has_bounds) {
  layer.rename("input_layernorm", "ln1");
  import_clamped(layer, "self_attn.q_proj", "attn_q", has_bounds);
  import_clamped(layer, "self_attn.k_proj", "attn_k", has_bounds);
  import_clamped(layer, "self_attn.v_proj", "attn_v", has_bounds);
  import_clamped(layer, "self_attn.o_proj", "attn_out", has_bounds);
  layer.rename("self_attn.q_norm", "attn_q_norm");
  layer.rename("self_attn.k_norm", "attn_k_norm");
  layer.rename("post_attention_layernorm", "attn_post_norm");
  layer.rename("pre_feedforward_layernorm", "ln2");
  import_clamped(layer, "mlp.gate_proj", "ffn_gate", has_bounds);
  import_clamped(layer, "mlp.up_proj", "ffn_up", has_bounds);
  import_clamped(layer, "mlp.down_proj", "ffn_down", has_bounds);
  layer.rename("post_feedforward_layernorm", "ffn_post_norm");
}

void import_gemma4_sight(const Importer& projector, const std::filesystem::path& folder) {
  Config vision = projector.config().child("vision_config");
  vision.set_defaults(R"({
    "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 16, "head_dim": 64,
    "num_attention_heads": 12, "num_key_value_heads": 12, "rms_norm_eps": 1e-6, "patch_size": 16,
    "pooling_kernel_size": 3})");
  vision.allow_only("hidden_activation", {"gelu_pytorch_tanh"});
  require_axial_rope(vision, kGemma4TowerBase);
  const TowerSize size{.layers = vision.count("num_hidden_layers", kMaxLayers),
                       .width = vision.count("hidden_size", kMaxWidth),
                       .heads = vision.count("num_attention_heads", kMaxHeads),
                       .hidden = vision.count("intermediate_size", kMaxHiddenWidth),
                       .epsilon = static_cast<float>(vision.number("rms_norm_eps"))};
  vision.allow_only("num_key_value_heads", {fmt::to_string(size.heads)});
  vision.allow_only("head_dim", {fmt::to_string(size.width / size.heads)});
  import_gemma4_processor(projector, folder, vision);

  import_linear_patches(projector, "vision_tower.patch_embedder.input_proj.weight", size.width,
                        vision.count("patch_size", kMaxPatchSize));
  const Importer tower = projector.within("vision_tower.", "v.");
  tower.put("position_embd.weight", tower.take("patch_embedder.position_embedding_table"));
  for (int i = 0; i < size.layers; ++i) {
    import_gemma4_tower_layer(projector.within(fmt::format("vision_tower.encoder.layers.{}.", i),
                                               fmt::format("v.blk.{}.", i)),
                              vision.flag("use_clipped_linears"));
  }
  if (vision.flag("standardize")) {
    for (const char* name : {"std_bias", "std_scale"}) tower.put(name, tower.take(name));
  }
  import_tower_size(
      projector, size,
      import_projection(projector, "embed_vision.embedding_projection", "mm.input_projection"));
}

void import_gemma4_unified_sight(const Importer& projector, const std::filesystem::path& folder) {
  Config vision = projector.config().child("vision_config");
  vision.set_defaults(R"({"patch_size": 16, "pooling_kernel_size": 3, "mm_embed_dim": 3840,
                          "mm_posemb_size": 1120, "rms_norm_eps": 1e-6})");
  const int side = import_gemma4_processor(projector, folder, vision);
  const int width = vision.count("mm_embed_dim", kMaxWidth);
  const int places = vision.count("mm_posemb_size", kMaxPatches);
  const int inputs = 3 * side * side;
  // The published checkpoint has the first names, and transformers' classes the second.
  const bool is_published = projector.has("vision_embedder.pos_embedding");
  const Importer tower =
      projector.within(is_published ? "vision_embedder." : "embed_vision.", "v.");
  for (const std::string part : {".weight", ".bias"}) {
    tower.put("patch_norm.1" + part,
              channels_first(tower.take("patch_ln1" + part, shape_of(inputs)), side));
  }
  tower.put("patch_embd.weight",
            channels_first(tower.take("patch_dense.weight", shape_of(width, inputs)), side));
  tower.put("patch_embd.bias", tower.take("patch_dense.bias"));
  tower.rename("patch_ln2", "patch_norm.2", Bias::present);
  const Tensor table = regroup_rows(tower.take("pos_embedding", shape_of(places, 2, width)),
                                    shape_of(2 * places, width));
  tower.put("position_embd.weight",
            regroup_rows(formats::permute_rows(table, transposed_order(places, 2, 1)),
                         shape_of(2, places, width)));
  tower.rename("pos_norm", "patch_norm.3", Bias::present);
  const int outputs =
      import_projection(projector,
                        is_published ? "embed_vision.embedding_projection"
                                     : "embed_vision.multimodal_embedder.embedding_projection",
                        "mm.input_projection");
  import_tower_size(projector,
                    {.width = width, .epsilon = static_cast<float>(vision.number("rms_norm_eps"))},
                    outputs);
}

struct Gemma4Cutter {
  Pixels pixels;
  int merge = 1;
  int budget = 0;
  int places = 0;  // in each table of positions

  Cut operator()(const media::Picture& picture) const {
    const int side = pixels.patch_size * merge;
    const double area = static_cast<double>(picture.width) * picture.height;
    const double factor = std::sqrt(static_cast<double>(budget) * side * side / area);
    int columns = static_cast<int>(factor * picture.width / side);
    int rows = static_cast<int>(factor * picture.height / side);
    if (rows == 0) {
      rows = 1;
      columns = std::clamp(picture.width / picture.height, 1, budget);
    } else if (columns == 0) {
      columns = 1;
      rows = std::clamp(picture.height / picture.width, 1, budget);
    }
    if (std::max(rows, columns) * merge > places) {
      fail(ErrorKind::limit_exceeded,
           "it would have {} patches along one side, and the projector knows {} positions",
           std::max(rows, columns) * merge, places);
    }
    return enclosed("<|image>", pixels.whole(picture, {columns * side, rows * side}), "<image|>");
  }
};

Gemma4Cutter read_gemma4_cutter(const Reader& projector, const PictureBounds& bounds) {
  refuse_other_vision_keys(projector, {kMergeKey, kBudgetKey});
  Gemma4Cutter cutter{.pixels = read_pixels(projector, media::Filter::bicubic)};
  cutter.merge = projector.count(kMergeKey, kMaxMerge, 3);
  const int limit = check_picture_bounds(projector, bounds, cutter.pixels.patch_size, cutter.merge);
  const int own = projector.count(kBudgetKey, limit, kGemma4Budget);
  // Every picture fills the budget, so that is all that the bounds can move.
  cutter.budget = bounds.max_tokens > 0 ? bounds.max_tokens : std::max(own, bounds.min_tokens);
  cutter.places = static_cast<int>(
      std::clamp<std::size_t>(projector.rows("v.position_embd.weight") / 2, 1, kMaxPatches));
  return cutter;
}

Positions read_gemma4_positions(const Reader& projector, int places, int width) {
  Positions positions;
  positions.table =
      regroup_rows(projector.tensor("v.position_embd.weight", shape_of(2, places, width)),
                   shape_of(2 * places, width));
  positions.terms = [places](const Grid& /*grid*/, int row, int column) {
    return std::vector<Positions::Term>{{static_cast<std::size_t>(column), 1},
                                        {static_cast<std::size_t>(places) + row, 1}};
  };
  return positions;
}

void add_gemma4_tower_layer(const Reader& layer, const TowerSize& size, Tower& tower) {
  const int width = size.width;
  const int head_size = width / size.heads;
  const auto add = [&](std::string_view before, auto body, std::string_view after) {
    Block block;
    block.input_norm = read_tower_rms_norm(layer, before, width);
    block.body = std::move(body);
    block.output_norm = read_tower_rms_norm(layer, after, width);
    tower.stages.emplace_back(std::move(block));
  };
  Attention attention{
      .heads = size.heads, .kv_heads = size.heads, .head_size = head_size, .value_size = head_size};
  attention.query = read_clamped(layer, "attn_q", width, width);
  attention.key = read_clamped(layer, "attn_k", width, width);
  attention.value = read_clamped(layer, "attn_v", width, width);
  attention.output = read_clamped(layer, "attn_out", width, width);
  attention.query_norm = read_tower_rms_norm(layer, "attn_q_norm", head_size);
  attention.key_norm = read_tower_rms_norm(layer, "attn_k_norm", head_size);
  attention.value_norm = plain_rms_norm(head_size, size.epsilon);
  attention.rope = 0;
  attention.scale = 1;
  attention.causal = false;
  add("ln1", std::move(attention), "attn_post_norm");

  FeedForward network{.activation = Activation::gelu_tanh};
  network.gate = read_clamped(layer, "ffn_gate", size.hidden, width);
  network.up = read_clamped(layer, "ffn_up", size.hidden, width);
  network.down = read_clamped(layer, "ffn_down", width, size.hidden);
  add("ln2", std::move(network), "ffn_post_norm");
}

/// Completes the last map with the projection to the language model's width.
Sense gemma4_sense(const Reader& projector, const Gemma4Cutter& cutter, Tower tower, RowMap last,
                   int width) {
  last.input_norm = plain_rms_norm(width, projector.positive("attention.layer_norm_epsilon"));
  last.linear = projector.unbiased("mm.input_projection",
                                   projector.count("projection_dim", kMaxWidth), width);
  Sense sense;
  sense.tower = std::move(tower);
  sense.tower.stages.emplace_back(std::move(last));
  sense.wording.placeholder = "<|image|>";
  sense.largest = {.height = cutter.merge, .width = cutter.merge * cutter.budget};
  sense.cut_picture = cutter;
  return sense;
}

Sense describe_gemma4_sight(const Reader& projector, const PictureBounds& bounds) {
  const TowerSize size = read_tower_size(projector);
  Gemma4Cutter cutter = read_gemma4_cutter(projector, bounds);
  // The tower starts with 2 * (x - 0.5).
  for (std::size_t channel = 0; channel < 3; ++channel) {
    cutter.pixels.deviations[channel] /= 2;
    cutter.pixels.means[channel] += cutter.pixels.deviations[channel];
  }
  Tower tower = start_picture_tower(projector, cutter.pixels, size.width);
  tower.stages.emplace_back(read_gemma4_positions(projector, cutter.places, size.width));
  for (const Axis axis : {Axis::column, Axis::row}) {
    tower.ropes.push_back(axial_rope(projector, size, kGemma4TowerBase, axis));
  }
  for (int i = 0; i < size.layers; ++i) {
    add_gemma4_tower_layer(projector.within(fmt::format("v.blk.{}.", i)), size, tower);
  }
  RowMap pool{.window = square_window(cutter.merge, Window::Join::mean)};
  pool.input_scale = std::sqrt(static_cast<float>(size.width));
  if (projector.has("v.std_bias")) {
    pool.offsets = projector.vector("v.std_bias", size.width);
    pool.scales = projector.vector("v.std_scale", size.width);
  }
  return gemma4_sense(projector, cutter, std::move(tower), std::move(pool), size.width);
}

Sense describe_gemma4_unified_sight(const Reader& projector, const PictureBounds& bounds) {
  const int width = projector.count("embedding_length", kMaxWidth);
  projector.allow_only("block_count", 0);
  Gemma4Cutter cutter = read_gemma4_cutter(projector, bounds);
  cutter.pixels.patch_size *= std::exchange(cutter.merge, 1);
  const int inputs = cutter.pixels.row_width();

  Tower tower{.input_width = inputs};
  RowMap embedding;
  embedding.input_norm = read_default_layer_norm(projector, "v.patch_norm.1", inputs);
  embedding.linear = projector.linear("v.patch_embd", width, inputs);
  embedding.output_norm = read_default_layer_norm(projector, "v.patch_norm.2", width);
  tower.stages.emplace_back(std::move(embedding));
  tower.stages.emplace_back(read_gemma4_positions(projector, cutter.places, width));
  RowMap placed;
  placed.input_norm = read_default_layer_norm(projector, "v.patch_norm.3", width);
  tower.stages.emplace_back(std::move(placed));
  return gemma4_sense(projector, cutter, std::move(tower), RowMap(), width);
}

}  // namespace

std::vector<ProjectorFamily> gemma4_vision_projectors() {
  const std::vector<std::string_view> prefixes = {"vision_tower.", "vision_embedder.",
                                                  "embed_vision."};
  std::vector<ProjectorFamily> rows;
  rows.push_back({"gemma4", "gemma4v", media::Kind::picture, prefixes, import_gemma4_sight,
                  describe_gemma4_sight});
  rows.push_back({"gemma4_unified", "gemma4uv", media::Kind::picture, prefixes,
                  import_gemma4_unified_sight, describe_gemma4_unified_sight});
  return rows;
}

}  // namespace lockstep::model
