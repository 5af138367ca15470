// Scales a picture to another size, in integers.
#pragma once

#include "media/item.h"

namespace lockstep::media {

enum class Filter { bilinear, bicubic, lanczos };

/// Gives the bytes that torchvision's antialiased resize gives for an 8-bit picture, which is what
/// transformers' image processors call. It scales across and then down, with 16-bit weights, and
/// rounds to 8 bits after each. Pillow's weights have more bits, so its bytes differ a little.
Picture resize(const Picture& picture, int width, int height, Filter filter);

}  // namespace lockstep::media
