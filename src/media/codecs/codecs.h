// One decoder for each format. Each hands the file to a library, and adds what that library lacks:
// the limits, and an error for a file that is cut short.
#pragma once

#include "media/codecs/input.h"
#include "media/codecs/raster.h"
#include "media/item.h"

namespace lockstep::media::codecs {

Raster decode_png(const Input& file);
Raster decode_jpeg(const Input& file);
Raster decode_webp(const Input& file);
Raster decode_gif(const Input& file);
Raster decode_bmp(const Input& file);
Raster decode_pnm(const Input& file);

/// FLAC needs no more than this. The next two end in it, after checks of their own.
Sound decode_with_sndfile(const Input& file);
Sound decode_wav(const Input& file);
Sound decode_ogg(const Input& file);
Sound decode_mp3(const Input& file);

}  // namespace lockstep::media::codecs
