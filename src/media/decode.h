// From the bytes of a file to a picture or a sound. Any threads may call these at once.
#pragma once

#include <string_view>

#include "media/item.h"

namespace lockstep::media {

/// Tells from the first bytes. An unknown format is an error that lists the known ones.
Kind kind_of(std::string_view file);

/// Likewise, as "JPEG", "WAV" and so on.
std::string_view format_of(std::string_view file);

// These check the limits before they decode, and throw for a file that is broken or cut short, or
// whose library this build lacks.
Picture decode_picture(std::string_view file);
Sound decode_sound(std::string_view file);

/// Throws what decoding the file would, and takes as long.
void check_decodes(std::string_view file);

}  // namespace lockstep::media
