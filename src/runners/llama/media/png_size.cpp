#include "runners/llama/media/png_size.h"

#define ZLIB_CONST
#include <zlib.h>

#include <memory>

#include "base/error.h"

namespace lockstep::llama {

void check_unpacked_size(const formats::MediaFile& png) {
  // Four channels of 16 bits, up to two filter bytes a row when interlaced, and room for padding.
  const std::uint64_t limit = (8 * png.width + 2) * png.height + (1 << 20);
  z_stream stream{};
  if (inflateInit(&stream) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> cleanup(&stream, inflateEnd);
  std::vector<Bytef> discarded(1 << 16);
  for (const std::string_view piece : png.deflated) {
    stream.next_in = reinterpret_cast<const Bytef*>(piece.data());
    stream.avail_in = piece.size();
    do {
      stream.next_out = discarded.data();
      stream.avail_out = discarded.size();
      const int status = inflate(&stream, Z_NO_FLUSH);
      if (stream.total_out > limit) {
        fail(ErrorKind::invalid_argument,
             "the PNG file is broken: it holds more data than {} by {} pixels", png.width,
             png.height);
      }
      if (status == Z_STREAM_END) return;
      if (status != Z_OK && status != Z_BUF_ERROR) {
        fail(ErrorKind::invalid_argument, "the PNG file is broken: it cannot be decoded");
      }
    } while (stream.avail_out == 0);
  }
}

}  // namespace lockstep::llama
