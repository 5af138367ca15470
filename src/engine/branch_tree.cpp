#include "engine/branch_tree.h"

#include <atomic>

#include "base/error.h"

namespace lockstep::engine {

Branch BranchTree::add(BranchNode node) {
  // Counted over all sets, so that one set's handle is stale in another.
  static std::atomic<std::uint64_t> generations = 0;
  if (free_.empty()) {
    nodes_.emplace_back();
    free_.push_back(static_cast<std::uint32_t>(nodes_.size() - 1));
  }
  node.self = {.index = free_.back(), .generation = ++generations};
  if (node.parent) at(*node.parent).children.push_back(node.self);
  free_.pop_back();
  BranchNode& slot = nodes_[node.self.index];
  slot = std::move(node);
  return slot.self;
}

bool BranchTree::contains(Branch branch) const {
  return branch.generation != 0 && branch.index < nodes_.size() &&
         nodes_[branch.index].self == branch;
}

BranchNode& BranchTree::at(Branch branch) {
  if (!contains(branch)) {
    fail(ErrorKind::not_found, "branch {} has been pruned, or is not of this set", branch.index);
  }
  return nodes_[branch.index];
}

void BranchTree::remove_subtree(Branch branch) {
  if (const std::optional<Branch> parent = at(branch).parent) {
    std::erase(at(*parent).children, branch);
  }
  for (std::vector<Branch> doomed = {branch}; !doomed.empty();) {
    const Branch next = doomed.back();
    doomed.pop_back();
    doomed.insert(doomed.end(), at(next).children.begin(), at(next).children.end());
    release(next);
  }
}

void BranchTree::remove_all_but(Branch branch) {
  BranchNode& survivor = at(branch);
  survivor.parent.reset();
  survivor.children.clear();
  survivor.fork_position = 0;
  for (const BranchNode& node : nodes_) {
    if (contains(node.self) && node.self != branch) release(node.self);
  }
}

void BranchTree::release(Branch branch) {
  nodes_[branch.index] = {};
  free_.push_back(branch.index);
}

}  // namespace lockstep::engine
