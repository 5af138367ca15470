// The log-mel spectrograms that the towers for sound read, with the same bits on every machine.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace lockstep::media {

constexpr int kSpeechRate = 16000;      // of the samples that both functions take
constexpr std::size_t kFrameHop = 160;  // samples from one frame to the next

struct Spectrogram {
  std::size_t bands = 0;
  std::vector<float> values;  // [frames, bands]

  std::size_t frames() const { return values.size() / bands; }
};

/// As WhisperFeatureExtractor gives it, for the samples and then zeros up to `length`, which is
/// over 200. It has length / kFrameHop frames, and no value is more than 2 below the largest.
Spectrogram whisper_spectrogram(std::span<const float> samples, std::size_t length, int bands);

/// As Gemma4AudioFeatureExtractor gives it, without the frames that it masks for reaching past the
/// end. So there are (samples - 1) / kFrameHop frames.
Spectrogram gemma4_spectrogram(std::span<const float> samples, int bands);

}  // namespace lockstep::media
