#include "model/towers/pictures.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "formats/transform.h"
#include "kernels/elementary.h"

namespace lockstep::model {
namespace {

constexpr std::string_view kVisionSection = "clip.vision.";
constexpr std::string_view kFilterKey = "image_resize_algo";

constexpr std::string_view kCommonVisionKeys[] = {
    "projector_type",   "projection_dim",      "block_count",
    "embedding_length", "feed_forward_length", "attention.head_count",
    "image_size",       "patch_size",          "attention.layer_norm_epsilon",
    "image_mean",       "image_std",           kFilterKey};

struct FilterName {
  media::Filter filter;
  std::string_view name;  // llama.cpp's
};

/// In the order of Pillow's numbers for them, which start at 1.
constexpr FilterName kFilterNames[] = {{media::Filter::lanczos, "lanczos"},
                                       {media::Filter::bilinear, "bilinear"},
                                       {media::Filter::bicubic, "bicubic"}};

/// One number may stand for all three.
std::vector<float> channel_values(const Config& processor, std::string_view key, double divisor) {
  std::vector<float> values;
  const JsonReader given = processor[key];
  if (given->is_array() && given->size() != 3) given.reject("three numbers");
  for (std::size_t i = 0; i < 3; ++i) {
    const double value = (given->is_array() ? given.item(i).number() : given.number()) / divisor;
    if (std::abs(value) > 1e6) given.reject("numbers on the scale of a pixel's values");
    values.push_back(static_cast<float>(value));
  }
  return values;
}

}  // namespace

Config image_processor(const std::filesystem::path& folder, Config::Names classes) {
  const auto find = [&] {
    if (const auto path = folder / "processor_config.json"; exists(path)) {
      const Config all = Config::whole(path);
      if (all.has("image_processor")) return all.child("image_processor");
    }
    const std::filesystem::path path = folder / "preprocessor_config.json";
    if (exists(path)) return Config::whole(path);
    fail(ErrorKind::not_found,
         "{} has no preprocessor_config.json, nor a processor_config.json with an image_processor, "
         "to say how its pictures are prepared",
         folder.string());
  };
  Config processor = find();
  constexpr std::string_view kKey = "image_processor_type";
  if (processor.has(kKey) && std::ranges::none_of(classes, [&](std::string_view name) {
        return processor.text(kKey).starts_with(name);
      })) {
    processor.reject(kKey, fmt::to_string(fmt::join(classes, " or ")), ErrorKind::unsupported);
  }
  processor.allow_only("do_resize", {"true"});
  return processor;
}

void require_processor_value(const Config& processor, std::string_view key, int value) {
  if (processor.is_absent_or(key, fmt::to_string(value))) return;
  processor.reject(key, fmt::format("{}, as in config.json", value), ErrorKind::unsupported);
}

void import_pixels(const Importer& projector, const Config& processor, int patch_size,
                   media::Filter usual) {
  projector.set_count("patch_size", patch_size);
  processor.allow_only("resample", {"1", "2", "3"});
  if (processor.has("resample")) {
    const FilterName& given = kFilterNames[processor.count("resample", 3) - 1];
    if (given.filter != usual) projector.set_text(kFilterKey, given.name);
  }
  // GGUF takes a byte of 255 for 1.
  const double full =
      255 *
      (processor.flag("do_rescale", true) ? processor.number("rescale_factor", 1.0 / 255) : 1);
  if (full < 1e-6) processor.reject("rescale_factor", "a number above 0");
  const bool normalises = processor.flag("do_normalize", true);
  formats::Metadata& metadata = projector.metadata();
  metadata.set_array("clip.vision.image_mean", normalises
                                                   ? channel_values(processor, "image_mean", full)
                                                   : std::vector<float>(3, 0));
  metadata.set_array("clip.vision.image_std",
                     normalises ? channel_values(processor, "image_std", full)
                                : std::vector<float>(3, static_cast<float>(1 / full)));
  metadata.set("clip.use_gelu", true);
}

void import_areas(const Importer& projector, double least, double most) {
  // read_areas() refuses an area that is too large.
  projector.set_count(kLeastAreaKey, static_cast<int>(std::min(least, 2e9)));
  projector.set_count(kMostAreaKey, static_cast<int>(std::min(most, 2e9)));
}

int import_projection(const Importer& projector, std::string_view from, std::string_view to) {
  Tensor weight = projector.take(fmt::format("{}.weight", from));
  const std::size_t outputs = std::min<std::size_t>(weight.rows(), kMaxWidth);
  projector.put(fmt::format("{}.weight", to), std::move(weight));
  const std::string bias = fmt::format("{}.bias", from);
  if (projector.has(bias)) projector.put(fmt::format("{}.bias", to), projector.take(bias));
  return static_cast<int>(outputs);
}

Tensor channels_first(const Tensor& tensor, int patch_size) {
  const bool is_blocks = formats::is_quantised(tensor.type);
  return permute_columns(is_blocks ? formats::retype(tensor, formats::TensorType::f32) : tensor,
                         transposed_order(std::size_t{1} * patch_size * patch_size, 3, 1));
}

void import_linear_patches(const Importer& projector, std::string_view from, int width,
                           int patch_size) {
  const Tensor matrix = formats::retype(
      channels_first(projector.take(from, shape_of(width, 3 * patch_size * patch_size)),
                     patch_size),
      formats::TensorType::f32);
  Tensor kernel = matrix;
  kernel.shape = shape_of(width, 3, patch_size, patch_size);
  // A row of the matrix is `lines` rows of the kernel.
  kernel.read = [matrix, lines = std::size_t{3} * patch_size, bytes = sizeof(float) * patch_size](
                    std::size_t first, std::size_t count, std::byte* out) {
    const std::size_t rows = (first % lines + count + lines - 1) / lines;
    std::vector<std::byte> whole(rows * lines * bytes);
    matrix.read(first / lines, rows, whole.data());
    std::copy_n(whole.data() + first % lines * bytes, count * bytes, out);
  };
  projector.put("v.patch_embd.weight", std::move(kernel));
}

void refuse_other_vision_keys(const Reader& projector, Config::Names own) {
  refuse_other_tower_keys(projector, kVisionSection, kCommonVisionKeys, own);
}

Activation read_tower_activation(const Reader& projector) {
  const formats::Metadata& metadata = projector.metadata();
  const bool is_gelu = metadata.find<bool>("clip.use_gelu").value_or(false);
  if (is_gelu == metadata.find<bool>("clip.use_silu").value_or(false)) {
    fail(ErrorKind::unsupported, "{}: expected exactly one of clip.use_gelu and clip.use_silu",
         projector.source());
  }
  return is_gelu ? Activation::gelu_tanh : Activation::silu;
}

SharedPicture Pixels::scaled(const media::Picture& picture, Extent size) const {
  return std::make_shared<const media::Picture>(
      media::resize(picture, size.width, size.height, filter));
}

TowerInput Pixels::tile(const SharedPicture& picture, Extent size, int row, int column) const {
  TowerInput input;
  input.grid = {.height = size.height / patch_size, .width = size.width / patch_size};
  const std::size_t stride = std::size_t{3} * picture->width;
  const std::size_t corner = stride * row * size.height + std::size_t{3} * column * size.width;
  input.read = [*this, picture, stride, corner,
                across = static_cast<std::size_t>(input.grid.width)](std::size_t patch,
                                                                     float* out) {
    const auto side = static_cast<std::size_t>(patch_size);
    const std::uint8_t* bytes =
        &picture->rgb[corner + side * (patch / across * stride + patch % across * 3)];
    for (std::size_t channel = 0; channel < 3; ++channel) {
      const float mean = means[channel] * 255;
      const float deviation = deviations[channel] * 255;
      for (std::size_t y = 0; y < side; ++y) {
        for (std::size_t x = 0; x < side; ++x) {
          *out++ = (static_cast<float>(bytes[y * stride + 3 * x + channel]) - mean) / deviation;
        }
      }
    }
  };
  return input;
}

Cut enclosed(std::string_view before, TowerInput chunk, std::string_view after) {
  Cut cut;
  cut.emplace_back(std::string(before));
  cut.emplace_back(std::move(chunk));
  cut.emplace_back(std::string(after));
  return cut;
}

Pixels read_pixels(const Reader& projector, media::Filter usual) {
  Pixels pixels{.patch_size = projector.count("patch_size", kMaxPatchSize), .filter = usual};
  if (projector.has_key(kFilterKey)) {
    const std::string name = projector.text(kFilterKey, "");
    const auto* known = std::ranges::find(kFilterNames, name, &FilterName::name);
    if (known == std::end(kFilterNames)) {
      projector.reject(kFilterKey, name, "bilinear, bicubic or lanczos", ErrorKind::unsupported);
    }
    pixels.filter = known->filter;
  }
  const auto read = [&](std::string_view key, float least, std::array<float, 3>& values) {
    std::ranges::copy(projector.numbers(key, 3), values.begin());
    if (std::ranges::all_of(values, [&](float one) { return one >= least && one <= 1e6F; })) return;
    projector.reject(key, "out of range", fmt::format("numbers from {:g} to 1e+06", least));
  };
  read("image_mean", -1e6F, pixels.means);
  read("image_std", 1e-6F, pixels.deviations);
  return pixels;
}

int read_tile_size(const Reader& projector, std::string_view key, int fallback, int patch_size,
                   int merge) {
  const int size = projector.count(key, kMaxTileSize, fallback);
  const int patches = size / patch_size;
  if (patches == 0 || patches % merge != 0 || patches * patches > kMaxPatches) {
    projector.reject(key, fmt::to_string(size),
                     fmt::format("a side that holds a multiple of {} patches of {} pixels, with at "
                                 "most {} in the square",
                                 merge, patch_size, kMaxPatches));
  }
  return size;
}

int Areas::round(int pixels) const {
  const int below = pixels / token_side;
  const int twice_rest = 2 * (pixels % token_side);
  const bool goes_up = twice_rest > token_side || (twice_rest == token_side && below % 2 == 1);
  return (below + int{goes_up}) * token_side;
}

Extent Areas::fit(const media::Picture& picture, Extent rounded) const {
  const double area = static_cast<double>(picture.width) * picture.height;
  const double rounded_area = static_cast<double>(rounded.width) * rounded.height;
  const auto pixels = [&](double tokens) {
    return std::max(static_cast<int>(tokens), 1) * token_side;
  };
  if (rounded_area > most) {
    const double excess = std::sqrt(area / most);
    return {pixels(picture.width / excess / token_side),
            pixels(picture.height / excess / token_side)};
  }
  if (rounded_area >= least) return rounded;
  const double lack = std::sqrt(least / area);
  return {pixels(std::ceil(picture.width * lack / token_side)),
          pixels(std::ceil(picture.height * lack / token_side))};
}

Grid Areas::largest(int merge) const {
  // A picture's sides differ by a factor of at most 200, so with an area of t tokens they add up to
  // less than 15 sqrt(t).
  const double token_area = static_cast<double>(token_side) * token_side;
  const double fewest = least / token_area;
  const double tokens = std::max(
      {most / token_area, 15 * std::sqrt(most / token_area), fewest + 15 * std::sqrt(fewest) + 1});
  return {.height = merge, .width = merge * static_cast<int>(tokens)};
}

int check_picture_bounds(const Reader& projector, const PictureBounds& bounds, int patch_size,
                         int merge) {
  const int side = patch_size * merge;
  if (side > kMaxTokenSide) {
    projector.reject("patch_size", fmt::to_string(patch_size),
                     fmt::format("at most {} pixels along {} patches", kMaxTokenSide, merge));
  }
  const int limit = std::min(kMaxPatches / (merge * merge), kMaxScaledPixels / (side * side));
  if (std::max(bounds.min_tokens, bounds.max_tokens) > limit) {
    fail(ErrorKind::invalid_argument, "image_{}_tokens is {}; expected at most {} for {}",
         bounds.max_tokens > limit ? "max" : "min",
         bounds.max_tokens > limit ? bounds.max_tokens : bounds.min_tokens, limit,
         projector.source());
  }
  if (bounds.max_tokens > 0 && bounds.min_tokens > bounds.max_tokens) {
    fail(ErrorKind::invalid_argument, "image_min_tokens is {}, which is above image_max_tokens",
         bounds.min_tokens);
  }
  return limit;
}

Areas read_areas(const Reader& projector, const PictureBounds& bounds, const PictureBounds& usual,
                 int patch_size, int merge) {
  const int side = patch_size * merge;
  const int limit = check_picture_bounds(projector, bounds, patch_size, merge);
  const auto read = [&](std::string_view key, int given, int fallback) {
    if (given > 0) return given * side * side;
    return projector.count(key, limit * side * side, std::min(fallback, limit) * side * side);
  };
  Areas areas{.least = read(kLeastAreaKey, bounds.min_tokens, usual.min_tokens),
              .most = read(kMostAreaKey, bounds.max_tokens, usual.max_tokens),
              .token_side = side};
  if (areas.least <= areas.most) return areas;
  if (bounds.min_tokens <= 0 && bounds.max_tokens <= 0) {
    projector.reject(kLeastAreaKey, fmt::to_string(areas.least),
                     fmt::format("at most the {} of {}", areas.most, kMostAreaKey));
  }
  // The one bound that the caller gave moves the other.
  areas.least = areas.most = bounds.min_tokens > 0 ? areas.least : areas.most;
  return areas;
}

Tower start_picture_tower(const Reader& projector, const Pixels& pixels, int width) {
  RowMap embedding;
  embedding.linear = read_convolution(projector, "v.patch_embd",
                                      shape_of(width, 3, pixels.patch_size, pixels.patch_size));
  Tower tower{.input_width = pixels.row_width()};
  tower.stages.emplace_back(std::move(embedding));
  return tower;
}

Window square_window(int side, Window::Join join) {
  const Slide slide{.size = side, .stride = side};
  return {slide, slide, join};
}

int read_positions_side(const Reader& projector) {
  const auto rows = static_cast<double>(projector.rows("v.position_embd.weight"));
  return static_cast<int>(std::sqrt(std::clamp<double>(rows, 1, kMaxPatches)));
}

std::vector<Positions::Term> square_terms(int side, const std::vector<Positions::Term>& down,
                                          const std::vector<Positions::Term>& across) {
  std::vector<Positions::Term> terms;
  for (const Positions::Term& y : down) {
    for (const Positions::Term& x : across) {
      terms.push_back({y.row * side + x.row, y.weight * x.weight});
    }
  }
  return terms;
}

Norm read_tower_rms_norm(const Reader& projector, std::string_view name, int width) {
  Norm norm = plain_rms_norm(width, projector.positive("attention.layer_norm_epsilon"));
  norm.weight = projector.tensor(fmt::format("{}.weight", name), shape_of(width));
  return norm;
}

Norm read_default_layer_norm(const Reader& projector, std::string_view name, int width) {
  Norm norm = projector.layer_norm(name, width);
  norm.epsilon = 1e-5F;
  return norm;
}

Rope axial_rope(const Reader& projector, const TowerSize& size, double base, Axis axis) {
  const int pairs = size.width / size.heads / 4;
  if (4 * pairs * size.heads != size.width) {
    projector.reject("attention.head_count", fmt::to_string(size.heads),
                     "one that gives heads whose size is a multiple of 4");
  }
  Rope rope;
  for (int pair = 0; pair < pairs; ++pair) {
    rope.frequencies.push_back(static_cast<float>(exact::pow(base, -1.0 * pair / pairs)));
    rope.axes.push_back(axis);
  }
  return rope;
}

void require_axial_rope(const Config& config, int base) {
  const Config rope = config.child("rope_parameters");
  rope.allow_keys({"rope_type", "rope_theta"});
  rope.allow_only("rope_type", {"axial", "default"});
  for (const Config* owner : {&config, &rope}) {
    if (owner->number("rope_theta", base) == base) continue;
    owner->reject("rope_theta", fmt::to_string(base), ErrorKind::unsupported);
  }
}

}  // namespace lockstep::model
