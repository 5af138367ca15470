#include "runners/cpu/lora/deltas.h"

#include <algorithm>
#include <stdexcept>
#include <thread>

namespace lockstep::cpu {
namespace {

using kernels::InputBlock;
using kernels::kPanelRows;

/// What a pass can need, if all its rows have different scales of all the adapters.
struct DeltaRoom {
  explicit DeltaRoom(const Plan& plan) {
    if (plan.weights.factors().matrices() == 0) return;
    const std::size_t rows = plan.options.max_step_tokens;
    mixes = rows * plan.products_per_row;
    terms = mixes * plan.weights.factors().most_per_matrix();
    blocks = std::min(rows, Input::kMaxGroupRows) *
             (plan.weights.factors().most_columns() / kernels::kBlockColumns);
  }

  std::size_t mixes = 0;
  std::size_t terms = 0;
  std::size_t blocks = 0;  // for each thread
};

}  // namespace

std::size_t Deltas::bytes(const Plan& plan) {
  const DeltaRoom room(plan);
  return Scratch::bytes<Term>(room.terms) + Scratch::bytes<float>(room.terms * kPanelRows) +
         Scratch::bytes<InputBlock>(room.blocks * plan.threads) + Scratch::bytes<Mix>(room.mixes);
}

Deltas::Deltas(const Plan& plan)
    : spare_blocks_(DeltaRoom(plan).blocks),
      memory_(bytes(plan)),
      terms_(memory_.take<Term>(DeltaRoom(plan).terms)),
      low_(memory_.take<float>(terms_.size() * kPanelRows)),
      spare_(memory_.take<InputBlock>(spare_blocks_ * plan.threads)),
      gathered_mixes_(memory_.take<Mix>(DeltaRoom(plan).mixes)),
      ranges_(plan.weights.factors().matrices()) {
  mixes_.reserve(plan.options.max_step_tokens);
  output_mixes_.reserve(plan.options.max_step_outputs);
}

void Deltas::attach(Pass& pass) {
  const auto is_plain = [](const FeedRows& rows) { return rows.feed->adapters.empty(); };
  if (ranges_.empty() || std::ranges::all_of(pass.feeds, is_plain)) return;
  mixes_.clear();
  output_mixes_.clear();
  for (const FeedRows& rows : pass.feeds) {
    mixes_.insert(mixes_.end(), rows.count(), rows.feed->adapters);
    output_mixes_.insert(output_mixes_.end(), rows.feed->outputs, rows.feed->adapters);
  }
  pass.deltas = this;
  pass.mixes = mixes_;
}

void Deltas::clear() {
  ++loop_;
  term_count_ = low_count_ = 0;
  // The start of the loop publishes these to the pool's threads.
  claimed_.store(0, std::memory_order_relaxed);
  finished_.store(0, std::memory_order_relaxed);
  helpers_.store(0, std::memory_order_relaxed);
}

void Deltas::add(const Input& input, const Matrix& matrix, std::span<const Mix> mixes) {
  if (matrix.factors == nullptr) return;
  const std::size_t begin = term_count_;
  for (std::size_t group = 0; group < input.groups(); ++group) {
    const std::span<const Mix> own = mixes.subspan(input.first_row(group), input.row_count(group));
    for (std::size_t first = 0, end = 0; first < own.size(); first = end) {
      while (end < own.size() && std::ranges::equal(own[end], own[first])) ++end;
      for (const auto& [adapter, scale] : own[first]) {
        for (const Factors& factors : matrix.factors->of(adapter)) {
          if (scale == 0 || factors.scale == 0) continue;
          terms_[term_count_++] = {
              &input,           &factors, group, first, end - first, scale * factors.scale,
              &low_[low_count_]};
          // Two threads that wrote to one cache line would wait for each other.
          low_count_ +=
              kernels::round_up((end - first) * factors.rank, kernels::kCacheLine / sizeof(float));
        }
      }
    }
  }
  ranges_[matrix.factors->index] = {begin, term_count_, loop_};
}

std::span<const Deltas::Term> Deltas::terms_of(const Matrix& matrix, std::size_t group) const {
  const Range& range = ranges_[matrix.factors->index];
  if (range.loop != loop_) {
    throw std::logic_error("a product with LoRA factors is not among its loop's products");
  }
  const std::span<const Term> all = terms_.subspan(range.begin, range.end - range.begin);
  const auto first = std::ranges::lower_bound(all, group, {}, &Term::group);
  return {first, std::ranges::upper_bound(first, all.end(), group, {}, &Term::group)};
}

void Deltas::shrink(const kernels::Kernels& kernels, const Term& term, InputBlock* spare) {
  const Factors& factors = *term.factors;
  const Rows& x = term.input->rows();
  const std::size_t first_row = term.input->first_row(term.group) + term.first;
  const bool is_quantised = formats::is_quantised(factors.type);
  const InputBlock* blocks =
      is_quantised ? term.input->blocks_of(first_row, term.rows, spare) : nullptr;
  alignas(kernels::kCacheLine) float tile[Input::kMaxGroupRows * kPanelRows];
  // Each part is multiplied by the whole panel, which after the first is in the nearest cache.
  for (std::size_t column = 0, part = 0; column < x.width; column += factors.part_columns, ++part) {
    const std::size_t columns = std::min(factors.part_columns, x.width - column);
    if (is_quantised) {
      kernels.multiply_quantised(factors.type, factors.a, columns,
                                 blocks + column / kernels::kBlockColumns * term.rows, term.rows,
                                 tile);
    } else {
      kernels.multiply_floats(factors.type, factors.a, columns, x[first_row] + column, x.stride,
                              term.rows, tile);
    }
    for (std::size_t row = 0; row < term.rows; ++row) {
      const float* products = tile + row * kPanelRows + part * factors.rank;
      float* low = term.low + row * factors.rank;
      if (part == 0) {
        std::copy_n(products, factors.rank, low);
      } else {
        kernels.add_scaled(products, 1, factors.rank, low);
      }
    }
  }
  kernels.scale(term.scale, term.rows * factors.rank, term.low);
}

void Deltas::begin_tile(const kernels::Kernels& kernels, const Matrix& matrix, std::size_t panel,
                        std::size_t group) {
  // A thread comes in here once in a loop, since it leaves only when no term is unclaimed.
  if (claimed_.load(std::memory_order_relaxed) < term_count_) {
    InputBlock* spare = spare_.data() + helpers_++ * spare_blocks_;
    std::size_t done = 0;
    for (std::size_t i = claimed_++; i < term_count_; i = claimed_++, ++done) {
      shrink(kernels, terms_[i], spare);
    }
    finished_ += done;
  }
  for (const Term& term : terms_of(matrix, group)) {
    const std::byte* b = term.factors->b + panel * term.factors->b_panel_bytes;
    for (std::size_t at = 0; at < term.factors->b_panel_bytes; at += kernels::kCacheLine) {
      __builtin_prefetch(b + at, 0, 2);
    }
  }
}

void Deltas::end_tile(const kernels::Kernels& kernels, const Matrix& matrix, std::size_t panel,
                      std::size_t group, float* tile) const {
  const std::span<const Term> terms = terms_of(matrix, group);
  if (terms.empty()) return;
  // Each unfinished term is in the hands of a thread that waits for nothing.
  while (finished_.load(std::memory_order_acquire) < term_count_) std::this_thread::yield();
  for (const Term& term : terms) {
    const Factors& factors = *term.factors;
    kernels.add_thin_product(factors.type, factors.b + panel * factors.b_panel_bytes, factors.rank,
                             term.low, term.rows, tile + term.first * kPanelRows);
  }
}

}  // namespace lockstep::cpu
