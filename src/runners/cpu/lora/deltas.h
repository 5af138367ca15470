// Adds the LoRA adapters' terms to the products of a pass, with no barrier of their own.
//
// A term is b (a x), for one adapter and a run of rows. Every panel of the product needs the whole
// of a x, which would usually make that a loop of its own. Instead, the first threads to start on
// the product's loop share out these small products. Each of the others multiplies its first panel
// meanwhile, which takes as long, and so seldom has to wait for them.
//
// The order of the arithmetic. A row's adapters come in the order of its feed, and each has its
// Factors in the order of the ranks. For each of those,
//
//     t = ((p0 + p1) + ...) * (the feed's scale * the factors' scale)
//     output = fma(b[i], t[i], output)      for each rank i in order
//
// where p0, p1, ... are the usual products of the parts of `a` with their columns of x. The output
// starts as the matrix's own product times its scale, and gets its bias afterwards.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "runners/cpu/plan.h"
#include "runners/cpu/product.h"

namespace lockstep::cpu {

class Deltas {
 public:
  /// For a plan that is complete.
  explicit Deltas(const Plan& plan);
  static std::size_t bytes(const Plan& plan);

  /// If a feed of the pass has adapters, this fills in the pass's `deltas` and `mixes`.
  void attach(Pass& pass);
  /// The mixes of the rows that return logits.
  std::span<const Mix> output_mixes() const { return output_mixes_; }

  // Before a loop of products, on one thread.

  void clear();
  /// `mixes` has an entry for each row of the input. Both must last until the loop ends.
  void add(const Input& input, const Matrix& matrix, std::span<const Mix> mixes);
  /// Room for the mixes of rows that have been gathered, for up to Plan::products_per_row of each.
  std::span<Mix> gathered_mixes() { return gathered_mixes_; }

  // In each of its tasks: begin_tile(), the matrix's own product, and end_tile().

  void begin_tile(const kernels::Kernels& kernels, const Matrix& matrix, std::size_t panel,
                  std::size_t group);
  void end_tile(const kernels::Kernels& kernels, const Matrix& matrix, std::size_t panel,
                std::size_t group, float* tile) const;

 private:
  /// One Factors, for consecutive rows of one group of an input.
  struct Term {
    const Input* input;
    const Factors* factors;
    std::size_t group;
    std::size_t first;  // row, counted within the group
    std::size_t rows;
    float scale;
    float* low;  // t, as [rows][rank]
  };

  /// A matrix's place in `terms_`.
  struct Range {
    std::size_t begin = 0;
    std::size_t end = 0;
    std::uint64_t loop = 0;  // that it was added for
  };

  std::span<const Term> terms_of(const Matrix& matrix, std::size_t group) const;
  // Each of these writes a x to the term's `low`.
  static void shrink_blocks(const kernels::Kernels& kernels, const Term& term,
                            kernels::InputBlock* spare);
  static void shrink_floats(const kernels::Kernels& kernels, const Term& term);

  std::size_t spare_blocks_;  // for each thread
  Scratch memory_;
  std::span<Term> terms_;
  std::span<float> low_;
  std::span<kernels::InputBlock> spare_;
  std::span<Mix> gathered_mixes_;
  std::vector<Mix> mixes_;
  std::vector<Mix> output_mixes_;
  std::vector<Range> ranges_;  // by MatrixFactors::index
  std::uint64_t loop_ = 0;
  std::size_t term_count_ = 0;
  std::size_t low_count_ = 0;

  alignas(kernels::kCacheLine) std::atomic<std::size_t> claimed_ = 0;  // terms
  std::atomic<std::size_t> finished_ = 0;
  std::atomic<std::size_t> helpers_ = 0;  // threads that have taken their part of `spare_`
};

}  // namespace lockstep::cpu
