#include "model/arch/architectures.h"

#include "model/families.h"

namespace lockstep::model {

std::span<const Architecture> architectures() {
  static const std::vector<Architecture> table = [] {
    std::vector<Architecture> rows;
    for (const auto family : kFamilies) {
      for (const Architecture& row : family()) rows.push_back(row);
    }
    return rows;
  }();
  return table;
}

}  // namespace lockstep::model
