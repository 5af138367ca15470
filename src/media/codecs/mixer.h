// Makes a Sound of a decoder's frames, and holds it to the limits. A frame is one sample of each
// channel.
#pragma once

#include <cstdint>
#include <span>

#include "media/codecs/input.h"
#include "media/item.h"

namespace lockstep::media::codecs {

inline constexpr double kLeastSeconds = 0.1;
inline constexpr int kMaxSeconds = 1800;
inline constexpr int kLeastRate = 1000;
inline constexpr int kMaxRate = 768'000;
inline constexpr int kMaxChannels = 64;
inline constexpr std::int64_t kMaxSamples = 256'000'000;  // of all channels together

class Mixer {
 public:
  /// `frames` is how many the file says it has, or 0 if it does not say.
  Mixer(const Input& file, std::int64_t rate, int channels, std::int64_t frames);

  /// Adds the mean of each frame, whose channels are summed in order.
  void add(std::span<const float> frames);

  /// Throws if fewer frames came than the file said.
  Sound finish();

 private:
  void check_length(std::int64_t frames) const;

  Input file_;
  std::int64_t rate_;
  int channels_;
  std::int64_t stated_frames_;
  std::vector<float> samples_;
};

}  // namespace lockstep::media::codecs
