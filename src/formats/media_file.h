// What the headers of an image or a sound say. Its decoder takes memory on their word, and pads a
// file that is cut short, so they are checked first.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace lockstep::formats {

inline constexpr std::uint64_t kMaxImagePixels = 64'000'000;
inline constexpr std::uint64_t kMaxImageAspect = 200;  // the longer side over the shorter
inline constexpr int kMaxSoundSeconds = 1800;

struct MediaFile {
  std::string_view format;  // "PNG", "WAV" and so on
  bool is_sound = false;
  std::uint64_t width = 0;  // of an image, in pixels
  std::uint64_t height = 0;
  double seconds = 0;                      // of a sound
  std::vector<std::string_view> deflated;  // the pieces of a PNG's zlib stream
};

/// Throws for an unknown format, past the limits above, and for a file that is cut short, unless it
/// is FLAC, or MP3 with no count of its frames.
MediaFile inspect_media(std::string_view bytes);

}  // namespace lockstep::formats
