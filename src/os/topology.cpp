#include "os/topology.h"

#include <cstddef>

namespace lockstep {
namespace {

// Adds as few teams as will hold the threads, of about equal size.
void add_teams(int threads, const std::vector<int>& processors, Placement& placement) {
  const int teams = (threads + Placement::kMaxTeamThreads - 1) / Placement::kMaxTeamThreads;
  for (int team = 0; team < teams; ++team) {
    placement.teams.push_back({(threads + team) / teams, processors});
  }
}

}  // namespace

Placement place_threads(std::span<const Domain> domains, int threads) {
  std::vector<int> counts;
  int placed = 0;
  std::ptrdiff_t processors = 0;
  for (const Domain& domain : domains) {
    counts.push_back(domain.cores);
    placed += domain.cores;
    processors += std::ssize(domain.processors);
  }
  Placement placement;
  if (domains.size() < 2 || threads < placed || threads > processors) {
    add_teams(threads, {}, placement);
    return placement;
  }
  // Threads beyond one for each core go round the domains that have hardware threads to spare.
  for (std::size_t i = 0; placed < threads; i = (i + 1) % domains.size()) {
    if (counts[i] == std::ssize(domains[i].processors)) continue;
    ++counts[i];
    ++placed;
  }
  const std::vector<int> anywhere;
  for (std::size_t i = 0; i < domains.size(); ++i) {
    const Domain& domain = domains[i];
    add_teams(counts[i], domain.cores >= Domain::kMinBoundCores ? domain.processors : anywhere,
              placement);
    if (i > 0 && domain.node != domains[i - 1].node) ++placement.nodes;
  }
  return placement;
}

}  // namespace lockstep
