// JPEG, through libjpeg-turbo with its default transform and upsampling, which are in integers.

// clang-format off
#include <cstdio>  // which jpeglib.h needs before it
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>

#include "media/codecs/codecs.h"
#include "media/codecs/escape.h"

#ifndef LIBJPEG_TURBO_VERSION
#error "Lockstep needs libjpeg-turbo, since other versions of libjpeg give other pixels"
#endif

namespace lockstep::media::codecs {
namespace {

/// A scan of a few bytes can visit every block of the picture. Encoders write about ten.
constexpr int kMaxJpegScans = 100;

class JpegReader {
 public:
  explicit JpegReader(const Input& file) : file_(file), escape_(file) {
    jpeg_.err = jpeg_std_error(&errors_);
    jpeg_.client_data = this;
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    progress_.progress_monitor = on_progress;
  }
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  Raster read() {
    escape_.run([&] {
      jpeg_create_decompress(&jpeg_);
      jpeg_.progress = &progress_;
      jpeg_mem_src(&jpeg_, file_.data(), file_.bytes.size());
      jpeg_set_marker_processor(&jpeg_, JPEG_APP0 + 1, on_exif_marker);
      jpeg_read_header(&jpeg_, TRUE);
    });
    const bool has_inks = jpeg_.num_components == 4;
    jpeg_.out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    Raster raster = make_raster(file_, jpeg_.image_width, jpeg_.image_height, has_inks ? 4 : 3);
    raster.orientation = exif_orientation(exif_);
    const bool is_read = escape_.run([&] {
      jpeg_start_decompress(&jpeg_);
      while (jpeg_.output_scanline < jpeg_.output_height) {
        JSAMPROW row = raster.row(jpeg_.output_scanline);
        jpeg_read_scanlines(&jpeg_, &row, 1);
      }
      jpeg_finish_decompress(&jpeg_);
    });
    if (!is_read) {
      fail(ErrorKind::limit_exceeded, "the JPEG file has more scans than the limit of {}",
           kMaxJpegScans);
    }
    if (has_inks) convert_inks(raster);
    return raster;
  }

 private:
  template <class Jpeg>
  static JpegReader& of(Jpeg* jpeg) {
    return *static_cast<JpegReader*>(jpeg->client_data);
  }

  static void on_error(j_common_ptr jpeg) {
    if (jpeg->err->msg_code == JWRN_JPEG_EOF || jpeg->err->msg_code == JWRN_HIT_MARKER) {
      of(jpeg).escape_.leave(Escape::Cause::cut_short);
    }
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    of(jpeg).escape_.leave(Escape::Cause::undecodable, message);
  }

  /// After these warnings the library would make pixels up. The others are cameras' quirks.
  static void on_message(j_common_ptr jpeg, int /*level*/) {
    const int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
        code == JWRN_MUST_RESYNC) {
      on_error(jpeg);
    }
  }

  static void on_progress(j_common_ptr jpeg) {
    JpegReader& reader = of(jpeg);
    if (reader.jpeg_.input_scan_number > kMaxJpegScans) reader.escape_.leave(Escape::Cause::excess);
  }

  /// The library's own list of saved markers takes quadratic time to build.
  static boolean on_exif_marker(j_decompress_ptr jpeg) {
    JpegReader& reader = of(jpeg);
    jpeg_source_mgr& source = *jpeg->src;
    if (source.bytes_in_buffer < 2) reader.escape_.leave(Escape::Cause::cut_short);
    const std::size_t size =
        std::max(source.next_input_byte[0] << 8 | source.next_input_byte[1], 2);
    if (source.bytes_in_buffer < size) reader.escape_.leave(Escape::Cause::cut_short);
    const std::string_view body(reinterpret_cast<const char*>(source.next_input_byte) + 2,
                                size - 2);
    if (reader.exif_.empty() && body.starts_with("Exif")) reader.exif_ = body;
    source.next_input_byte += size;
    source.bytes_in_buffer -= size;
    return TRUE;
  }

  /// As Pillow does, this uses no profile, and takes 255 for no ink, which is Adobe's convention.
  static void convert_inks(Raster& raster) {
    const std::size_t count = raster.width * raster.height;
    std::uint8_t* pixels = raster.pixels.data();
    for (std::size_t i = 0; i < count; ++i) {
      const unsigned light = pixels[4 * i + 3];
      for (std::size_t c = 0; c < 3; ++c)
        pixels[3 * i + c] = (pixels[4 * i + c] * light + 127) / 255;
    }
    raster.channels = 3;
    raster.pixels.resize(3 * count);
  }

  Input file_;
  Escape escape_;
  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::string_view exif_;
};

}  // namespace

Raster decode_jpeg(const Input& file) { return JpegReader(file).read(); }

}  // namespace lockstep::media::codecs
