// The sight of Qwen3-VL and Qwen3.5. A picture keeps about its own size, and is one chunk. Its
// tower has a table of positions that is stretched to the grid, and a rope by row and column. A
// merger makes one row of each square of patches. Qwen3-VL has more mergers after some of its
// layers, whose rows the language model adds in after its own first layers (deepstack).

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iterator>
#include <string>
#include <utility>
#include <vector>

#include "formats/transform.h"
#include "model/towers/pictures.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kQwenMergeKey = "spatial_merge_size";
constexpr std::string_view kTappedLayersKey = "is_deepstack_layers";
constexpr int kQwenTowerBase = 10000;

void import_qwen_processor(const Importer& projector, const std::filesystem::path& folder,
                           int patch_size, int merge) {
  Config processor = image_processor(folder, {"Qwen2VLImageProcessor"});
  processor.set_defaults(R"({
    "image_mean": [0.48145466, 0.4578275, 0.40821073], "patch_size": 14, "merge_size": 2,
    "image_std": [0.26862954, 0.26130258, 0.27577711],
    "size": {"shortest_edge": 3136, "longest_edge": 1003520}})");
  require_processor_value(processor, "patch_size", patch_size);
  require_processor_value(processor, "merge_size", merge);
  require_processor_value(processor, "temporal_patch_size", 2);
  import_pixels(projector, processor, patch_size, media::Filter::bicubic);
  // Despite their names, the two edges are areas.
  const auto area = [&](std::string_view key, std::string_view edge) {
    constexpr int kMost = 2'000'000'000;
    return processor.has(key) ? processor.count(key, kMost)
                              : processor.child("size").count(edge, kMost);
  };
  const int least = area("min_pixels", "shortest_edge");
  import_areas(projector, least, area("max_pixels", "longest_edge"));
}

void import_qwen_layers(const Importer& projector, const Config& vision, int layers) {
  for (int i = 0; i < layers; ++i) {
    const Importer layer =
        projector.within(fmt::format("visual.blocks.{}.", i), fmt::format("v.blk.{}.", i));
    layer.rename("norm1", "ln1", Bias::present);
    layer.rename("attn.qkv", "attn_qkv", Bias::present);
    layer.rename("attn.proj", "attn_out", Bias::present);
    layer.rename("norm2", "ln2", Bias::present);
    layer.rename("mlp.linear_fc1", "ffn_up", Bias::present);
    layer.rename("mlp.linear_fc2", "ffn_down", Bias::present);
  }
  std::vector<bool> tapped(layers);
  if (projector.config().text("model_type").starts_with("qwen3_vl")) {
    int index = 0;
    for (const int layer : vision.integers("deepstack_visual_indexes")) {
      if (layer >= layers || tapped[layer]) {
        vision.reject("deepstack_visual_indexes", "different indexes of layers");
      }
      tapped[layer] = true;
      const Importer merger =
          projector.within(fmt::format("visual.deepstack_merger_list.{}.", index++),
                           fmt::format("v.deepstack.{}.", layer));
      merger.rename("norm", "norm", Bias::present);
      merger.rename("linear_fc1", "fc1", Bias::present);
      merger.rename("linear_fc2", "fc2", Bias::present);
    }
  }
  projector.set_flags(kTappedLayersKey, tapped);
}

void import_qwen_sight(const Importer& projector, const std::filesystem::path& folder) {
  Config vision = projector.config().child("vision_config");
  vision.set_defaults(R"({
    "depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "patch_size": 16,
    "spatial_merge_size": 2, "num_position_embeddings": 2304,
    "deepstack_visual_indexes": [8, 16, 24]})");
  vision.allow_only("hidden_act", {"gelu_pytorch_tanh"});
  vision.allow_only("in_channels", {"3"});
  vision.allow_only("temporal_patch_size", {"2"});
  require_axial_rope(vision, kQwenTowerBase);
  const TowerSize size{.layers = vision.count("depth", kMaxLayers),
                       .width = vision.count("hidden_size", kMaxWidth),
                       .heads = vision.count("num_heads", kMaxHeads),
                       .hidden = vision.count("intermediate_size", kMaxHiddenWidth),
                       .epsilon = 1e-6F};
  const int patch_size = vision.count("patch_size", kMaxPatchSize);
  const int merge = vision.count("spatial_merge_size", kMaxMerge);
  const int positions = vision.count("num_position_embeddings", kMaxPatches);
  import_qwen_processor(projector, folder, patch_size, merge);
  projector.set_count(kQwenMergeKey, merge);
  projector.set_count("image_size", static_cast<int>(std::sqrt(positions)) * patch_size);

  const Importer tower = projector.within("visual.", "");
  // The kernel spans two frames of a video, and GGUF holds one tensor for each.
  const Tensor kernel =
      tower.take("patch_embed.proj.weight", shape_of(size.width, 3, 2, patch_size, patch_size));
  for (std::size_t frame = 0; frame < 2; ++frame) {
    tower.put(frame == 0 ? "v.patch_embd.weight" : "v.patch_embd.weight.1",
              regroup_rows(alternate_rows(kernel, patch_size, frame),
                           shape_of(size.width, 3, patch_size, patch_size)));
  }
  tower.put("v.patch_embd.bias", tower.take("patch_embed.proj.bias"));
  tower.put("v.position_embd.weight",
            tower.take("pos_embed.weight", shape_of(positions, size.width)));
  import_qwen_layers(projector, vision, size.layers);
  tower.rename("merger.norm", "v.post_ln", Bias::present);
  tower.rename("merger.linear_fc1", "mm.0", Bias::present);
  import_tower_size(projector, size, import_projection(tower, "merger.linear_fc2", "mm.2"));
}

