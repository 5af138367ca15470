#include "formats/media_file.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <optional>

#include "base/error.h"

namespace lockstep::formats {
namespace {

/// Reads numbers from a file in a known format. Reading past its end is an error.
struct MediaBytes {
  [[noreturn]] void broken(std::string_view why) const {
    fail(ErrorKind::invalid_argument, "the {} file is broken: {}", format, why);
  }

  void need(std::uint64_t size) const {
    if (size > bytes.size()) broken("it is cut short");
  }

  std::string_view text(std::uint64_t at, std::size_t size) const {
    need(at + size);
    return bytes.substr(at, size);
  }

  std::uint64_t big(std::uint64_t at, std::size_t size) const {
    std::uint64_t value = 0;
    for (const unsigned char byte : text(at, size)) value = value << 8 | byte;
    return value;
  }

  std::uint64_t little(std::uint64_t at, std::size_t size) const {
    std::uint64_t value = 0;
    while (size-- > 0) value = value << 8 | big(at + size, 1);
    return value;
  }

  MediaFile image(std::uint64_t width, std::uint64_t height) const {
    if (width == 0 || height == 0) broken("it has no pixels");
    if (width > kMaxImagePixels / height) {
      fail(ErrorKind::limit_exceeded, "the image has {} by {} pixels; the limit is {} million",
           width, height, kMaxImagePixels / 1'000'000);
    }
    if (std::max(width, height) > kMaxImageAspect * std::min(width, height)) {
      fail(ErrorKind::limit_exceeded,
           "the image has {} by {} pixels; one side may be at most {} times the other", width,
           height, kMaxImageAspect);
    }
    return {.format = format, .width = width, .height = height};
  }

  MediaFile sound(std::uint64_t samples, std::uint64_t rate) const {
    if (samples == 0 || rate == 0) broken("it gives no length");
    const double seconds = static_cast<double>(samples) / static_cast<double>(rate);
    if (seconds > kMaxSoundSeconds) {
      fail(ErrorKind::limit_exceeded, "the sound lasts {:.0f} seconds; the limit is {}", seconds,
           kMaxSoundSeconds);
    }
    return {.format = format, .is_sound = true, .seconds = seconds};
  }

