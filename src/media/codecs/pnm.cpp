// Binary PGM and PPM: three numbers as text, and then the samples as they are. stb_image has these
// too, but it ignores the third number, which is the value of white.

#include <algorithm>
#include <charconv>

#include "media/codecs/codecs.h"

namespace lockstep::media::codecs {

Raster decode_pnm(const Input& file) {
  const std::string_view bytes = file.bytes;
  std::size_t at = 2;
  const auto next_number = [&] {
    for (;; at = bytes.find_first_of("\r\n", at)) {
      at = std::min(bytes.find_first_not_of(" \t\r\n", at), bytes.size());
      if (file.text(at, 1) != "#") break;
    }
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(&bytes[at], bytes.data() + bytes.size(), value);
    if (error != std::errc()) file.broken("its header lacks a number");
    at = end - bytes.data();
    file.text(at, 1);  // A number that ends the file may have had more digits.
    return value;
  };
  const std::uint32_t width = next_number();
  const std::uint32_t height = next_number();
  const std::uint32_t white = next_number();
  if (white == 0 || white > 0xFFFF) file.broken("its value of white is not from 1 to 65535");

  Raster raster = make_raster(file, width, height, 3);
  const std::size_t sample_bytes = white > 255 ? 2 : 1;
  const bool is_grey = bytes[1] == '5';
  for (std::size_t i = 0; i < raster.pixels.size(); ++i) {
    const std::uint32_t value =
        file.big(at + 1 + (is_grey ? i / 3 : i) * sample_bytes, sample_bytes);
    raster.pixels[i] = (std::min(value, white) * 255 + white / 2) / white;
  }
  return raster;
}

}  // namespace lockstep::media::codecs
