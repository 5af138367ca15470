#include "media/resize.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "base/float_mode.h"
#include "kernels/elementary.h"

namespace lockstep::media {
namespace {

/// Scaling across turns this many rows on their side at a time, so that it too can treat all the
/// bytes of a run alike, in a loop that compilers vectorise.
constexpr std::size_t kStripRows = 32;
constexpr std::size_t kStripBytes = 3 * kStripRows;

double filter_radius(Filter filter) {
  return filter == Filter::bilinear ? 1 : filter == Filter::bicubic ? 2 : 3;
}

double lanczos_sinc(double x) { return x == 0 ? 1 : exact::sin(x * exact::kPi) / (x * exact::kPi); }

double filter_weight(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= filter_radius(filter)) return 0;
  if (filter == Filter::bilinear) return 1 - x;
  if (filter == Filter::lanczos) return lanczos_sinc(x) * lanczos_sinc(x / 3);
  return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : ((-0.5 * x + 2.5) * x - 4) * x + 2;
}

/// The fixed-point weights that make each new pixel of one side from a run of old ones.
class ResizeTaps {
 public:
  ResizeTaps(int from, int to, Filter filter) {
    const double scale = static_cast<double>(from) / to;
    const double reach = filter_radius(filter) * std::max(scale, 1.0);
    const double narrowing = 1 / std::max(scale, 1.0);
    std::vector<double> real;
    for (int i = 0; i < to; ++i) {
      const double centre = scale * (i + 0.5);
      const auto edge = [&](double place) {
        return static_cast<std::size_t>(std::clamp<double>(std::floor(place + 0.5), 0, from));
      };
      const std::size_t first = edge(centre - reach);
      const std::size_t end = edge(centre + reach);
      runs_.push_back({first, real.size(), end - first});
      double total = 0;
      for (std::size_t j = first; j < end; ++j) {
        const double distance = static_cast<double>(j) - centre + 0.5;
        total += real.emplace_back(filter_weight(filter, distance * narrowing));
      }
      for (double& weight : std::span(real).last(runs_.back().count)) weight /= total;
    }
    // The weights get as many bits as the largest of them leaves room for.
    const double largest = *std::max_element(real.begin(), real.end());
    while (bits_ < 22 && std::ldexp(largest, bits_ + 1) + 0.5 < 32768) ++bits_;
    for (const double weight : real) {
      weights_.push_back(
          static_cast<std::int16_t>(std::ldexp(weight, bits_) + (weight < 0 ? -0.5 : 0.5)));
    }
  }

  /// Writes `count` bytes, at most kStripBytes, of new line `line`. Old lines are `stride` apart.
  void blend(std::size_t line, const std::uint8_t* old, std::size_t stride, std::size_t count,
             std::uint8_t* out) const {
    const Run run = runs_[line];
    const int bits = bits_;
    std::int32_t sums[kStripBytes];
    std::fill_n(sums, count, 1 << (bits - 1));
    for (std::size_t tap = 0; tap < run.count; ++tap) {
      const std::int16_t weight = weights_[run.offset + tap];
      const std::uint8_t* bytes = old + (run.first + tap) * stride;
      for (std::size_t i = 0; i < count; ++i) sums[i] += weight * std::int16_t{bytes[i]};
    }
    for (std::size_t i = 0; i < count; ++i) {
      out[i] = static_cast<std::uint8_t>(std::min(std::max(sums[i] >> bits, 0), 255));
    }
  }

 private:
  struct Run {
    std::size_t first;   // of the old pixels
    std::size_t offset;  // in weights_
    std::size_t count;
  };

  std::vector<Run> runs_;
  std::vector<std::int16_t> weights_;
  int bits_ = 1;
};

Picture blank_picture(int width, int height) {
  return {width, height, std::vector<std::uint8_t>(std::size_t{3} * width * height)};
}

Picture resize_across(const Picture& picture, int width, Filter filter) {
  const ResizeTaps taps(picture.width, width, filter);
  Picture result = blank_picture(width, picture.height);
  const auto height = static_cast<std::size_t>(picture.height);
  const auto from = static_cast<std::size_t>(picture.width);
  const auto to = static_cast<std::size_t>(width);
  std::vector<std::uint8_t> strip(from * kStripBytes);  // [column, row, channel]
  std::uint8_t column[kStripBytes];
  for (std::size_t top = 0; top < height; top += kStripRows) {
    const std::size_t rows = std::min(kStripRows, height - top);
    const std::uint8_t* in = picture.rgb.data() + 3 * top * from;
    std::uint8_t* turned = strip.data();
    std::uint8_t* out = result.rgb.data() + 3 * top * to;
    for (std::size_t x = 0; x < from; ++x) {
      for (std::size_t y = 0; y < rows; ++y) {
        std::memcpy(turned + x * kStripBytes + 3 * y, in + 3 * (y * from + x), 3);
      }
    }
    for (std::size_t x = 0; x < to; ++x) {
      taps.blend(x, turned, kStripBytes, kStripBytes, column);
      for (std::size_t y = 0; y < rows; ++y) std::memcpy(out + 3 * (y * to + x), column + 3 * y, 3);
    }
  }
  return result;
}

Picture resize_down(const Picture& picture, int height, Filter filter) {
  const ResizeTaps taps(picture.height, height, filter);
  Picture result = blank_picture(picture.width, height);
  const std::size_t stride = std::size_t{3} * picture.width;
  for (std::size_t y = 0; y < static_cast<std::size_t>(height); ++y) {
    for (std::size_t x = 0; x < stride; x += kStripBytes) {
      taps.blend(y, &picture.rgb[x], stride, std::min(kStripBytes, stride - x),
                 &result.rgb[y * stride + x]);
    }
  }
  return result;
}

}  // namespace

Picture resize(const Picture& picture, int width, int height, Filter filter) {
  const FloatMode float_mode;
  if (width == picture.width) {
    return height == picture.height ? picture : resize_down(picture, height, filter);
  }
  Picture narrowed = resize_across(picture, width, filter);
  if (height == picture.height) return narrowed;
  return resize_down(narrowed, height, filter);
}

}  // namespace lockstep::media
