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
    // The zeros that fill up a row's last part are fewer than its own blocks.
    blocks = std::min(rows, Input::kMaxGroupRows) * 2 *
             (plan.weights.factors().most_columns() / kernels::kBlockColumns);
  }

  std::size_t mixes = 0;
  std::size_t terms = 0;
  std::size_t blocks = 0;  // for each thread
};

/// `tile` is one part of the input times the whole panel, of which only that part's ranks count.
void add_part(const float* tile, std::size_t part, std::size_t rows, std::size_t rank, float* low) {
  for (std::size_t row = 0; row < rows; ++row, low += rank) {
    const float* products = tile + row * kPanelRows + part * rank;
    for (std::size_t i = 0; i < rank; ++i) low[i] = part == 0 ? products[i] : low[i] + products[i];
  }
}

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

// The parts of a row's input are multiplied as if they were rows, so the panel is read only once
// and its arithmetic overlaps with that read.
void Deltas::shrink_blocks(const kernels::Kernels& kernels, const Term& term, InputBlock* spare) {
  const Factors& factors = *term.factors;
  const InputBlock* blocks = term.input->blocks(term.group) + term.first;
  const std::size_t stride = term.input->row_count(term.group);
  const std::size_t row_blocks = term.input->rows().width / kernels::kBlockColumns;
  const std::size_t part_blocks = factors.part_columns / kernels::kBlockColumns;
  const std::size_t parts = kernels::divide_up(row_blocks, part_blocks);
  alignas(kernels::kCacheLine) float tile[Input::kMaxGroupRows * kPanelRows];
  for (std::size_t first = 0, rows = 0; first < term.rows; first += rows) {
    rows = std::min(term.rows - first, Input::kMaxGroupRows / parts);
    InputBlock* out = spare;
    for (std::size_t i = 0; i < part_blocks; ++i) {
      for (std::size_t block = i; block < parts * part_blocks; block += part_blocks) {
        for (std::size_t row = first; row < first + rows; ++row) {
          *out++ = block < row_blocks ? blocks[block * stride + row] : InputBlock{};
        }
      }
    }
    kernels.multiply_quantised(factors.type, factors.a, factors.part_columns, spare, parts * rows,
                               tile);
    for (std::size_t part = 0; part < parts; ++part) {
      add_part(tile + part * rows * kPanelRows, part, rows, factors.rank,
               term.low + first * factors.rank);
    }
  }
}

void Deltas::shrink_floats(const kernels::Kernels& kernels, const Term& term) {
  const Factors& factors = *term.factors;
  const Rows& x = term.input->rows();
  const float* first_row = x[term.input->first_row(term.group) + term.first];
  alignas(kernels::kCacheLine) float tile[Input::kMaxGroupRows * kPanelRows];
  for (std::size_t column = 0, part = 0; column < x.width; column += factors.part_columns, ++part) {
    kernels.multiply_floats(factors.type, factors.a,
                            std::min(factors.part_columns, x.width - column), first_row + column,
                            x.stride, term.rows, tile);
    add_part(tile, part, term.rows, factors.rank, term.low);
  }
}

void Deltas::begin_tile(const kernels::Kernels& kernels, const Matrix& matrix, std::size_t panel,
                        std::size_t group) {
  // A thread comes in here once in a loop, since it leaves only when no term is unclaimed.
  if (claimed_.load(std::memory_order_relaxed) < term_count_) {
    InputBlock* spare = spare_.data() + helpers_++ * spare_blocks_;
    std::size_t done = 0;
    for (std::size_t i = claimed_++; i < term_count_; i = claimed_++, ++done) {
      const Term& term = terms_[i];
      if (formats::is_quantised(term.factors->type)) {
        shrink_blocks(kernels, term, spare);
      } else {
        shrink_floats(kernels, term);
      }
      kernels.scale(term.scale, term.rows * term.factors->rank, term.low);
    }
    finished_ += done;
  }
  for (const Term& term : terms_of(matrix, group)) {
    const std::byte* b = term.factors->b + panel * term.factors->b_panel_bytes;
    for (std::size_t at = 0; at < term.factors->b_panel_bytes; at += kernels::kCacheLine) {
      __builtin_prefetch(b + at);
    }
  }
}

void Deltas::end_tile(const kernels::Kernels& kernels, const Matrix& matrix, std::size_t panel,
                      std::size_t group, float* tile) const {
  const std::span<const Term> terms = terms_of(matrix, group);
  if (terms.empty()) return;
  // Each unfinished term is in the hands of a thread that waits for nothing, so the wait is mostly
  // shorter than a call to the system.
  constexpr int kSpinsBeforeYield = 1 << 15;
  for (int spins = 0; finished_.load(std::memory_order_acquire) < term_count_;) {
    if (spins < kSpinsBeforeYield) {
      ++spins;
    } else {
      std::this_thread::yield();
    }
  }
  for (const Term& term : terms) {
    const Factors& factors = *term.factors;
    kernels.add_thin_product(factors.type, factors.b + panel * factors.b_panel_bytes, factors.rank,
                             term.low, term.rows, tile + term.first * kPanelRows);
  }
}

}  // namespace lockstep::cpu
