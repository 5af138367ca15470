#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/cache/state.h"
#include "lockstep/branches.h"
#include "sampling/stages/timeline.h"

namespace lockstep::engine {

struct BranchNode {
  Branch self;  // generation 0 marks a free slot
  std::optional<Branch> parent;
  std::vector<Branch> children;
  std::size_t fork_position = 0;

  std::vector<Token> tokens;
  State state;                                // holds all of `tokens`
  std::vector<float> logits;                  // after them, or empty
  std::optional<sampling::Timeline> sampler;  // has accepted the tokens after its prompt
  std::uint64_t last_call = 0;                // finds a branch that one call names twice
};

/// The handles and kinship of one set of branches. Removing a node drops its state, so the caller
/// needs its turn on the runner.
class BranchTree {
 public:
  Branch add(BranchNode node);
  bool contains(Branch branch) const;
  /// Valid until the next add().
  BranchNode& at(Branch branch);
  std::size_t size() const { return nodes_.size() - free_.size(); }

  void remove_subtree(Branch branch);
  void remove_all_but(Branch branch);

 private:
  void release(Branch branch);

  std::vector<BranchNode> nodes_;
  std::vector<std::uint32_t> free_;
};

}  // namespace lockstep::engine
