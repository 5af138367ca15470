#include "media/codecs/raster.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace lockstep::media::codecs {
namespace {

void flatten_onto_white(Raster& raster) {
  const std::size_t count = raster.width * raster.height;
  std::uint8_t* pixels = raster.pixels.data();
  for (std::size_t i = 0; i < count; ++i) {
    const unsigned alpha = pixels[4 * i + 3];
    for (std::size_t c = 0; c < 3; ++c) {
      pixels[3 * i + c] = (pixels[4 * i + c] * alpha + 255 * (255 - alpha) + 127) / 255;
    }
  }
  raster.channels = 3;
  raster.pixels.resize(3 * count);
}

Picture turned_upright(Raster& raster) {
  const int turn = raster.orientation;
  const bool swaps_axes = turn >= 5;
  const bool reverses_columns = turn == 2 || turn == 3 || turn == 7 || turn == 8;
  const bool reverses_rows = turn == 3 || turn == 4 || turn == 6 || turn == 7;
  const std::size_t width = swaps_axes ? raster.height : raster.width;
  const std::size_t height = swaps_axes ? raster.width : raster.height;
  std::vector<std::uint8_t> rgb(raster.pixels.size());
  // In strips, so that the stored rows that one strip crosses stay in the cache.
  constexpr std::size_t kStrip = 64;
  for (std::size_t left = 0; left < width; left += kStrip) {
    const std::size_t right = std::min(left + kStrip, width);
    for (std::size_t y = 0; y < height; ++y) {
      for (std::size_t x = left; x < right; ++x) {
        std::size_t column = swaps_axes ? y : x;
        std::size_t row = swaps_axes ? x : y;
        if (reverses_columns) column = raster.width - 1 - column;
        if (reverses_rows) row = raster.height - 1 - row;
        std::memcpy(&rgb[3 * (y * width + x)], raster.row(row) + 3 * column, 3);
      }
    }
  }
  return {static_cast<int>(width), static_cast<int>(height), std::move(rgb)};
}

}  // namespace

Raster make_raster(const Input& file, std::uint64_t width, std::uint64_t height,
                   std::size_t channels) {
  if (width == 0 || height == 0) file.broken("it has no pixels");
  if (width > kMaxPixels / height) {
    fail(ErrorKind::limit_exceeded, "the image has {} by {} pixels; the limit is {} million", width,
         height, kMaxPixels / 1'000'000);
  }
  if (std::max(width, height) > kMaxAspect * std::min(width, height)) {
    fail(ErrorKind::limit_exceeded,
         "the image has {} by {} pixels; one side may be at most {} times the other", width, height,
         kMaxAspect);
  }
  Raster raster;
  raster.width = width;
  raster.height = height;
  raster.channels = channels;
  raster.pixels.resize(width * height * channels);
  return raster;
}

int exif_orientation(std::string_view exif) {
  constexpr std::uint32_t kOrientationTag = 0x0112;
  constexpr std::uint32_t kLongType = 4;
  constexpr std::uint64_t kEntryBytes = 12;
  if (exif.starts_with(std::string_view("Exif\0\0", 6))) exif.remove_prefix(6);
  const bool is_little = exif.starts_with("II");
  if (!is_little && !exif.starts_with("MM")) return 1;
  const Input block = {exif, "EXIF"};
  const auto number = [&](std::uint64_t at, std::size_t size) -> std::uint32_t {
    if (at + size > exif.size()) return 0;
    return is_little ? block.little(at, size) : block.big(at, size);
  };
  // The first directory is a count and its entries. Each is a tag, a type, a count and a value.
  const std::uint64_t directory = number(4, 4);
  for (std::uint32_t i = 0; i < number(directory, 2); ++i) {
    const std::uint64_t entry = directory + 2 + i * kEntryBytes;
    if (number(entry, 2) != kOrientationTag) continue;
    const std::uint32_t value = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
    return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
  }
  return 1;
}

Picture picture_of(Raster raster) {
  if (raster.channels == 4) flatten_onto_white(raster);
  if (raster.orientation != 1) return turned_upright(raster);
  return {static_cast<int>(raster.width), static_cast<int>(raster.height),
          std::move(raster.pixels)};
}

}  // namespace lockstep::media::codecs
