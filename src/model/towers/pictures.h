// What the families that see have in common: the image processor's settings, the choice of a
// picture's size, and its patches.
//
// Each family cuts a picture as its processor in transformers does. A setting that llama.cpp has no
// key for is stored under `clip.vision.lockstep.`, and only if it is not the usual one.
#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "media/resize.h"
#include "model/towers/projector_families.h"
#include "model/towers/transformer.h"

namespace lockstep::model {

// Limits on what a file or a caller may ask for. Published models stay far below them.
constexpr int kMaxPatchSize = 256;
constexpr int kMaxMerge = 16;         // the patches along the side of one token
constexpr int kMaxTokenSide = 512;    // in pixels
constexpr int kMaxTileSize = 4096;    // in pixels
constexpr int kMaxTiles = 1024;       // of one picture
constexpr int kMaxPatches = 1 << 18;  // of one chunk
constexpr int kMaxScaledPixels = 1 << 26;

constexpr std::string_view kMergeKey = "projector.scale_factor";
constexpr std::string_view kLeastAreaKey = "image_min_pixels";
constexpr std::string_view kMostAreaKey = "image_max_pixels";

/// The image processor's settings, from processor_config.json or else preprocessor_config.json.
/// Its class must start with one of `classes`.
Config image_processor(const std::filesystem::path& folder, Config::Names classes);
/// Refuses a setting that is present and is not the model's own `value`.
void require_processor_value(const Config& processor, std::string_view key, int value);

/// Writes the patch size, the filter, the means and the deviations. The last two take in the
/// processor's rescaling. `processor` must have its class's `image_mean` and `image_std`.
void import_pixels(const Importer& projector, const Config& processor, int patch_size,
                   media::Filter usual);
/// Writes the bounds that read_areas() reads.
void import_areas(const Importer& projector, double least, double most);
/// The last projection, whose number of outputs it returns.
int import_projection(const Importer& projector, std::string_view from, std::string_view to);
/// The last dimension goes from [row, column, channel] of a patch to [channel, row, column].
Tensor channels_first(const Tensor& tensor, int patch_size);
/// The weight of a linear patch embedding, as the kernel of a convolution.
void import_linear_patches(const Importer& projector, std::string_view from, int width,
                           int patch_size);

/// An unsupported error for a key of the section that is neither common to all families nor `own`.
void refuse_other_vision_keys(const Reader& projector, Config::Names own);
/// That of the feed-forward networks.
Activation read_tower_activation(const Reader& projector);

struct Extent {
  int width = 0;
  int height = 0;
};

using SharedPicture = std::shared_ptr<const media::Picture>;

/// How a picture's bytes become the rows of a tower's first grid.
struct Pixels {
  int patch_size = 0;
  media::Filter filter = media::Filter::bilinear;
  std::array<float, 3> means = {};  // on a scale from 0 to 1
  std::array<float, 3> deviations = {};

  /// A row is [channel, row, column] of its patch.
  int row_width() const { return 3 * patch_size * patch_size; }
  SharedPicture scaled(const media::Picture& picture, Extent size) const;
  /// The whole patches of one tile, in a picture that is cut into tiles of this size.
  TowerInput tile(const SharedPicture& picture, Extent size, int row, int column) const;
  /// Those of a picture that is scaled to this size.
  TowerInput whole(const media::Picture& picture, Extent size) const {
    return tile(scaled(picture, size), size, 0, 0);
  }
};

/// One chunk between two pieces of text.
Cut enclosed(std::string_view before, TowerInput chunk, std::string_view after);

Pixels read_pixels(const Reader& projector, media::Filter usual);
/// The side of a square tile, which has a whole number of tokens.
int read_tile_size(const Reader& projector, std::string_view key, int fallback, int patch_size,
                   int merge);

/// The areas, in pixels, that a picture is scaled to lie between.
struct Areas {
  int least = 0;
  int most = 0;
  int token_side = 0;  // in pixels

  /// The nearest whole number of tokens along a side, with ties to even.
  int round(int pixels) const;
  /// A size in whole tokens, of about the picture's shape. `rounded` is its own size in those.
  Extent fit(const media::Picture& picture, Extent rounded) const;
  /// That of a chunk with the most patches. Rounding may take a thin picture over `most`.
  Grid largest(int merge) const;
};

/// Refuses bounds that cannot be met. It returns the most tokens that a chunk may have.
int check_picture_bounds(const Reader& projector, const PictureBounds& bounds, int patch_size,
                         int merge);
/// The caller's bounds take the place of the file's, and those of `usual`.
Areas read_areas(const Reader& projector, const PictureBounds& bounds, const PictureBounds& usual,
                 int patch_size, int merge);

/// A tower that starts with the patch embedding.
Tower start_picture_tower(const Reader& projector, const Pixels& pixels, int width);
/// Makes one row of each square of rows.
Window square_window(int side, Window::Join join);
/// The side of the square table of positions.
int read_positions_side(const Reader& projector);
/// The terms in that table which follow from those of its rows and those of its columns.
std::vector<Positions::Term> square_terms(int side, const std::vector<Positions::Term>& down,
                                          const std::vector<Positions::Term>& across);
/// An RMS norm with the tower's epsilon.
Norm read_tower_rms_norm(const Reader& projector, std::string_view name, int width);
/// A layer norm with PyTorch's default epsilon, whatever the tower's is.
Norm read_default_layer_norm(const Reader& projector, std::string_view name, int width);
/// The frequencies of a rope that turns half of a head by one axis.
Rope axial_rope(const Reader& projector, const TowerSize& size, double base, Axis axis);
/// Refuses any other rope in a tower's configuration.
void require_axial_rope(const Config& config, int base);

}  // namespace lockstep::model
