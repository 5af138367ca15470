// BMP and a GIF's first frame, through stb_image with its other formats left out.

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_ONLY_BMP
#define STBI_ONLY_GIF
#define STBI_NO_LINEAR
#define STBI_NO_SIMD
#define STBI_NO_STDIO
#define STBI_ASSERT(condition) ((void)0)
#include <stb_image.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>

#include "media/codecs/codecs.h"

namespace lockstep::media::codecs {
namespace {

/// The library takes zeros for whatever lies past the end, so this notes that it has asked.
struct StbSource {
  static int read(void* self, char* bytes, int size) {
    StbSource& source = *static_cast<StbSource*>(self);
    source.is_cut |= source.rest.empty();
    const std::size_t count = source.rest.copy(bytes, size);
    source.rest.remove_prefix(count);
    return static_cast<int>(count);
  }

  static void skip(void* self, int size) {
    StbSource& source = *static_cast<StbSource*>(self);
    source.is_cut |= static_cast<std::size_t>(size) > source.rest.size();
    source.rest.remove_prefix(std::min<std::size_t>(size, source.rest.size()));
  }

  static int is_at_end(void* self) { return static_cast<StbSource*>(self)->rest.empty() ? 1 : 0; }

  void check(const Input& file, bool has_succeeded) const {
    if (is_cut) file.cut_short();
    if (!has_succeeded) file.undecodable("bad header or data");
  }

  std::string_view rest;
  bool is_cut = false;
};

Raster decode_with_stb(const Input& file, int channels) {
  const stbi_io_callbacks callbacks = {StbSource::read, StbSource::skip, StbSource::is_at_end};
  int width = 0;
  int height = 0;
  int stored_channels = 0;
  StbSource header = {file.bytes};
  header.check(file,
               stbi_info_from_callbacks(&callbacks, &header, &width, &height, &stored_channels));
  // The rows of a BMP that runs downwards have a negative count.
  Raster raster = make_raster(file, static_cast<std::uint32_t>(width),
                              std::abs(static_cast<std::int64_t>(height)), channels);
  StbSource whole = {file.bytes};
  const std::unique_ptr<stbi_uc, void (*)(void*)> pixels(
      stbi_load_from_callbacks(&callbacks, &whole, &width, &height, &stored_channels, channels),
      stbi_image_free);
  whole.check(file, pixels != nullptr);
  std::memcpy(raster.pixels.data(), pixels.get(), raster.pixels.size());
  return raster;
}

}  // namespace

Raster decode_gif(const Input& file) { return decode_with_stb(file, 4); }

Raster decode_bmp(const Input& file) {
  constexpr std::uint32_t kHasMasks = 3;
  const std::uint64_t pixels_at = file.little(10, 4);
  const std::uint64_t palette_at = std::uint64_t{14} + file.little(14, 4);
  const bool is_old = file.little(14, 4) == 12;
  const std::uint32_t coding = is_old ? 0 : file.little(30, 4);
  if (coding != 0 && coding != kHasMasks) {
    fail(ErrorKind::unsupported, "a compressed BMP file cannot be read");
  }
  // Without a mask for it, a pixel's fourth byte is padding.
  if (file.little(is_old ? 24 : 28, 2) >= 16) {
    return decode_with_stb(file, coding == kHasMasks ? 4 : 3);
  }

  // For an index past a short palette the library would read its own stack, so it gets a copy with
  // a full one. It looks for 12 more bytes after an old header's.
  if (pixels_at < palette_at) file.broken("its pixels start inside its header");
  std::string copy(file.text(0, pixels_at));
  copy.resize(palette_at + (is_old ? 3 * 256 + 12 : 4 * 256));
  for (std::size_t i = 0; i < 4; ++i) copy[10 + i] = static_cast<char>(copy.size() >> 8 * i);
  copy += file.bytes.substr(pixels_at);
  return decode_with_stb({copy, file.format}, 3);
}

}  // namespace lockstep::media::codecs
