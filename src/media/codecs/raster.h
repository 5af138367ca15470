// Pixels as a file stores them, their limits, and the steps that make a Picture of them.
#pragma once

#include <cstdint>
#include <vector>

#include "media/codecs/input.h"
#include "media/item.h"

namespace lockstep::media::codecs {

inline constexpr std::uint64_t kMaxPixels = 64'000'000;
inline constexpr std::uint64_t kMaxAspect = 200;  // the longer side over the shorter

struct Raster {
  std::uint8_t* row(std::size_t y) { return pixels.data() + y * width * channels; }

  std::size_t width = 0;
  std::size_t height = 0;
  std::size_t channels = 3;  // red, green, blue, and perhaps an alpha that is not multiplied in
  int orientation = 1;       // as EXIF numbers them, from 1 to 8
  std::vector<std::uint8_t> pixels;
};

/// Checks the size that a header gives against the limits, and then takes the memory.
Raster make_raster(const Input& file, std::uint64_t width, std::uint64_t height,
                   std::size_t channels);

/// From a block of EXIF data. One that is damaged gives 1, as it does in a viewer.
int exif_orientation(std::string_view exif);

/// Lays it over white, and turns it upright.
Picture picture_of(Raster raster);

}  // namespace lockstep::media::codecs
