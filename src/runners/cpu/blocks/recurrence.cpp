#include "runners/cpu/blocks/recurrence.h"

#include <utility>

#include "formats/transform.h"

namespace lockstep::cpu {

Recurrence::Recurrence(Plan& plan, StateOwner owner, Sizes sizes)
    : owner_(owner),
      threads_(plan.threads),
      units_(sizes.units),
      // Whole cache lines, so that no two threads write to one.
      unit_floats_(Scratch::bytes<float>(sizes.unit_floats) / sizeof(float)),
      record_floats_(sizes.record_floats) {
  std::vector<RecurrentGroup>& groups = plan.state.recurrent_groups;
  if (groups.empty() || groups.back().owner != owner) groups.push_back({owner});
  RecurrentGroup& group = groups.back();
  state_offset_ = std::exchange(group.state_floats, group.state_floats + units_ * unit_floats_);
  record_offset_ = std::exchange(group.record_floats, group.record_floats + record_floats_);
  plan.depends_on(units_, unit_floats_, record_floats_);
}

void Recurrence::keep_tentative(const Pass& pass, Rows records) const {
  for (const FeedRows& feed : pass.feeds) {
    const std::size_t first = feed.first_row + feed.count() - feed.feed->tentative;
    for (int i = 0; i < feed.feed->tentative; ++i) {
      std::copy_n(records[first + i], record_floats_, kept_record(feed, i));
    }
  }
}

Convolution::Convolution(Plan& plan, const formats::Tensor& kernel)
    : channels_(kernel.rows()),
      taps_(kernel.columns()),
      weights_(plan.weights.add(formats::transpose(kernel))) {}

}  // namespace lockstep::cpu
