#include "media/decode.h"

#include "base/float_mode.h"
#include "media/codecs/codecs.h"

namespace lockstep::media {
namespace {

/// A file whose format is known. It has one of the two decoders.
struct KnownFile {
  codecs::Input input;
  codecs::Raster (*picture)(const codecs::Input&) = nullptr;
  Sound (*sound)(const codecs::Input&) = nullptr;
};

bool has_magic(std::string_view file, std::string_view magic, std::size_t at = 0) {
  return at <= file.size() && file.substr(at).starts_with(magic);
}

/// Taggers put these before FLAC as well as MP3.
std::string_view without_id3_tags(std::string_view file) {
  while (file.starts_with("ID3")) {
    const codecs::Input tag = {file, "MP3"};
    const bool has_footer = (tag.little(5, 1) & 0x10) != 0;
    std::size_t size = 0;
    for (std::size_t i = 6; i < 10; ++i) size = size << 7 | (tag.little(i, 1) & 0x7F);
    size += has_footer ? 20 : 10;
    if (size > file.size()) tag.cut_short();
    file.remove_prefix(size);
  }
  return file;
}

/// Names a format that phones, browsers or editors save, and that no decoder here reads.
std::string_view foreign_format_of(std::string_view file) {
  using namespace std::string_view_literals;
  if (has_magic(file, "ftyp", 4)) {
    const std::string_view brands = file.substr(8, 32);
    const auto has = [&](std::string_view brand) { return brands.find(brand) != brands.npos; };
    if (has("avif") || has("avis")) return "AVIF";
    if (has("hei") || has("mif1") || has("msf1")) return "HEIC";
    return has("M4A") ? "M4A" : "MP4 or M4A";
  }
  static constexpr std::string_view kMagics[][2] = {{"\x1A\x45\xDF\xA3", "WebM"},
                                                    {"\xFF\xF1", "AAC"},
                                                    {"\xFF\xF9", "AAC"},
                                                    {"#!AMR", "AMR"},
                                                    {"caff", "CAF"},
                                                    {"II*\0"sv, "TIFF or DNG"},
                                                    {"MM\0*"sv, "TIFF or DNG"},
                                                    {"\xFF\x0A", "JPEG XL"},
                                                    {"\0\0\0\x0CJXL "sv, "JPEG XL"}};
  for (const auto& [magic, format] : kMagics) {
    if (file.starts_with(magic)) return format;
  }
  return has_magic(file, "AIF", 8) ? "AIFF" : "";
}

KnownFile recognise_file(std::string_view file) {
  using namespace codecs;
  const auto starts = [&](std::string_view magic) { return file.starts_with(magic); };
  if (starts("\x89PNG\r\n\x1A\n")) return {{file, "PNG"}, decode_png};
  if (starts("\xFF\xD8")) return {{file, "JPEG"}, decode_jpeg};
  if (starts("RIFF") && has_magic(file, "WEBP", 8)) return {{file, "WebP"}, decode_webp};
  if (starts("GIF87a") || starts("GIF89a")) return {{file, "GIF"}, decode_gif};
  if (starts("BM")) return {{file, "BMP"}, decode_bmp};
  if (starts("P5") || starts("P6")) return {{file, "PNM"}, decode_pnm};

  const bool is_tagged = starts("ID3");
  file = without_id3_tags(file);
  if (starts("RIFF") && has_magic(file, "WAVE", 8)) return {{file, "WAV"}, nullptr, decode_wav};
  if (starts("fLaC")) return {{file, "FLAC"}, nullptr, decode_with_sndfile};
  if (starts("OggS")) return {{file, "Ogg"}, nullptr, decode_ogg};

  constexpr std::string_view kKnown =
      "PNG, JPEG, WebP, GIF, BMP or PNM for an image, and WAV, FLAC, MP3 or Ogg for a sound";
  if (const std::string_view format = foreign_format_of(file); !format.empty()) {
    fail(ErrorKind::unsupported, "the file is {}, which cannot be read; convert it to {}", format,
         kKnown);
  }
  // A frame of layer III starts with eleven ones, two bits of version, and 01.
  const Input mp3 = {file, "MP3"};
  if (is_tagged || (file.size() >= 2 && (mp3.big(0, 2) & 0xFFE6) == 0xFFE2)) {
    return {mp3, nullptr, decode_mp3};
  }
  fail(ErrorKind::unsupported, "the file is in no format that can be read: {}", kKnown);
}

}  // namespace

Kind kind_of(std::string_view file) {
  return recognise_file(file).picture != nullptr ? Kind::picture : Kind::sound;
}

std::string_view format_of(std::string_view file) { return recognise_file(file).input.format; }

Picture decode_picture(std::string_view file) {
  const KnownFile known = recognise_file(file);
  if (known.picture == nullptr) {
    fail(ErrorKind::invalid_argument, "the {} file is a sound, not an image", known.input.format);
  }
  return codecs::picture_of(known.picture(known.input));
}

Sound decode_sound(std::string_view file) {
  const KnownFile known = recognise_file(file);
  if (known.sound == nullptr) {
    fail(ErrorKind::invalid_argument, "the {} file is an image, not a sound", known.input.format);
  }
  const FloatMode mode;
  return known.sound(known.input);
}

void check_decodes(std::string_view file) {
  const KnownFile known = recognise_file(file);
  if (known.picture != nullptr) {
    known.picture(known.input);
  } else {
    known.sound(known.input);
  }
}

}  // namespace lockstep::media
