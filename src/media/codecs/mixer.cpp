#include "media/codecs/mixer.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lockstep::media::codecs {

Mixer::Mixer(const Input& file, std::int64_t rate, int channels, std::int64_t frames)
    : file_(file), rate_(rate), channels_(channels), stated_frames_(frames) {
  if (rate <= 0 || channels <= 0 || frames < 0) file.broken("it gives no rate or no channels");
  check_length(frames);
  if (rate < kLeastRate || rate > kMaxRate) {
    fail(ErrorKind::limit_exceeded, "the sound has a rate of {} Hz; the limits are {} and {}", rate,
         kLeastRate, kMaxRate);
  }
  if (channels > kMaxChannels) {
    fail(ErrorKind::limit_exceeded, "the sound has {} channels; the limit is {}", channels,
         kMaxChannels);
  }
  // A small file gets little memory on its header's word.
  samples_.reserve(std::min<std::uint64_t>(frames, 16 * file.bytes.size()));
}

void Mixer::check_length(std::int64_t frames) const {
  if (frames > kMaxSeconds * rate_) {
    fail(ErrorKind::limit_exceeded, "the sound lasts {} seconds{}; the limit is {}",
         (frames - 1) / rate_ + 1, frames == stated_frames_ ? "" : " or more", kMaxSeconds);
  }
  if (frames > kMaxSamples / channels_) {
    fail(ErrorKind::limit_exceeded,
         "the sound's channels have more samples in all than the limit of {} million",
         kMaxSamples / 1'000'000);
  }
}

void Mixer::add(std::span<const float> frames) {
  // A WAV file may hold any float, and a spectrogram squares them. Refusing such a sound here names
  // the cause, which the NaN that the model would make of it does not.
  constexpr float kLoudest = 0x1p32F;  // some files have the scale of 32-bit integers
  if (!std::ranges::all_of(frames, [](float one) { return std::abs(one) <= kLoudest; })) {
    fail(ErrorKind::invalid_argument,
         "the sound has a sample that is not a number, or is over 2^32");
  }
  const std::size_t channels = channels_;
  check_length(static_cast<std::int64_t>(samples_.size() + frames.size() / channels));
  for (std::size_t at = 0; at + channels <= frames.size(); at += channels) {
    float sum = frames[at];
    for (std::size_t c = 1; c < channels; ++c) sum += frames[at + c];
    samples_.push_back(sum / static_cast<float>(channels));
  }
}

Sound Mixer::finish() {
  if (std::cmp_less(samples_.size(), stated_frames_)) file_.cut_short();
  const double seconds = static_cast<double>(samples_.size()) / static_cast<double>(rate_);
  if (seconds < kLeastSeconds) {
    fail(ErrorKind::invalid_argument, "the sound lasts {:.3f} seconds; the least is {}", seconds,
         kLeastSeconds);
  }
  return {static_cast<int>(rate_), std::move(samples_)};
}

}  // namespace lockstep::media::codecs
