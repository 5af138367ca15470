#include "formats/quant_search.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "formats/block.h"
#include "formats/half.h"

namespace lockstep::formats {
namespace {

// Sums run in four stated lanes, so they vectorise and still have one order on every machine.
using Lanes = float __attribute__((vector_size(16)));
constexpr std::size_t kLanes = 4;

float lane_sum(Lanes lanes) { return (lanes[0] + lanes[1]) + (lanes[2] + lanes[3]); }

// Rounds to nearest in [low, high]. Floats from 2^23 up have no fraction.
template <class T>
T nearest_within(T value, T low, T high) {
  value = value > low ? value : low;
  value = value < high ? value : high;
  return value + 0x1.8p23F - 0x1.8p23F;
}

float inverse_or_zero(float step) { return std::abs(step) > 1e-30F ? 1 / step : 0; }

// The values that codes can take: base + step * level.
struct Grid {
  float step = 0;
  float base = 0;
  float error = std::numeric_limits<float>::infinity();
};

// The values that share a grid. Errors are squared, and count for more on large values, which
// matter more to a model than their share of the squared error suggests.
class Group {
 public:
  Group() = default;
  Group(const BlockForm& form, const float* values)
      : vectors_(form.run / kLanes),
        lowest_(static_cast<float>(-form.zero)),
        highest_(static_cast<float>((1 << form.code_bits) - 1 - form.zero)) {
    std::memcpy(values_, values, form.run * sizeof(float));
    Lanes squares{};
    Lanes low = values_[0];
    Lanes high = values_[0];
    for (std::size_t i = 0; i < vectors_; ++i) {
      squares += values_[i] * values_[i];
      low = values_[i] < low ? values_[i] : low;
      high = values_[i] > high ? values_[i] : high;
    }
    min_ = std::min({low[0], low[1], low[2], low[3]});
    max_ = std::max({high[0], high[1], high[2], high[3]});
    const float scale =
        inverse_or_zero(std::sqrt(lane_sum(squares) / static_cast<float>(form.run)));
    Lanes total{};
    for (std::size_t i = 0; i < vectors_; ++i) {
      weights_[i] = 1 + scale * (values_[i] < 0 ? -values_[i] : values_[i]);
      total += weights_[i];
    }
    total_weight_ = lane_sum(total);
  }

  // A grid through zero. The largest value goes on the side that has one more level.
  Grid fit_centred() const {
    const float extreme = max_ > -min_ ? max_ : min_;
    Grid best;
    for (const float slack : {0.F, 0.35F, -0.35F, 0.7F, -0.7F}) {
      keep_better(best, refit({.step = extreme / (lowest_ + slack)}, Base::fixed));
    }
    return best;
  }

  // A grid with a free start, or one that starts at or below zero.
  enum class Base { fixed, free, not_positive };
  Grid fit_shifted(Base base) const {
    const float low = base == Base::free ? min_ : std::min(min_, 0.F);
    Grid best;
    for (const float below : {-0.3F, 0.F, 0.3F}) {  // in steps past each end of the values
      for (const float above : {-0.4F, 0.F, 0.4F}) {
        const float step = (max_ - low) / (highest_ - below - above);
        keep_better(best, refit({.step = step, .base = low - below * step}, base));
      }
    }
    keep_better(best, refit(best, base));
    return best;
  }

  float error(Grid grid) const {
    const float inverse = inverse_or_zero(grid.step);
    Lanes sum{};
    for (std::size_t i = 0; i < vectors_; ++i) {
      const Lanes miss = values_[i] - grid.base - grid.step * levels(i, grid.base, inverse);
      sum += weights_[i] * miss * miss;
    }
    return lane_sum(sum);
  }

  void write_codes(Grid grid, std::uint8_t* codes) const {
    const float inverse = inverse_or_zero(grid.step);
    for (std::size_t i = 0; i < vectors_; ++i) {
      const Lanes code = levels(i, grid.base, inverse) - lowest_;
      for (std::size_t lane = 0; lane < kLanes; ++lane) {
        codes[i * kLanes + lane] = static_cast<std::uint8_t>(code[lane]);
      }
    }
  }

 private:
  static void keep_better(Grid& best, Grid other) {
    if (other.error < best.error) best = other;
  }

  Lanes levels(std::size_t i, float base, float inverse_step) const {
    return nearest_within((values_[i] - base) * inverse_step, Lanes{} + lowest_,
                          Lanes{} + highest_);
  }

