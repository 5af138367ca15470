// From the bytes of a file to a picture or a sound.
#pragma once

#include <string_view>

#include "media/item.h"

namespace lockstep::media {

/// Tells from the first bytes. An unknown format is an error that lists the known ones.
Kind kind_of(std::string_view file);

// These check the limits before they decode, and throw for a file that is broken or cut short.
Picture decode_picture(std::string_view file);
Sound decode_sound(std::string_view file);

}  // namespace lockstep::media
