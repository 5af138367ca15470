// The sight of Gemma 3. A picture is stretched to one square, which goes through SigLIP. Squares of
// patches are then averaged, normalised and projected.

#include <fmt/format.h>

#include <cmath>
#include <string>
#include <utility>

#include "formats/transform.h"
#include "model/towers/siglip.h"

namespace lockstep::model {
namespace {

void import_gemma3_sight(const Importer& projector, const std::filesystem::path& folder) {
  const Config vision = siglip_config(projector);
  Config processor = image_processor(folder, {"Gemma3ImageProcessor"});
  processor.set_defaults(
      R"({"image_mean": 0.5, "image_std": 0.5, "size": {"height": 224, "width": 224}})");
  processor.allow_only("do_pan_and_scan", {"false"});
  const int side = vision.count("image_size", kMaxTileSize);
  const int patch_size = vision.count("patch_size", kMaxPatchSize);
  processor.child("size").allow_keys({"height", "width"});
  require_processor_value(processor.child("size"), "height", side);
  require_processor_value(processor.child("size"), "width", side);
  import_pixels(projector, processor, patch_size, media::Filter::bilinear);
  projector.set_count("image_size", side);

  Config config = projector.config();
  config.set_defaults(R"({"mm_tokens_per_image": 256})");
  const int tokens = config.count("mm_tokens_per_image", kMaxPatches);
  const auto across = static_cast<int>(std::sqrt(tokens));
  if (across * across != tokens || side / patch_size % across != 0) {
    config.reject("mm_tokens_per_image",
                  fmt::format("the square of a divisor of {}", side / patch_size));
  }
  projector.set_count(kMergeKey, side / patch_size / across);

  const std::string prefix = siglip_prefix(projector);
  projector.put("v.patch_embd.weight",
                projector.take(prefix + "embeddings.patch_embedding.weight"));
  const Importer head = projector.within("multi_modal_projector.", "mm.");
  head.put("soft_emb_norm.weight", map_values(head.take("mm_soft_emb_norm.weight"),
                                              [](float offset) { return offset + 1; }));
  const Tensor projection = head.take("mm_input_projection_weight");
  head.put("input_projection.weight", projection);
  import_siglip(projector, prefix, vision, vision.count("num_hidden_layers", kMaxLayers),
                static_cast<int>(projection.columns()));
}

Sense describe_gemma3_sight(const Reader& projector, const PictureBounds& /*bounds*/) {
  refuse_other_vision_keys(projector, {kMergeKey});
  const TowerSize size = read_tower_size(projector);
  const Pixels pixels = read_pixels(projector, media::Filter::bilinear);
  const int merge = projector.count(kMergeKey, kMaxMerge, 4);
  const int tile = read_tile_size(projector, "image_size", 0, pixels.patch_size, merge);
  const int side = tile / pixels.patch_size;

  Sense sense;
  sense.tower = read_siglip(projector, size, pixels, side);
  RowMap pool{.window = square_window(merge, Window::Join::mean)};
  pool.input_norm = read_tower_rms_norm(projector, "mm.soft_emb_norm", size.width);
  pool.linear.weight = formats::transpose(
      projector.tensor("mm.input_projection.weight",
                       shape_of(size.width, projector.count("projection_dim", kMaxWidth))));
  sense.tower.stages.emplace_back(std::move(pool));
  sense.wording.placeholder = "<start_of_image>";
  sense.wording.before = sense.wording.after = "\n\n";
  sense.largest = {.height = side, .width = side};
  sense.cut_picture = [pixels, tile](const media::Picture& picture) {
    return enclosed("<start_of_image>", pixels.whole(picture, {tile, tile}), "<end_of_image>");
  };
  return sense;
}

}  // namespace

std::vector<ProjectorFamily> gemma3_vision_projectors() {
  const std::vector<std::string_view> prefixes = {"vision_tower.", "multi_modal_projector."};
  return {ProjectorFamily{"gemma3", "gemma3", media::Kind::picture, prefixes, import_gemma3_sight,
                          describe_gemma3_sight}};
}

}  // namespace lockstep::model
