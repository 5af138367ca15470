// Where a pool's threads run, given the machine's caches, memory nodes and kinds of core.
//
// Lockstep lives in someone else's process, beside other processes, so it binds with care:
//
// - It binds only a pool that has a thread for every core that it may use. A smaller pool would
//   have to choose cores, and two processes would choose the same ones. The system's scheduler sees
//   them both, and already prefers the fastest cores.
// - It binds a worker to a whole domain, never to one core, so the scheduler can still move it away
//   from other work.
// - It never binds the caller's thread, and never leaves that thread's affinity mask.
#pragma once

#include <memory>
#include <span>
#include <thread>
#include <vector>

struct hwloc_topology;

namespace lockstep {

/// Cores of one kind that share a memory node and their outermost cache.
struct Domain {
  /// A smaller domain would pin a thread to one core.
  static constexpr int kMinBoundCores = 2;

  int node = 0;
  int cores = 0;
  std::vector<int> processors;  // the system's numbers of their hardware threads
};

/// A pool's threads, in order, cut into teams. The members of a team are close to each other.
struct Placement {
  static constexpr int kMaxTeamThreads = 8;

  struct Team {
    int threads = 0;
    std::vector<int> processors;  // where its workers may run; empty is anywhere
  };

  std::vector<Team> teams;
  int nodes = 1;  // that the teams are bound to
};

Placement place_threads(std::span<const Domain> domains, int threads);

/// The part of the machine that the calling thread may use, as hwloc describes it. Placement
/// changes only the speed, so whatever cannot be read or bound is left to the scheduler. So is
/// everything on Windows, on Apple's systems and on Android, where hwloc is not used.
class Topology {
 public:
  /// Reading the topology takes milliseconds, so it is read only if such a pool might be bound.
  explicit Topology(int threads);

  Placement placement() const;
  void bind(std::thread& thread, std::span<const int> processors) const;

 private:
  int threads_;
  std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)> topology_;
};

}  // namespace lockstep
