// The sight of SmolVLM and Idefics3. A picture is stretched over a grid of square tiles, and the
// whole of it follows as one more tile. Each goes through SigLIP, a pixel shuffle and one matrix.

#include <fmt/format.h>

#include <algorithm>
#include <string>
#include <utility>

#include "model/towers/siglip.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kLongestSideKey = "preproc_image_size";
constexpr std::string_view kSplitsKey = "lockstep.image_splitting";
constexpr int kIdeficsLongestSide = 4096;  // whatever the settings say

void import_idefics3_sight(const Importer& projector, const std::filesystem::path& folder) {
  const Config vision = siglip_config(
      projector, R"({"hidden_size": 1152, "num_attention_heads": 16, "patch_size": 32})");
  Config processor = image_processor(folder, {"Idefics3ImageProcessor", "SmolVLMImageProcessor"});
  processor.set_defaults(R"({"image_mean": 0.5, "image_std": 0.5, "size": {"longest_edge": 1456},
                             "max_image_size": {"longest_edge": 364}})");
  const int tile = vision.count("image_size", kMaxTileSize);
  require_processor_value(processor.child("max_image_size"), "longest_edge", tile);
  processor.child("size").allow_keys({"longest_edge"});
  import_pixels(projector, processor, vision.count("patch_size", kMaxPatchSize),
                media::Filter::lanczos);
  projector.set_count("image_size", tile);
  projector.set_count(kLongestSideKey, processor.child("size").count("longest_edge", 1 << 20));
  if (!processor.flag("do_image_splitting", true)) projector.set_flag(kSplitsKey, false);
  Config config = projector.config();
  config.set_defaults(R"({"scale_factor": 2})");
  projector.set_count(kMergeKey, config.count("scale_factor", kMaxMerge));

  projector.rename("vision_model.embeddings.patch_embedding", "v.patch_embd");
  import_siglip(projector, "vision_model.", vision, vision.count("num_hidden_layers", kMaxLayers),
                import_projection(projector, "connector.modality_projection.proj", "mm.model.fc"));
}

/// The size of the same shape whose longer side is `longest`, with the other rounded down.
Extent with_longest_side(Extent size, int longest) {
  const double aspect = static_cast<double>(size.width) / size.height;
  if (size.width >= size.height) return {longest, static_cast<int>(longest / aspect)};
  return {static_cast<int>(longest * aspect), longest};
}

struct IdeficsCutter {
  Pixels pixels;
  int tile = 0;
  int longest = 0;
  bool splits = true;

  Extent first_size(const media::Picture& picture) const {
    Extent size = with_longest_side({picture.width, picture.height}, longest);
    int& shorter = picture.width >= picture.height ? size.height : size.width;
    shorter = std::max(shorter + shorter % 2, 1);
    if (std::max(size.width, size.height) > kIdeficsLongestSide) {
      size = with_longest_side(size, kIdeficsLongestSide);
    }
    return {std::max(size.width, 1), std::max(size.height, 1)};
  }

  Extent tiled_size(Extent size) const {
    const auto round_up = [&](int side) { return std::max((side + tile - 1) / tile, 1) * tile; };
    size = with_longest_side(size, round_up(std::max(size.width, size.height)));
    return {round_up(size.width), round_up(size.height)};
  }

  // Each size is scaled from the one before, and not from the original, as in transformers.
  Cut operator()(const media::Picture& original) const {
    SharedPicture picture = pixels.scaled(original, first_size(original));
    const Extent square{tile, tile};
    const Extent size = splits ? tiled_size({picture->width, picture->height}) : square;
    if (size.width != picture->width || size.height != picture->height) {
      picture = pixels.scaled(*picture, size);
    }
    Cut cut;
    std::string text;
    if (size.width > tile || size.height > tile) {
      for (int row = 0; row < size.height / tile; ++row) {
        for (int column = 0; column < size.width / tile; ++column) {
          text += fmt::format("<fake_token_around_image><row_{}_col_{}>", row + 1, column + 1);
          cut.emplace_back(std::exchange(text, ""));
          cut.emplace_back(pixels.tile(picture, square, row, column));
        }
        text += '\n';
      }
      text += '\n';
    }
    cut.emplace_back(text + "<fake_token_around_image><global-img>");
    cut.emplace_back(pixels.whole(*picture, square));
    cut.emplace_back(std::string("<fake_token_around_image>"));
    return cut;
  }
};

Sense describe_idefics3_sight(const Reader& projector, const PictureBounds& /*bounds*/) {
  refuse_other_vision_keys(projector, {kMergeKey, kLongestSideKey, kSplitsKey});
  const TowerSize size = read_tower_size(projector);
  const int merge = projector.count(kMergeKey, kMaxMerge);
  IdeficsCutter cutter{.pixels = read_pixels(projector, media::Filter::lanczos)};
  cutter.tile = read_tile_size(projector, "image_size", 0, cutter.pixels.patch_size, merge);
  // Early files lack the key, and every published model has four tiles along its longer side.
  cutter.longest = projector.count(kLongestSideKey, 32 * cutter.tile, 4 * cutter.tile);
  cutter.splits = projector.flag(kSplitsKey, true);
  const int side = cutter.tile / cutter.pixels.patch_size;

  Sense sense;
  sense.tower = read_siglip(projector, size, cutter.pixels, side);
  RowMap shuffle{.window = square_window(merge, Window::Join::by_row)};
  shuffle.linear = projector.linear("mm.model.fc", projector.count("projection_dim", kMaxWidth),
                                    merge * merge * size.width);
  sense.tower.stages.emplace_back(std::move(shuffle));
  sense.wording.placeholder = "<image>";
  sense.largest = {.height = side, .width = side};
  sense.cut_picture = cutter;
  return sense;
}

}  // namespace

std::vector<ProjectorFamily> idefics3_projectors() {
  const std::vector<std::string_view> prefixes = {"vision_model.", "connector."};
  std::vector<ProjectorFamily> rows;
  for (const char* type : {"idefics3", "smolvlm"}) {
    rows.push_back({type, "idefics3", media::Kind::picture, prefixes, import_idefics3_sight,
                    describe_idefics3_sight});
  }
  return rows;
}

}  // namespace lockstep::model
