#include "sampling/stages/tail_free.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/elementary.h"

namespace lockstep::sampling {
namespace {

// The absolute second differences of some slots' weights, in descending order of weight.
class Curvature {
 public:
  // There are at least three slots.
  Curvature(std::span<const std::int32_t> slots, std::span<const float> weights,
            std::vector<std::uint32_t>& scratch) {
    if (scratch.size() < 2 * weights.size()) scratch.resize(2 * weights.size());
    keys_ = std::span(scratch).first(slots.size());
    for (std::size_t i = 0; i < slots.size(); ++i) {
      keys_[i] = ~std::bit_cast<std::uint32_t>(weights[slots[i]]);
    }
    sort_keys(keys_, std::span(scratch).subspan(slots.size()));
  }

  std::size_t size() const { return keys_.size() - 2; }
  double operator[](std::size_t i) const {
    return std::fabs(weight(i) - 2 * weight(i + 1) + weight(i + 2));
  }

  // The most that lighter weights could add to sum().
  double most_to_come() const { return 2 * weight(size()); }

  double sum() const {
    double sum = 0;
    for (std::size_t i = 0; i < size(); ++i) sum += (*this)[i];
    return sum;
  }

  // The first index from `from` at which the running sum exceeds `limit`, or size().
  std::size_t passes(double limit, std::size_t from) const {
    double sum = 0;
    for (std::size_t i = 0; i < size(); ++i) {
      sum += (*this)[i];
      if (sum > limit && i >= from) return i;
    }
    return size();
  }

 private:
  double weight(std::size_t i) const { return std::bit_cast<float>(~keys_[i]); }

  std::span<std::uint32_t> keys_;
};

}  // namespace

// The cut depends on the sum over all candidates, but the light ones add little to it. So this
// sorts the weights above a floor, and lowers the floor only while the rest could move the cut.
void keep_tail_free(Candidates& candidates, float z, std::size_t min_keep,
                    std::vector<std::uint32_t>& scratch) {
  const std::size_t count = candidates.count();
  if (count < 3) return;
  const std::span<const float> weights = candidates.weights();
  const double flat = 1e-6 * candidates.total();
  for (double floor = (1 - z) / 64;;) {
    std::span<const std::int32_t> slots = candidates.at_least(candidates.max() + exact::log(floor));
    const bool whole = slots.size() > count / 2 || floor < std::numeric_limits<float>::min();
    if (whole) slots = candidates.at_least(kLowestLogit);
    floor /= 8;
    if (slots.size() < 3) continue;
    const Curvature curvature(slots, weights, scratch);
    const double least = curvature.sum();
    if (whole && least <= flat) {
      const double equal_shares = double{z} * static_cast<double>(count - 2);
      const std::size_t cut = std::max(min_keep, static_cast<std::size_t>(equal_shares));
      if (cut < count - 2) candidates.keep_best(cut);
      return;
    }
    const std::size_t cut = curvature.passes(z * least, min_keep);
    if (cut == curvature.size()) {
      if (whole) return;
      continue;
    }
    const double most = least + curvature.most_to_come();
    if (whole || (least > flat && cut == curvature.passes(z * most, min_keep))) {
      return candidates.keep_best(cut);
    }
    floor = std::min(floor, curvature[cut] / 8);
  }
}

}  // namespace lockstep::sampling
