// In a build without hwloc, the system's scheduler places every thread.

#include "os/topology.h"

namespace lockstep {

Topology::Topology(int threads) : threads_(threads), topology_(nullptr, nullptr) {}

Placement Topology::placement() const { return place_threads({}, threads_); }

void Topology::bind(std::thread& /*thread*/, std::span<const int> /*processors*/) const {}

}  // namespace lockstep
