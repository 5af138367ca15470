// A polyphase filter: a sinc under a Kaiser window. Its taps are computed in doubles and rounded to
// floats, and each sample is the kernels' `dot` of the taps and the input, whose order is fixed.

#include "media/resample.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "base/error.h"
#include "base/float_mode.h"
#include "kernels/elementary.h"
#include "kernels/kernels.h"
#include "kernels/logits.h"

namespace lockstep::media {
namespace {

// These three were fitted to soxr's impulse response.
constexpr double kSincCutoff = 0.9568718;  // as a share of the lower Nyquist frequency
constexpr std::int64_t kSincReach = 97;    // to each side, in samples of the lower rate
constexpr double kKaiserBeta = 13.04;

/// For one sample of the lower rate. To interpolate between these errs by about one in a million.
constexpr std::int64_t kMaxSincPhases = 1024;

/// The modified Bessel function I0, of a number whose square is given.
double bessel_of_square(double square) {
  double term = 1;
  double sum = 1;
  for (int k = 1; term > sum * 1e-12; ++k) {
    term *= square * (0.25 / (k * k));
    sum += term;
  }
  return sum;
}

/// Row p holds the taps for an instant that lies p / phases after input sample `reach - 1`. There
/// are `phases + 1` rows of `2 * reach` taps. `ratio` is the lower rate over the input's.
std::vector<float> sinc_taps(double ratio, std::int64_t reach, std::int64_t phases) {
  const double gain = ratio * kSincCutoff / bessel_of_square(kKaiserBeta * kKaiserBeta);
  std::vector<float> taps((phases + 1) * 2 * reach);
  // The filter is symmetric, so the table reads the same from its end.
  for (std::int64_t i = 0; i < (phases + 1) * reach; ++i) {
    const std::int64_t phase = i / (2 * reach);
    const std::int64_t steps = (i % (2 * reach) - (reach - 1)) * phases - phase;
    const double time = ratio * static_cast<double>(steps) / static_cast<double>(phases);
    const double inside = 1 - time * time / (kSincReach * kSincReach);
    if (inside <= 0) continue;
    const double angle = exact::kPi * kSincCutoff * time;
    const double sinc = steps == 0 ? 1 : exact::sin(angle) / angle;
    const double window = bessel_of_square(kKaiserBeta * kKaiserBeta * inside);
    taps[i] = taps[taps.size() - 1 - i] = static_cast<float>(gain * sinc * window);
  }
  return taps;
}

}  // namespace

Sound resample(const Sound& sound, int rate) {
  if (sound.rate <= 0 || rate <= 0) {
    fail(ErrorKind::invalid_argument, "cannot resample from {} Hz to {} Hz", sound.rate, rate);
  }
  if (sound.rate == rate) return sound;
  const FloatMode float_mode;
  const std::int64_t from = sound.rate / std::gcd(sound.rate, rate);
  const std::int64_t to = rate / std::gcd(sound.rate, rate);
  const std::int64_t lower = std::min(from, to);
  const auto divide_up = [](std::int64_t a, std::int64_t b) { return (a + b - 1) / b; };
  const std::int64_t reach = divide_up(kSincReach * from, lower);
  // The usual rates need few phases, and then every instant has taps of its own.
  const std::int64_t phases = std::min(to, divide_up(kMaxSincPhases * lower, from));
  const std::vector<float> taps =
      sinc_taps(static_cast<double>(lower) / static_cast<double>(from), reach, phases);

  const kernels::Kernels& isa = kernels::fastest_kernels();
  const std::int64_t length = std::ssize(sound.samples);
  Sound result{.rate = rate, .samples = std::vector<float>(divide_up(length * to, from))};
  // As in the references, the length is rounded to the nearest, and then filled up with a zero.
  const std::int64_t filtered = (2 * length * to + from) / (2 * from);
  for (std::int64_t i = 0; i < filtered; ++i) {
    const std::int64_t start = i * from / to - (reach - 1);
    const std::int64_t first = std::max<std::int64_t>(start, 0);
    const std::int64_t count = std::min(start + 2 * reach, length) - first;
    const std::int64_t place = i * from % to * phases;
    const float* row = taps.data() + place / to * 2 * reach + (first - start);
    const float* input = sound.samples.data() + first;
    float sample = isa.dot(row, input, count);
    if (place % to != 0) {
      const float share = static_cast<float>(place % to) / static_cast<float>(to);
      sample += share * (isa.dot(row + 2 * reach, input, count) - sample);
    }
    result.samples[i] = sample;
  }
  return result;
}

}  // namespace lockstep::media
