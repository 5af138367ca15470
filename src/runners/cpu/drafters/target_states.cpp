#include "runners/cpu/drafters/target_states.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep::cpu {

Fuser::Fuser(Plan& plan, const model::Fusion& fusion)
    : layers_(fusion.layers),
      linear_(plan.weights.add(fusion.linear)),
      norm_(plan.weights.add(fusion.norm)) {
  for (const model::Norm& norm : fusion.tap_norms) tap_norms_.push_back(&plan.weights.add(norm));
  for (const int layer : layers_) plan.depends_on(layer);
}

std::size_t Fuser::scratch_bytes(std::size_t rows) const {
  return Rows::bytes(rows, linear_.columns) + Input::bytes(rows, linear_.columns) +
         Rows::bytes(rows, linear_.rows);
}

Taps Fuser::take_taps(const Pass& own) const {
  return {layers_, own.scratch.take_rows(own.positions.size(), linear_.columns)};
}

Rows Fuser::fuse(const Pass& own, const Taps& taps) const {
  const Input input(own, taps.states, [&](std::size_t row) {
    float* part = taps.states[row];
    for (const Normaliser* norm : tap_norms_) {
      norm->apply(own.kernels, part, part);
      part += norm->width;
    }
  });
  const Rows fused = own.scratch.take_rows(taps.states.count, linear_.rows);
  project(own, input, {{linear_, {fused}}});
  if (norm_) {
    own.for_each_row(fused.count,
                     [&](std::size_t row) { norm_.apply(own.kernels, fused[row], fused[row]); });
  }
  return fused;
}

// A window of two keeps the position before the next.
CarriedRows::CarriedRows(Plan& plan, std::size_t width)
    : width_(width), group_(plan.state.kv_groups.size()) {
  plan.state.kv_groups.push_back({.window = 2,
                                  .page_bytes = kernels::kPagePositions * width * sizeof(float),
                                  .is_drafters = true});
}

float* CarriedRows::at(const FeedRows& feed, std::size_t position) const {
  std::byte* page = feed.sequence->kv(group_).page(position / kernels::kPagePositions);
  return reinterpret_cast<float*>(page) + position % kernels::kPagePositions * width_;
}

void CarriedRows::copy_previous(const FeedRows& feed, std::size_t index, Rows rows,
                                float* out) const {
  const int length = feed.sequence->length();
  if (index > 0) {
    std::copy_n(rows[feed.first_row + index - 1], width_, out);
  } else if (length > feed.sequence->kv(group_).first_held()) {
    std::copy_n(at(feed, length - 1), width_, out);
  } else {
    std::fill_n(out, width_, 0.0F);
  }
}

void CarriedRows::keep(const FeedRows& feed, std::size_t index, const float* row) const {
  std::copy_n(row, width_, at(feed, feed.sequence->length() + index));
}

void CarriedRows::keep(const Pass& own, Rows rows) const {
  own.for_each_row(rows.count, [&](std::size_t row) {
    const FeedRows& feed = own.feed_of(row);
    keep(feed, row - feed.first_row, rows[row]);
  });
}

void embed_before_step(const Network& network, const Pass& own, Rows out) {
  try {
    network.embed(own, out);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::out_of_memory) throw;
    for (std::size_t row = 0; row < out.count; ++row) std::fill_n(out[row], out.width, 0.0F);
  }
}

void store_keys_and_values(const Network& network, const Pass& own, Rows x) {
  std::span<const Residual> blocks = network.blocks();
  while (!blocks.empty() && !blocks.back().writes_state()) blocks = blocks.first(blocks.size() - 1);
  if (blocks.empty()) return;
  for (const Residual& block : blocks.first(blocks.size() - 1)) block.add_to(own, x);
  const Scratch::Scope scope(own.scratch);
  blocks.back().body().run(own, blocks.back().read(own, x), {});
}

}  // namespace lockstep::cpu
