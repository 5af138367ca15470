// The list of the experts that stay in the model's file. It is a part of the plan, so it reads and
// allocates no weights.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "runners/cpu/native_runner.h"
#include "runners/cpu/weights.h"

namespace lockstep::cpu {

struct StoredExpert {
  /// The gate, which may be absent, `up` and `down`. They lie in memory in this order.
  std::array<const Matrix*, 3> matrices;

  std::size_t bytes() const {
    return matrices[0]->bytes() + matrices[1]->bytes() + matrices[2]->bytes();
  }
};

class StoredExperts {
 public:
  /// The experts behind one router, as a range of all().
  struct Group {
    std::size_t first = 0;
    std::size_t count = 0;
  };

  /// Returns the group's number. Blocks that share their matrices get the same one. A row uses
  /// `active` of the experts.
  std::size_t add_group(std::span<const StoredExpert> experts, std::size_t active);

  const std::vector<StoredExpert>& all() const { return experts_; }
  const std::vector<Group>& groups() const { return groups_; }
  const ExpertSizes& sizes() const { return sizes_; }

 private:
  std::vector<StoredExpert> experts_;
  std::vector<Group> groups_;
  ExpertSizes sizes_;
};

}  // namespace lockstep::cpu
