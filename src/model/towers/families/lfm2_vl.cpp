// The sight of LFM2-VL. A small picture keeps about its own size. A large one is stretched over a
// grid of square tiles, and a thumbnail follows. Each goes through SigLIP 2, whose positions are
// scaled to its grid, a pixel shuffle and two matrices.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>

#include "model/towers/siglip.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kMinTilesKey = "preproc_min_tiles";
constexpr std::string_view kMaxTilesKey = "preproc_max_tiles";
constexpr std::string_view kTileSizeKey = "preproc_tile_size";
constexpr std::string_view kToleranceKey = "preproc_max_pixels_tolerance";
constexpr std::string_view kThumbnailKey = "lockstep.thumbnail";

void import_lfm2_processor(const Importer& projector, const std::filesystem::path& folder,
                           int patch_size, int merge) {
  Config processor = image_processor(folder, {"Lfm2VlImageProcessor"});
  processor.set_defaults(R"({
    "image_mean": 0.5, "image_std": 0.5, "downsample_factor": 2, "encoder_patch_size": 16,
    "min_tiles": 2, "max_tiles": 10, "tile_size": 512, "min_image_tokens": 64,
    "max_image_tokens": 256})");
  if (const auto path = folder / "processor_config.json"; exists(path)) {
    Config::whole(path).allow_only("use_image_special_tokens", {"true"});
  }
  require_processor_value(processor, "downsample_factor", merge);
  require_processor_value(processor, "encoder_patch_size", patch_size);
  import_pixels(projector, processor, patch_size, media::Filter::bilinear);
  const double token_area = patch_size * merge * patch_size * merge;
  import_areas(projector, token_area * processor.count("min_image_tokens", kMaxPatches),
               token_area * processor.count("max_image_tokens", kMaxPatches));
  const bool splits = processor.flag("do_image_splitting", true);
  projector.set_count(kMinTilesKey, splits ? processor.count("min_tiles", kMaxTiles) : 1);
  projector.set_count(kMaxTilesKey, splits ? processor.count("max_tiles", kMaxTiles) : 1);
  projector.set_count(kTileSizeKey, processor.count("tile_size", kMaxTileSize));
  projector.set_number(kToleranceKey, processor.number("max_pixels_tolerance", 2));
  if (!processor.flag("use_thumbnail", true)) projector.set_flag(kThumbnailKey, false);
}

void import_lfm2_sight(const Importer& projector, const std::filesystem::path& folder) {
  Config config = projector.config();
  config.set_defaults(R"({"downsample_factor": 2})");
  config.allow_only("projector_hidden_act", {"gelu"});
  const Config vision = siglip_config(projector);
  const int patch_size = vision.count("patch_size", kMaxPatchSize);
  const int merge = config.count("downsample_factor", kMaxMerge);
  import_lfm2_processor(projector, folder, patch_size, merge);
  projector.set_count(kMergeKey, merge);
  projector.set_count("image_size", 256);  // llama.cpp needs the key, and any size runs.

  const std::string prefix = siglip_prefix(projector);
  import_linear_patches(projector, prefix + "embeddings.patch_embedding.weight",
                        vision.count("hidden_size", kMaxWidth), patch_size);
  const Importer head = projector.within("multi_modal_projector.", "mm.");
  if (config.flag("projector_use_layernorm", true)) {
    head.rename("layer_norm", "input_norm", Bias::present);
  }
  head.rename_as_saved("linear_1", "1");
  // The first checkpoints count a last layer that they neither hold nor use.
  int layers = vision.count("num_hidden_layers", kMaxLayers);
  if (config.number("vision_feature_layer", -1) == -2 &&
      !projector.has(fmt::format("{}encoder.layers.{}.layer_norm1.weight", prefix, layers - 1))) {
    --layers;
  }
  import_siglip(projector, prefix, vision, layers, import_projection(head, "linear_2", "2"));
}

struct Lfm2Cutter {
  Pixels pixels;
  Areas areas;
  int tile = 0;
  int min_tiles = 1;
  int max_tiles = 1;
  double tolerance = 0;  // how many times `areas.most` a picture may have and still not be split
  bool has_thumbnail = true;

  /// The columns and rows whose shape is nearest to the picture's. Of grids that tie, it takes the
  /// largest that the picture fills more than half of.
  Extent tile_grid(const media::Picture& picture) const {
    const double aspect = static_cast<double>(picture.width) / picture.height;
    const double area = static_cast<double>(picture.width) * picture.height;
    Extent best;
    double least = std::numeric_limits<double>::infinity();
    for (int count = min_tiles; count <= max_tiles; ++count) {
      for (int columns = 1; columns <= count; ++columns) {
        if (count % columns != 0) continue;
        const int rows = count / columns;
        const double error = std::abs(aspect - static_cast<double>(columns) / rows);
        if (error < least || (error == least && area > 0.5 * tile * tile * count)) {
          best = {columns, rows};
          least = error;
        }
      }
    }
    return best;
  }

