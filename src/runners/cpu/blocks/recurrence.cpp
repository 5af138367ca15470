#include "runners/cpu/blocks/recurrence.h"

#include <utility>

#include "base/error.h"
#include "formats/transform.h"

namespace lockstep::cpu {
namespace {

// Records lie too far apart for the processor to see the pattern.
constexpr std::size_t kRecordsAhead = 6;

void prefetch(const float* values, std::size_t count) {
  for (std::size_t i = 0; i < count; i += kernels::kCacheLine / sizeof(float)) {
    __builtin_prefetch(values + i);
  }
}

}  // namespace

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

Convolution::Convolution(Plan& plan, const formats::Tensor& kernel, const formats::Tensor& bias)
    : channels_(kernel.rows()),
      taps_(kernel.columns()),
      weights_(plan.weights.add(formats::transpose(kernel))),
      bias_(plan.weights.add(bias)) {}

float* Convolution::apply_with_silu(const Pass& pass, std::span<const float* const> records,
                                    std::size_t offset, std::size_t first, float* history,
                                    Rows out) const {
  for (std::size_t i = 0; i < out.count; ++i) {
    if (i + kRecordsAhead < out.count) prefetch(records[i + kRecordsAhead] + offset, out.width);
    apply(pass, first, out.width, records[i] + offset, history, out[i]);
  }
  for (std::size_t i = 0; i < out.count; ++i) {
    pass.kernels.activate(kernels::Function::silu, out[i], nullptr, out.width, out[i]);
  }
  return history + history_floats(out.width);
}

RowConvolution::RowConvolution(Plan& plan, const formats::Tensor& kernel, std::size_t unit_channels)
    : taps_(kernel.columns()),
      unit_channels_(unit_channels),
      convolution_(plan, kernel),
      recurrence_(plan, StateOwner::layers,
                  {.units = kernels::divide_up(kernel.rows(), unit_channels),
                   .unit_floats = convolution_.history_floats(unit_channels),
                   .record_floats = kernel.rows()}) {
  if (plan.is_encoder || unit_channels > model::kMaxHeadSize) {
    fail(ErrorKind::unsupported, "a convolution needs a decoder, and heads of at most {} values",
         model::kMaxHeadSize);
  }
}

// The extra taps are summed from the newest back, and that sum is added to the kernel's.
void RowConvolution::run(const Pass& pass, Rows x, Rows out, Rows extra_taps) const {
  recurrence_.run(pass, x, [&](const Recurrence::Task& task) {
    const std::size_t first = task.unit * unit_channels_;
    const std::size_t count = std::min(unit_channels_, x.width - first);
    float spare[model::kMaxHeadSize];
    for (std::size_t i = 0; i < task.records.size(); ++i) {
      const float* newest = task.records[i] + first;
      const bool has_extra = task.first_row && extra_taps.width > 0;
      if (has_extra) {
        const float* taps = extra_taps[*task.first_row + i] + task.unit * taps_;
        std::fill_n(spare, count, 0.0F);
        for (std::size_t age = 0; age < taps_; ++age) {
          const float* values = age == 0 ? newest : task.state + (taps_ - 1 - age) * count;
          pass.kernels.add_scaled(values, taps[age], count, spare);
        }
      }
      float* result = task.first_row ? out[*task.first_row + i] + first : spare;
      convolution_.apply(pass, first, count, newest, task.state, result);
      if (has_extra) pass.kernels.add_scaled(spare, 1, count, result);
    }
  });
}

}  // namespace lockstep::cpu
