// All the arithmetic is in doubles, without fused multiply-adds, and each value is rounded to a
// float at the end. A frame goes through a Hann window and a Stockham FFT, and a band adds up its
// bins from the lowest.

#include "media/spectrogram.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "base/float_mode.h"
#include "kernels/elementary.h"

namespace lockstep::media {
namespace {

/// Frames are transformed side by side, so that the compiler can give each a vector lane.
constexpr std::size_t kFramesAbreast = 4;

struct FourierPoint {
  std::array<double, kFramesAbreast> real{};
  std::array<double, kFramesAbreast> imaginary{};
};

/// The discrete Fourier transform, for a size whose prime factors are small.
class FourierTransform {
 public:
  explicit FourierTransform(std::size_t size) : spare_(size) {
    for (std::size_t i = 0; i < size; ++i) {
      const double angle = 2 * exact::kPi * static_cast<double>(i) / static_cast<double>(size);
      roots_.emplace_back(exact::cos(angle), -exact::sin(angle));
    }
  }

  /// It takes out the prime factors of the size from the smallest.
  void apply(std::vector<FourierPoint>& points) {
    std::size_t radix = 2;
    for (std::size_t stride = 1; stride < roots_.size(); stride *= radix) {
      while (roots_.size() / stride % radix != 0) ++radix;
      split(points, radix, stride);
      points.swap(spare_);
    }
  }

 private:
  /// Splits each of `stride` interleaved transforms into `radix` shorter ones.
  void split(const std::vector<FourierPoint>& points, std::size_t radix, std::size_t stride) {
    const std::size_t part = roots_.size() / radix;
    for (std::size_t start = 0; start < part; start += stride) {
      for (std::size_t branch = 0; branch < radix; ++branch) {
        FourierPoint* sums = &spare_[start * radix + branch * stride];
        std::fill_n(sums, stride, FourierPoint());
        for (std::size_t term = start; term < roots_.size(); term += part) {
          const auto [cosine, sine] = roots_[branch * term % roots_.size()];
          for (std::size_t i = 0; i < stride; ++i) {
            const FourierPoint x = points[term + i];
            for (std::size_t lane = 0; lane < kFramesAbreast; ++lane) {
              sums[i].real[lane] += x.real[lane] * cosine - x.imaginary[lane] * sine;
              sums[i].imaginary[lane] += x.real[lane] * sine + x.imaginary[lane] * cosine;
            }
          }
        }
      }
    }
  }

