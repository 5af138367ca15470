#include "engine/branches/branch_tree.h"

#include <atomic>
#include <bit>

#include "base/error.h"

namespace lockstep::engine {

Branch BranchTree::add(BranchNode node) {
  // Counted over all sets, so that one set's handle is stale in another.
  static std::atomic<std::uint64_t> generations = 0;
  if (free_.empty()) {
    free_.reserve(std::bit_ceil(nodes_.size() + 1));  // so that removing a node cannot fail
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
  std::vector<Branch> doomed = {branch};
  for (std::size_t i = 0; i < doomed.size(); ++i) {
    const std::vector<Branch>& children = at(doomed[i]).children;
    doomed.insert(doomed.end(), children.begin(), children.end());
  }
  if (const std::optional<Branch> parent = at(branch).parent) {
    std::erase(at(*parent).children, branch);
  }
  for (const Branch each : doomed) release(each);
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
