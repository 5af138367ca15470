#pragma once

#include <exception>
#include <span>
#include <vector>

#include "engine/branches/branch_tree.h"
#include "engine/generator.h"

namespace lockstep::engine {

/// Appends runs of tokens to branches, packed into as few passes as the runner allows. Each pass
/// is one turn on the runner, so running requests go on in between.
class BranchDecoder {
 public:
  explicit BranchDecoder(Generator& generator) : generator_(generator) {}

  void begin();
  /// Checks a run and notes it for finish(). An empty one is skipped.
  void add(BranchNode& node, std::span<const Token> tokens);
  /// If a pass fails, each branch is left with the tokens that its state holds. If a
  /// sampler fails, its branch is left without one.
  void finish(Logits logits);

  /// Makes the node's state and logits those of its first `length` tokens.
  void rewind(BranchNode& node, std::size_t length);

 private:
  struct Run {
    BranchNode* node;
    std::span<const Token> rest;
  };

  void prepare(const Generator::Turn& turn);
  void pass(std::span<Run> runs, Logits logits, model::Runner& runner);
  void take(Run& run, std::size_t count);

  Generator& generator_;
  std::uint64_t call_ = 0;
  std::vector<Run> runs_;
  std::vector<model::Feed> feeds_;
  std::exception_ptr sampler_failure_;  // thrown once every branch has its tokens
};

}  // namespace lockstep::engine