  std::vector<std::pair<double, double>> roots_;
  std::vector<FourierPoint> spare_;
};

/// Slaney's is linear up to 1 kHz, and its bands have equal areas. HTK's have equal heights.
enum class MelScale { slaney, htk };

/// The frequency that lies this share of the way from 0 to the Nyquist frequency, by the scale.
double mel_frequency(MelScale scale, double share) {
  constexpr double kNyquist = kSpeechRate / 2.0;
  if (scale == MelScale::htk) return 700 * (exact::pow(1 + kNyquist / 700, share) - 1);
  const double step = exact::log(6.4) / 27;
  const double mel = share * (15 + exact::log(kNyquist / 1000) / step);
  return mel < 15 ? mel * 200 / 3 : 1000 * exact::exp(step * (mel - 15));
}

/// A triangle over neighbouring bins.
struct MelBand {
  std::size_t first = 0;
  std::vector<double> weights;
};

std::vector<MelBand> mel_bands(MelScale scale, int count, std::size_t points) {
  std::vector<MelBand> bands(count);
  for (int i = 0; i < count; ++i) {
    const auto edge = [&](int k) { return mel_frequency(scale, (i + k) / (count + 1.0)); };
    const double low = edge(0);
    const double peak = edge(1);
    const double high = edge(2);
    const double height = scale == MelScale::slaney ? 2 / (high - low) : 1;
    for (std::size_t bin = 0; bin <= points / 2; ++bin) {
      const double at = static_cast<double>(bin) * kSpeechRate / static_cast<double>(points);
      if (at <= low) bands[i].first = bin + 1;
      if (at <= low || at >= high) continue;
      const double slope = std::min((at - low) / (peak - low), (high - at) / (high - peak));
      bands[i].weights.push_back(height * slope);
    }
  }
  return bands;
}

struct MelRecipe {
  std::size_t window;  // samples in a frame
  std::size_t points;  // of the transform, which zeros fill up
  MelScale scale;
  bool takes_power;  // or else the magnitude
  double (*compress)(double sum);
};

/// Frame f is centred on sample(f * kFrameHop), so `sample` is also asked for negative indexes.
template <class Sample>
Spectrogram mel_spectrogram(const MelRecipe& recipe, int band_count, std::size_t frames,
                            const Sample& sample) {
  const std::vector<MelBand> bands = mel_bands(recipe.scale, band_count, recipe.points);
  std::vector<double> hann(recipe.window);
  for (std::size_t i = 0; i < hann.size(); ++i) {
    const double turns = static_cast<double>(i) / static_cast<double>(hann.size());
    hann[i] = 0.5 - 0.5 * exact::cos(2 * exact::kPi * turns);
  }
  FourierTransform transform(recipe.points);
  std::vector<FourierPoint> points;
  std::vector<double> bins(recipe.points / 2 + 1);
  Spectrogram result{.bands = bands.size(), .values = {}};
  result.values.reserve(frames * bands.size());
  for (std::size_t frame = 0; frame < frames; frame += kFramesAbreast) {
    const std::size_t lanes = std::min(kFramesAbreast, frames - frame);
    points.assign(recipe.points, FourierPoint());
    bool is_silent = true;
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      const auto start =
          static_cast<std::ptrdiff_t>((frame + lane) * kFrameHop) - std::ssize(hann) / 2;
      for (std::ptrdiff_t i = 0; i < std::ssize(hann); ++i) {
        points[i].real[lane] = hann[i] * sample(start + i);
        is_silent = is_silent && points[i].real[lane] == 0;
      }
    }
    if (is_silent) {  // as most of a short sound is, once it is padded
      result.values.insert(result.values.end(), lanes * bands.size(),
                           static_cast<float>(recipe.compress(0)));
      continue;
    }
    transform.apply(points);
    for (std::size_t lane = 0; lane < lanes; ++lane) {
      for (std::size_t i = 0; i < bins.size(); ++i) {
        const double real = points[i].real[lane];
        const double imaginary = points[i].imaginary[lane];
        const double power = real * real + imaginary * imaginary;
        bins[i] = recipe.takes_power ? power : std::sqrt(power);
      }
      for (const MelBand& band : bands) {
        double sum = 0;
        for (std::size_t i = 0; i < band.weights.size(); ++i) {
          sum += band.weights[i] * bins[band.first + i];
        }
        result.values.push_back(static_cast<float>(recipe.compress(sum)));
      }
    }
  }
  return result;
}

}  // namespace

Spectrogram whisper_spectrogram(std::span<const float> samples, std::size_t length, int bands) {
  constexpr double kLn10 = 2.302585092994046;
  const FloatMode float_mode;
  const MelRecipe recipe{400, 400, MelScale::slaney, true, [](double sum) {
                           return (exact::log(std::max(sum, 1e-10)) / kLn10 + 4) / 4;
                         }};
  const auto last = static_cast<std::ptrdiff_t>(length) - 1;
  Spectrogram result = mel_spectrogram(recipe, bands, length / kFrameHop, [&](std::ptrdiff_t i) {
    const std::ptrdiff_t mirrored = i < 0 ? -i : std::min(i, 2 * last - i);
    return mirrored < std::ssize(samples) ? samples[mirrored] : 0;
  });
  const float lowest = *std::ranges::max_element(result.values) - 2;
  for (float& value : result.values) value = std::max(value, lowest);
  return result;
}

Spectrogram gemma4_spectrogram(std::span<const float> samples, int bands) {
  const FloatMode float_mode;
  const MelRecipe recipe{320, 512, MelScale::htk, false,
                         [](double sum) { return exact::log(sum + 1e-3); }};
  const std::size_t frames = samples.empty() ? 0 : (samples.size() - 1) / kFrameHop;
  return mel_spectrogram(recipe, bands, frames,
                         [&](std::ptrdiff_t i) { return i < 0 ? 0 : samples[i]; });
}

}  // namespace lockstep::media
