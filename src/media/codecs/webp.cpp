// WebP, through libwebp. A still picture is read as an animation of one frame.

#include <webp/decode.h>
#include <webp/demux.h>

#include <cstring>
#include <memory>

#include "media/codecs/codecs.h"

namespace lockstep::media::codecs {

Raster decode_webp(const Input& file) {
  // The library has one answer for every fault, so the length of the container is read here.
  file.text(8, file.little(4, 4));
  WebPBitstreamFeatures features;
  if (WebPGetFeatures(file.data(), file.bytes.size(), &features) != VP8_STATUS_OK) {
    file.undecodable("bad header");
  }
  Raster raster = make_raster(file, features.width, features.height, features.has_alpha ? 4 : 3);

  const WebPData data = {file.data(), file.bytes.size()};
  const std::unique_ptr<WebPAnimDecoder, void (*)(WebPAnimDecoder*)> decoder(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  WebPAnimInfo canvas;
  if (!decoder || !WebPAnimDecoderGetInfo(decoder.get(), &canvas) ||
      canvas.canvas_width != raster.width || canvas.canvas_height != raster.height) {
    file.undecodable("bad chunks");
  }
  std::uint8_t* rgba = nullptr;
  int milliseconds = 0;
  if (!WebPAnimDecoderGetNext(decoder.get(), &rgba, &milliseconds)) file.undecodable("bad frame");
  if (raster.channels == 4) {
    std::memcpy(raster.pixels.data(), rgba, raster.pixels.size());
  } else {
    for (std::size_t i = 0; i < raster.width * raster.height; ++i) {
      std::memcpy(&raster.pixels[3 * i], rgba + 4 * i, 3);
    }
  }

  WebPChunkIterator exif;
  if (WebPDemuxGetChunk(WebPAnimDecoderGetDemuxer(decoder.get()), "EXIF", 1, &exif)) {
    raster.orientation =
        exif_orientation({reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return raster;
}

}  // namespace lockstep::media::codecs
