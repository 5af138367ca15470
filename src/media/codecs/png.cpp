// PNG, through libpng. Gamma and colour profiles are not applied.

#include <png.h>

#include <new>

#include "media/codecs/codecs.h"
#include "media/codecs/escape.h"

namespace lockstep::media::codecs {
namespace {

/// How much packed data may follow the last row. libpng unpacks all of it, to as much as a thousand
/// times its size.
constexpr std::size_t kMaxPngExcessBytes = 1024;

class PngReader {
 public:
  explicit PngReader(const Input& file) : file_(file), rest_(file.bytes), escape_(file) {}
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;

  Raster read() {
    escape_.run([&] { read_header(); });
    const bool has_alpha = (png_get_color_type(png_, info_) & PNG_COLOR_MASK_ALPHA) != 0 ||
                           png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
    Raster raster = make_raster(file_, png_get_image_width(png_, info_),
                                png_get_image_height(png_, info_), has_alpha ? 4 : 3);
    if (!escape_.run([&] { read_rows(raster); })) {
      file_.broken(
          fmt::format("it holds more data than {} by {} pixels", raster.width, raster.height));
    }
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    if (png_get_eXIf_1(png_, info_, &size, &exif) != 0) {
      raster.orientation = exif_orientation({reinterpret_cast<const char*>(exif), size});
    }
    return raster;
  }

 private:
  void read_header() {
    png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, on_error,
                                  [](png_structp, png_const_charp) {});
    info_ = png_create_info_struct(png_);
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, this, on_read);
    png_set_compression_buffer_size(png_, kMaxPngExcessBytes);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Texts and profiles are packed too, so they are skipped unread.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_AS_DEFAULT,
                                reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
  }

  void read_rows(Raster& raster) {
    png_set_expand(png_);
    png_set_strip_16(png_);
    png_set_gray_to_rgb(png_);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    if (png_get_rowbytes(png_, info_) != raster.width * raster.channels) {
      file_.broken("its transparency does not suit its type of colour");
    }
    for (int pass = 0; pass < passes; ++pass) {
      for (std::size_t y = 0; y < raster.height; ++y) png_read_row(png_, raster.row(y), nullptr);
    }
    png_read_end(png_, info_);
  }

  bool reads_data_past_the_rows() const {
    constexpr png_uint_32 kDataChunk = 0x49444154;  // IDAT
    return png_get_io_chunk_type(png_) == kDataChunk &&
           (png_get_io_state(png_) & PNG_IO_CHUNK_DATA) != 0 &&
           (png_get_current_row_number(png_) >= png_get_image_height(png_, info_) ||
            png_get_current_pass_number(png_) >= PNG_INTERLACE_ADAM7_PASSES);
  }

  static void on_read(png_structp png, png_bytep bytes, std::size_t size) {
    PngReader& reader = *static_cast<PngReader*>(png_get_io_ptr(png));
    if (size > reader.rest_.size()) reader.escape_.leave(Escape::Cause::cut_short);
    if (reader.reads_data_past_the_rows()) reader.excess_ += size;
    if (reader.excess_ > kMaxPngExcessBytes) reader.escape_.leave(Escape::Cause::excess);
    reader.rest_.remove_prefix(reader.rest_.copy(reinterpret_cast<char*>(bytes), size));
    // libpng would take memory on the word of a chunk's length.
    if ((png_get_io_state(png) & PNG_IO_CHUNK_HDR) != 0 &&
        png_get_uint_32(bytes) > reader.rest_.size()) {
      reader.escape_.leave(Escape::Cause::cut_short);
    }
  }

  static void on_error(png_structp png, png_const_charp message) {
    static_cast<PngReader*>(png_get_error_ptr(png))
        ->escape_.leave(Escape::Cause::undecodable, message);
  }

  Input file_;
  std::string_view rest_;
  Escape escape_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  std::size_t excess_ = 0;
};

}  // namespace

Raster decode_png(const Input& file) { return PngReader(file).read(); }

}  // namespace lockstep::media::codecs
