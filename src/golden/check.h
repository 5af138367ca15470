// Computations from seeds, each with the hash that it gives on every machine. The tests and
// `lockstep selftest` both run them. If a change is meant to move a hash, raise kArithmeticVersion,
// so that states cached by older builds are not used.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "kernels/kernels.h"
#include "lockstep/selftest.h"

namespace lockstep::golden {

/// How a model reads its tokens, which must not change a bit.
enum class Reading {
  plain,   // in one step, on one thread
  varied,  // in steps of many rows, a few and one, on one to three threads
};

using Computation = std::function<std::uint64_t(const kernels::Kernels&)>;

struct Check {
  std::string name;
  std::uint64_t golden = 0;
  /// Makes the inputs and does all the work that the instruction sets have in common.
  std::function<Computation()> prepare;
};

/// For work that uses no kernels, and so is done once.
Check check_without_kernels(std::string name, std::uint64_t golden,
                            std::function<std::uint64_t()> compute);

/// Quantising, products, elementary functions and RoPE's frequencies.
std::vector<Check> number_checks();
/// Whole models, with every kind of block.
std::vector<Check> model_checks(Reading reading);
/// Projectors' towers, with every kind of stage.
Check tower_check(Reading reading);
/// What every kind of sampler picks from fixed logits.
Check sampler_check();

/// An Error in a check is its failure, unless memory has run out.
Selftest run_checks(std::span<const Check> checks,
                    std::span<const kernels::Kernels* const> instruction_sets);

}  // namespace lockstep::golden