  Extent rounded(const media::Picture& picture, int shortest) const {
    return {std::max(areas.round(picture.width), shortest),
            std::max(areas.round(picture.height), shortest)};
  }

  Cut operator()(const media::Picture& picture) const {
    const Extent small = areas.fit(picture, rounded(picture, areas.token_side));
    const Extent own = rounded(picture, pixels.patch_size);
    if (max_tiles == 1 || static_cast<double>(own.width) * own.height <= areas.most * tolerance) {
      return enclosed("<|image_start|>", pixels.whole(picture, small), "<|image_end|>");
    }
    const Extent grid = tile_grid(picture);
    const bool is_split = grid.width * grid.height > 1;
    const SharedPicture large = pixels.scaled(picture, {grid.width * tile, grid.height * tile});
    Cut cut;
    cut.emplace_back(std::string("<|image_start|>"));
    for (int row = 0; row < grid.height; ++row) {
      for (int column = 0; column < grid.width; ++column) {
        if (is_split) cut.emplace_back(fmt::format("<|img_row_{}_col_{}|>", row + 1, column + 1));
        cut.emplace_back(pixels.tile(large, {tile, tile}, row, column));
      }
    }
    if (is_split && has_thumbnail) {
      cut.emplace_back(std::string("<|img_thumbnail|>"));
      cut.emplace_back(pixels.whole(picture, small));
    }
    cut.emplace_back(std::string("<|image_end|>"));
    return cut;
  }
};

Lfm2Cutter read_lfm2_cutter(const Reader& projector, const PictureBounds& bounds, int merge) {
  Lfm2Cutter cutter{.pixels = read_pixels(projector, media::Filter::bilinear)};
  const int patch_size = cutter.pixels.patch_size;
  cutter.areas =
      read_areas(projector, bounds, {.min_tokens = 64, .max_tokens = 256}, patch_size, merge);
  cutter.tile = read_tile_size(projector, kTileSizeKey, 512, patch_size, merge);
  if (cutter.tile % patch_size != 0) {
    projector.reject(kTileSizeKey, fmt::to_string(cutter.tile), "a whole number of patches");
  }
  cutter.max_tiles = projector.count(
      kMaxTilesKey, std::min(kMaxTiles, kMaxScaledPixels / (cutter.tile * cutter.tile)), 10);
  cutter.min_tiles = projector.count(kMinTilesKey, cutter.max_tiles, std::min(cutter.max_tiles, 2));
  cutter.tolerance = projector.positive(kToleranceKey, 2);
  cutter.has_thumbnail = projector.flag(kThumbnailKey, true);
  return cutter;
}

Sense describe_lfm2_sight(const Reader& projector, const PictureBounds& bounds) {
  refuse_other_vision_keys(projector, {kMergeKey, kLeastAreaKey, kMostAreaKey, kMinTilesKey,
                                       kMaxTilesKey, kTileSizeKey, kToleranceKey, kThumbnailKey});
  const TowerSize size = read_tower_size(projector);
  const int merge = projector.count(kMergeKey, kMaxMerge, 2);
  const Lfm2Cutter cutter = read_lfm2_cutter(projector, bounds, merge);

  Sense sense;
  sense.tower = read_siglip(projector, size, cutter.pixels, read_positions_side(projector));
  const int joined = merge * merge * size.width;
  const auto hidden =
      static_cast<int>(std::clamp<std::size_t>(projector.rows("mm.1.weight"), 1, kMaxHiddenWidth));
  RowMap first{.window = square_window(merge, Window::Join::by_row)};
  if (projector.has("mm.input_norm.weight")) {
    first.input_norm = read_default_layer_norm(projector, "mm.input_norm", joined);
  }
  first.linear = projector.linear("mm.1", hidden, joined);
  first.activation = Activation::gelu;
  RowMap second;
  second.linear = projector.linear("mm.2", projector.count("projection_dim", kMaxWidth), hidden);
  sense.tower.stages.emplace_back(std::move(first));
  sense.tower.stages.emplace_back(std::move(second));
  sense.wording.placeholder = "<image>";
  sense.largest = cutter.areas.largest(merge);
  const int side = cutter.tile / cutter.pixels.patch_size;
  if (cutter.max_tiles > 1 && side * side > merge * sense.largest.width) {
    sense.largest = {.height = side, .width = side};
  }
  sense.cut_picture = cutter;
  return sense;
}

}  // namespace

std::vector<ProjectorFamily> lfm2_vl_projectors() {
  const std::vector<std::string_view> prefixes = {"vision_tower.", "multi_modal_projector."};
  return {ProjectorFamily{"lfm2_vl", "lfm2", media::Kind::picture, prefixes, import_lfm2_sight,
                          describe_lfm2_sight}};
}

}  // namespace lockstep::model
