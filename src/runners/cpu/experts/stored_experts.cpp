#include "runners/cpu/experts/stored_experts.h"

#include <algorithm>

namespace lockstep::cpu {

std::size_t StoredExperts::add_group(std::span<const StoredExpert> experts, std::size_t active) {
  std::size_t bytes = 0;
  for (const StoredExpert& expert : experts) {
    bytes += expert.bytes();
    sizes_.largest = std::max(sizes_.largest, expert.bytes());
  }
  sizes_.per_token += bytes / experts.size() * active;
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    const auto known = std::span(experts_).subspan(groups_[i].first, groups_[i].count);
    if (std::ranges::equal(known, experts, {}, &StoredExpert::matrices, &StoredExpert::matrices)) {
      return i;
    }
  }
  sizes_.all += bytes;
  groups_.push_back({experts_.size(), experts.size()});
  experts_.insert(experts_.end(), experts.begin(), experts.end());
  return groups_.size() - 1;
}

}  // namespace lockstep::cpu