/// A picture is two equal frames, so one kernel, the sum of theirs, does for both.
Tensor sum_of_frames(const Tensor& first, const Tensor& second) {
  Tensor sum = formats::retype(first, formats::TensorType::f32);
  sum.read = [one = sum, other = formats::retype(second, formats::TensorType::f32)](
                 std::size_t row, std::size_t count, std::byte* out) {
    std::vector<float> values(count * one.columns());
    one.read(row, count, out);
    other.read(row, count, reinterpret_cast<std::byte*>(values.data()));
    for (const float value : values) {
      float total = 0;
      std::memcpy(&total, out, sizeof total);
      total += value;
      std::memcpy(out, &total, sizeof total);
      out += sizeof total;
    }
  };
  return sum;
}

/// Bilinear, with the grid's corners on the table's.
Positions read_qwen_positions(const Reader& projector, int width) {
  const int side = read_positions_side(projector);
  Positions positions;
  positions.table = projector.tensor("v.position_embd.weight", shape_of(side * side, width));
  positions.terms = [side](const Grid& grid, int row, int column) {
    const auto neighbours = [side](int index, int length) {
      const double place = static_cast<double>(index) * (side - 1) / std::max(length - 1, 1);
      const auto before = static_cast<std::size_t>(place);
      const auto share = static_cast<float>(place - static_cast<double>(before));
      return std::vector<Positions::Term>{{before, 1 - share},
                                          {std::min<std::size_t>(before + 1, side - 1), share}};
    };
    return square_terms(side, neighbours(row, grid.height), neighbours(column, grid.width));
  };
  return positions;
}

/// The two maps of a merger, of which the first has yet to be given any norm.
std::vector<RowMap> read_qwen_merger(const Reader& projector, std::string_view first,
                                     std::string_view second, int width, int merge) {
  const int joined = merge * merge * width;
  std::vector<RowMap> maps(2);
  maps[0].window = square_window(merge, Window::Join::by_row);
  maps[0].linear = projector.linear(first, joined, joined);
  maps[0].activation = Activation::gelu;
  maps[1].linear = projector.linear(second, projector.count("projection_dim", kMaxWidth), joined);
  return maps;
}

Tower read_qwen_tower(const Reader& projector, const Pixels& pixels, int merge) {
  const TowerSize size = read_tower_size(projector);
  Tower tower = start_picture_tower(projector, pixels, size.width);
  Tensor& kernel = std::get<RowMap>(tower.stages.front()).linear.weight;
  const Tensor later = projector.tensor(
      "v.patch_embd.weight.1", shape_of(size.width, 3, pixels.patch_size, pixels.patch_size));
  kernel = sum_of_frames(kernel, flatten_rows(later, size.width));
  tower.stages.emplace_back(read_qwen_positions(projector, size.width));

  // One rope turns the whole head, its first pairs by the row and the others by the column.
  Rope rope = axial_rope(projector, size, kQwenTowerBase, Axis::row);
  std::ranges::copy(std::vector(rope.frequencies), std::back_inserter(rope.frequencies));
  rope.axes.resize(rope.frequencies.size(), Axis::column);
  tower.ropes.push_back(std::move(rope));

  const Activation activation = read_tower_activation(projector);
  for (int i = 0; i < size.layers; ++i) {
    add_transformer_layer(projector.within(fmt::format("v.blk.{}.", i)), size, activation, tower);
    const Reader merger = projector.layer(i).within(fmt::format("v.deepstack.{}.", i));
    if (!merger.flag(kTappedLayersKey, merger.has("fc1.weight"))) continue;
    Tap tap{read_qwen_merger(merger, "fc1", "fc2", size.width, merge)};
    tap.maps[0].input_norm = merger.layer_norm("norm", merge * merge * size.width);
    tower.stages.emplace_back(std::move(tap));
  }
  RowMap last;
  last.input_norm = projector.layer_norm("v.post_ln", size.width);
  tower.stages.emplace_back(std::move(last));
  for (RowMap& map : read_qwen_merger(projector, "mm.0", "mm.2", size.width, merge)) {
    tower.stages.emplace_back(std::move(map));
  }
  return tower;
}

Sense describe_qwen_sight(const Reader& projector, const PictureBounds& bounds) {
  refuse_other_vision_keys(projector,
                           {kQwenMergeKey, kTappedLayersKey, kLeastAreaKey, kMostAreaKey});
  const Pixels pixels = read_pixels(projector, media::Filter::bicubic);
  const int merge = projector.count(kQwenMergeKey, kMaxMerge, 2);
  // llama.cpp's converter leaves the bounds out, and these are those of the published processors.
  const Areas areas = read_areas(projector, bounds, {.min_tokens = 64, .max_tokens = 16384},
                                 pixels.patch_size, merge);
  Sense sense;
  sense.tower = read_qwen_tower(projector, pixels, merge);
  sense.wording.placeholder = "<|vision_start|><|image_pad|><|vision_end|>";
  sense.largest = areas.largest(merge);
  sense.cut_picture = [pixels, areas](const media::Picture& picture) {
    const Extent size =
        areas.fit(picture, {areas.round(picture.width), areas.round(picture.height)});
    return enclosed("<|vision_start|>", pixels.whole(picture, size), "<|vision_end|>");
  };
  return sense;
}

}  // namespace

std::vector<ProjectorFamily> qwen3_vl_projectors() {
  const std::vector<std::string_view> prefixes = {"visual."};
  std::vector<ProjectorFamily> rows;
  for (const char* type : {"qwen3_vl", "qwen3_vl_moe", "qwen3_5", "qwen3_5_moe"}) {
    rows.push_back({type, "qwen3vl_merger", media::Kind::picture, prefixes, import_qwen_sight,
                    describe_qwen_sight});
  }
  return rows;
}

}  // namespace lockstep::model
