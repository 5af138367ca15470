// A picture or a sound, once it is decoded.
#pragma once

#include <cstdint>
#include <vector>

namespace lockstep::media {

enum class Kind { picture, sound };

/// Upright and opaque.
struct Picture {
  int width = 0;
  int height = 0;
  std::vector<std::uint8_t> rgb;  // [height, width, 3]
};

/// One channel, with full scale at 1.
struct Sound {
  int rate = 0;  // samples in a second
  std::vector<float> samples;
};

}  // namespace lockstep::media