  std::string_view bytes;
  std::string_view format;
};

MediaFile inspect_png(const MediaBytes& file) {
  if (file.text(12, 4) != "IHDR") file.broken("it does not start with its header");
  MediaFile image = file.image(file.big(16, 4), file.big(20, 4));
  // A chunk is its length, its name, its data and a checksum.
  for (std::uint64_t at = 8; file.text(at + 4, 4) != "IEND"; at += 12 + file.big(at, 4)) {
    if (file.text(at + 4, 4) == "IDAT")
      image.deflated.push_back(file.text(at + 8, file.big(at, 4)));
  }
  return image;
}

MediaFile inspect_jpeg(const MediaBytes& file) {
  constexpr std::uint64_t kScan = 0xDA;
  std::optional<MediaFile> image;
  for (std::uint64_t at = 2;;) {
    const std::uint64_t marker = file.big(at + 1, 1);
    if (file.big(at, 1) != 0xFF || marker == 0xFF) {  // padding
      ++at;
    } else if (marker == kScan) {
      if (!image) file.broken("it has no frame of a kind that can be read");
      if (file.bytes.find("\xFF\xD9", at) == std::string_view::npos) file.broken("it is cut short");
      return *image;
    } else {
      // Baseline, extended and progressive frames.
      if (marker >= 0xC0 && marker <= 0xC2)
        image = file.image(file.big(at + 7, 2), file.big(at + 5, 2));
      at += 2 + file.big(at + 2, 2);
    }
  }
}

MediaFile inspect_gif(const MediaBytes& file) {
  MediaFile image = file.image(file.little(6, 2), file.little(8, 2));
  const auto palette_bytes = [&](std::uint64_t flags_at) -> std::uint64_t {
    const std::uint64_t flags = file.big(flags_at, 1);
    return (flags & 0x80) != 0 ? 6U << (flags & 7) : 0;
  };
  // Extensions, and then the first frame, which is the only one read.
  std::uint64_t at = 13 + palette_bytes(10);
  for (bool is_frame = false; !is_frame; ++at) {
    is_frame = file.text(at, 1) == ",";
    at += is_frame ? 11 + palette_bytes(at + 9) : 2;
    while (const std::uint64_t size = file.big(at, 1)) at += 1 + size;
  }
  return image;
}

MediaFile inspect_bmp(const MediaBytes& file) {
  const bool is_old = file.little(14, 4) == 12;
  // Rows that run downwards have a negative count.
  const std::int64_t rows = static_cast<std::int32_t>(file.little(22, 4));
  MediaFile image = is_old ? file.image(file.little(18, 2), file.little(20, 2))
                           : file.image(file.little(18, 4), std::abs(rows));
  if (!is_old && file.little(30, 4) != 0 && file.little(30, 4) != 3) {
    fail(ErrorKind::unsupported, "a compressed BMP file cannot be read");
  }
  const std::uint64_t row_bytes = (image.width * file.little(is_old ? 24 : 28, 2) + 31) / 32 * 4;
  file.need(file.little(10, 4) + row_bytes * image.height);
  return image;
}

MediaFile inspect_pnm(const MediaBytes& file) {
  const std::string_view bytes = file.bytes;
  std::size_t at = 2;
  const auto next_number = [&] {
    while (file.text(at = std::min(bytes.find_first_not_of(" \t\r\n", at), bytes.size()), 1) ==
           "#") {
      at = bytes.find_first_of("\r\n", at);
    }
    std::uint32_t value = 0;
    const auto [end, error] = std::from_chars(&bytes[at], bytes.data() + bytes.size(), value);
    if (error != std::errc()) file.broken("its header lacks a number");
    at = end - bytes.data();
    return value;
  };
  const std::uint64_t width = next_number();
  MediaFile image = file.image(width, next_number());
  if (next_number() != 255) {
    fail(ErrorKind::unsupported, "a PNM file can be read only if its values run to 255");
  }
  file.need(at + 1 + image.width * image.height * (bytes[1] == '6' ? 3 : 1));
  return image;
}

MediaFile inspect_wav(const MediaBytes& file) {
  constexpr std::uint64_t kExtensible = 0xFFFE;
  constexpr std::uint64_t kUnknownSize = 0xFFFFFFFF;  // from a program that wrote to a pipe
  std::uint64_t rate = 0;
  std::uint64_t frame_bytes = 0;
  for (std::uint64_t at = 12;;) {
    const std::string_view name = file.text(at, 4);
    std::uint64_t size = file.little(at + 4, 4);
    at += 8;
    if (name == "data") {
      if (frame_bytes == 0) file.broken("it does not give its format");
      if (size == kUnknownSize) size = file.bytes.size() - at;
      file.need(at + size);
      return file.sound(size / frame_bytes, rate);
    }
    if (name == "fmt ") {
      if (frame_bytes != 0) file.broken("it gives its format twice");
      const std::uint64_t coding = file.little(file.little(at, 2) == kExtensible ? at + 24 : at, 2);
      if (coding != 1 && coding != 3 && coding != 6 && coding != 7) {
        fail(ErrorKind::unsupported,
             "the WAV file has coding {}; expected PCM, floats, A-law or mu-law", coding);
      }
      rate = file.little(at + 4, 4);
      frame_bytes = file.little(at + 2, 2) * ((file.little(at + 14, 2) + 7) / 8);
      if (frame_bytes == 0 || frame_bytes != file.little(at + 12, 2)) {
        file.broken("its sizes of a sample disagree");
      }
    }
    at += size + size % 2;
  }
}

MediaFile inspect_flac(const MediaBytes& file) {
  if (file.big(4, 1) % 128 != 0) file.broken("it does not start with its header");
  // 20 bits of rate, 8 for the channels and their depth, and 36 for the length.
  const std::uint64_t bits = file.big(18, 8);
  return file.sound(bits & ((std::uint64_t{1} << 36) - 1), bits >> 44);
}

struct Mp3Frame {
  std::uint64_t bytes = 0;
  std::uint64_t samples = 0;
  std::uint64_t rate = 0;
};

/// For layer III, at a stated bit rate.
std::optional<Mp3Frame> mp3_frame(std::uint64_t header) {
  constexpr std::uint64_t kKilobits[2][15] = {
      {0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160},
      {0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320}};
  constexpr std::uint64_t kRates[] = {44100, 48000, 32000};
  const std::uint64_t version = header >> 19 & 3;  // MPEG 2.5, none, 2 and 1
  const std::uint64_t bit_rate = header >> 12 & 15;
  const std::uint64_t rate = header >> 10 & 3;
  if (header >> 21 != 0x7FF || (header >> 17 & 3) != 1 || version == 1 || bit_rate % 15 == 0 ||
      rate == 3) {
    return std::nullopt;
  }
  const bool is_first = version == 3;
  Mp3Frame frame = {.samples = is_first ? 1152U : 576U,
                    .rate = kRates[rate] >> (is_first       ? 0
                                             : version == 2 ? 1
                                                            : 2)};
  frame.bytes =
      frame.samples * 125 * kKilobits[is_first ? 1 : 0][bit_rate] / frame.rate + (header >> 9 & 1);
  return frame;
}

MediaFile inspect_mp3(const MediaBytes& file) {
  std::uint64_t at = 0;
  Mp3Frame first;
  std::uint64_t frames = 0;
  std::uint64_t claimed_frames = 0;
  while (at + 4 <= file.bytes.size()) {
    const std::optional<Mp3Frame> frame = mp3_frame(file.big(at, 4));
    if (frame && frames++ == 0) {
      first = *frame;
      // An encoder may give the count in the first frame, and then the decoder trusts that.
      const std::string_view start = file.bytes.substr(at, 44);
      const std::size_t tag = std::min(start.find("Xing"), start.find("Info"));
      if (tag < start.size() && file.big(at + tag + 4, 4) % 2 == 1) {
        claimed_frames = file.big(at + tag + 8, 4);
      }
    }
    at += frame ? frame->bytes : 1;
  }
  if (frames == 0) file.broken("it has no frames");
  if (claimed_frames > frames) file.broken("it is cut short");
  return file.sound(frames * first.samples, first.rate);
}

/// The decoder looks past ID3 tags for FLAC, bare or in Ogg, before it tries MP3.
MediaFile inspect_tagged(MediaBytes file) {
  while (file.bytes.starts_with("ID3")) {
    std::uint64_t size = 0;
    for (int i = 6; i < 10; ++i) size = size << 7 | (file.big(i, 1) & 0x7F);
    const bool has_footer = (file.big(5, 1) & 0x10) != 0;
    size += has_footer ? 20 : 10;
    file.need(size);
    file.bytes.remove_prefix(size);
  }
  if (file.bytes.starts_with("fLaC")) return inspect_flac({file.bytes, "FLAC"});
  if (file.bytes.starts_with("OggS")) fail(ErrorKind::unsupported, "an Ogg file cannot be read");
  return inspect_mp3(file);
}

}  // namespace

MediaFile inspect_media(std::string_view bytes) {
  const auto starts = [&](std::string_view magic) { return bytes.starts_with(magic); };
  if (starts("\x89PNG\r\n\x1A\n")) return inspect_png({bytes, "PNG"});
  if (starts("\xFF\xD8")) return inspect_jpeg({bytes, "JPEG"});
  if (starts("GIF87a") || starts("GIF89a")) return inspect_gif({bytes, "GIF"});
  if (starts("BM")) return inspect_bmp({bytes, "BMP"});
  if (starts("P5") || starts("P6")) return inspect_pnm({bytes, "PNM"});
  if (starts("RIFF") && bytes.size() >= 12 && bytes.substr(8, 4) == "WAVE") {
    return inspect_wav({bytes, "WAV"});
  }
  if (starts("fLaC")) return inspect_flac({bytes, "FLAC"});
  const MediaBytes mp3 = {bytes, "MP3"};
  if (starts("ID3")) return inspect_tagged(mp3);
  if (bytes.size() >= 4 && mp3_frame(mp3.big(0, 4))) return inspect_mp3(mp3);
  fail(ErrorKind::unsupported,
       "the file is in no format that can be read: PNG, JPEG, GIF, BMP or PNM for an image, and "
       "WAV, FLAC or MP3 for a sound");
}

}  // namespace lockstep::formats