  // Assigns levels on `grid`, then moves the grid to their least-squares fit.
  Grid refit(Grid grid, Base base) const {
    const float inverse = inverse_or_zero(grid.step);
    Lanes sums[5] = {};
    for (std::size_t i = 0; i < vectors_; ++i) {
      const Lanes level = levels(i, grid.base, inverse);
      const Lanes miss = values_[i] - grid.base - grid.step * level;
      const Lanes weighted_level = weights_[i] * level;
      const Lanes weighted_miss = weights_[i] * miss;
      sums[0] += weighted_level;
      sums[1] += weighted_level * level;
      sums[2] += weighted_miss;
      sums[3] += weighted_miss * level;
      sums[4] += weighted_miss * miss;
    }
    const float level = lane_sum(sums[0]);
    const float level_level = lane_sum(sums[1]);
    const float miss = lane_sum(sums[2]);
    const float miss_level = lane_sum(sums[3]);

    float base_move = 0;
    // With nearly equal levels the step and the base cannot be told apart.
    const float determinant = total_weight_ * level_level - level * level;
    if (base != Base::fixed && determinant > total_weight_) {
      base_move = (level_level * miss - level * miss_level) / determinant;
    }
    if (base == Base::not_positive) base_move = std::min(base_move, -grid.base);
    const float step_move = level_level > 0 ? (miss_level - base_move * level) / level_level : 0;
    const float gain = step_move * (miss_level - base_move * level) +
                       base_move * (2 * miss - base_move * total_weight_);
    return {grid.step + step_move, grid.base + base_move, lane_sum(sums[4]) - gain};
  }

  Lanes values_[32 / kLanes];
  Lanes weights_[32 / kLanes];
  std::size_t vectors_;
  float lowest_;  // level
  float highest_;
  float min_;  // value
  float max_;
  float total_weight_;
};

std::uint16_t finite_f16(float value) { return float_to_f16(std::clamp(value, -kMaxF16, kMaxF16)); }

// The multiples of `unit` within one of the nearest to `ideal`.
struct Multiples {
  Multiples(float ideal, float unit, int low, int high) {
    const auto nearest = static_cast<int>(nearest_within(
        ideal * inverse_or_zero(unit), static_cast<float>(low), static_cast<float>(high)));
    first = std::max(nearest - 1, low);
    last = std::min(nearest + 1, high);
  }
  int first;
  int last;
};

void search_plain(const BlockForm& form, const float* values, BlockChoice& choice) {
  const Group group(form, values);
  const Grid grid = form.has_minimum ? group.fit_shifted(Group::Base::free) : group.fit_centred();
  choice.scale = finite_f16(grid.step);
  choice.minimum = finite_f16(grid.base);
  group.write_codes({f16_to_float(choice.scale), f16_to_float(choice.minimum)},
                    choice.codes.data());
}

// Fits each group freely, sizes the block's two units by the largest, and then tries the whole
// multiples of them around each group's fit.
void search_nested(const BlockForm& form, const float* values, BlockChoice& choice) {
  const std::size_t count = choice.codes.size() / form.run;
  const int lowest_scale = form.has_minimum ? 0 : -128;
  const int highest_scale = form.has_minimum ? 63 : 127;
  const int highest_min = form.has_minimum ? 63 : 0;

  Group groups[16];
  Grid ideal[16];
  Grid largest;
  for (std::size_t g = 0; g < count; ++g) {
    groups[g] = Group(form, values + g * form.run);
    ideal[g] = form.has_minimum ? groups[g].fit_shifted(Group::Base::not_positive)
                                : groups[g].fit_centred();
    if (std::abs(ideal[g].step) > std::abs(largest.step)) largest.step = ideal[g].step;
    largest.base = std::min(largest.base, ideal[g].base);
  }
  choice.scale = f16_at_least(largest.step / (form.has_minimum ? highest_scale : lowest_scale));
  choice.minimum = f16_at_least(std::abs(largest.base) / 63);
  const float step_unit = f16_to_float(choice.scale);
  const float base_unit = -f16_to_float(choice.minimum);

  for (std::size_t g = 0; g < count; ++g) {
    const Multiples scales(ideal[g].step, step_unit, lowest_scale, highest_scale);
    const Multiples mins(ideal[g].base, base_unit, 0, highest_min);
    Grid best;
    for (int scale = scales.first; scale <= scales.last; ++scale) {
      for (int min = mins.first; min <= mins.last; ++min) {
        Grid grid{step_unit * static_cast<float>(scale), base_unit * static_cast<float>(min)};
        grid.error = groups[g].error(grid);
        if (grid.error >= best.error) continue;
        best = grid;
        choice.sub_scales[g] = scale;
        choice.sub_minimums[g] = min;
      }
    }
    groups[g].write_codes(best, choice.codes.data() + g * form.run);
  }
}

}  // namespace

BlockChoice search_block(TensorType type, const float* values) {
  BlockChoice choice{};
  (type_info(type).block_values == 32 ? search_plain : search_nested)(block_form(type), values,
                                                                      choice);
  return choice;
}

}  // namespace lockstep::formats
