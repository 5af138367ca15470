#include "os/hwloc/domains.h"

#include <hwloc.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <map>
#include <set>
#include <system_error>
#include <tuple>
#include <utility>

#include "os/linux/machine.h"
#include "os/machine.h"

namespace lockstep {
namespace {

using ProcessorSet = std::unique_ptr<hwloc_bitmap_s, void (*)(hwloc_bitmap_t)>;

ProcessorSet empty_processor_set() { return {hwloc_bitmap_alloc(), hwloc_bitmap_free}; }

// The first processor of the outermost cache that `core` shares with another core. If there is
// none it is INT_MAX, which puts such cores after the others.
int shared_cache_of(const hwloc_obj* core) {
  int first = INT_MAX;
  for (const hwloc_obj* above = core->parent; above != nullptr; above = above->parent) {
    if (hwloc_obj_type_is_dcache(above->type) != 0 &&
        hwloc_bitmap_isequal(above->cpuset, core->cpuset) == 0) {
      first = hwloc_bitmap_first(above->cpuset);
    }
  }
  return first;
}

}  // namespace

std::vector<Domain> find_domains(hwloc_topology* topology) {
  std::map<std::tuple<int, int, int>, Domain> domains;
  std::set<const hwloc_obj*> counted;
  for (int i = 0; i < hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU); ++i) {
    hwloc_obj* processor = hwloc_get_obj_by_type(topology, HWLOC_OBJ_PU, i);
    const hwloc_obj* core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, processor);
    if (core == nullptr) core = processor;
    const int node = hwloc_bitmap_first(processor->nodeset);
    // hwloc numbers the kinds from the slowest up, and gives -1 if it knows of none.
    const int kind = hwloc_cpukinds_get_by_cpuset(topology, processor->cpuset, 0);
    Domain& domain = domains[{node, -kind, shared_cache_of(core)}];
    domain.node = node;
    domain.cores += counted.insert(core).second ? 1 : 0;
    domain.processors.push_back(static_cast<int>(processor->os_index));
  }
  std::vector<Domain> ordered;
  ordered.reserve(domains.size());
  for (auto& [key, domain] : domains) ordered.push_back(std::move(domain));
  return ordered;
}

bool can_read_topology(const std::filesystem::path& root) {
  constexpr std::uint64_t kAmpleBytes = std::uint64_t{64} << 20;  // hwloc takes a few megabytes
  std::error_code error;
  return std::filesystem::exists(root / "sys/devices/system/cpu/cpu0/topology/thread_siblings",
                                 error) &&
         available_memory(root) >= kAmpleBytes;
}

Topology::Topology(int threads) : threads_(threads), topology_(nullptr, hwloc_topology_destroy) {
  if (threads < 2 * Domain::kMinBoundCores || threads < available_cores() ||
      threads > available_processors() || !can_read_topology()) {
    return;
  }
  hwloc_topology* topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return;
  topology_.reset(topology);
  const ProcessorSet allowed = empty_processor_set();
  // Without the flag, hwloc would move the calling thread to each processor in turn to ask it.
  if (!allowed ||
      hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING) != 0 ||
      hwloc_topology_load(topology) != 0 ||
      hwloc_get_cpubind(topology, allowed.get(), HWLOC_CPUBIND_THREAD) != 0 ||
      hwloc_topology_restrict(topology, allowed.get(), 0) != 0) {
    topology_.reset();
  }
}

Placement Topology::placement() const {
  return place_threads(topology_ ? find_domains(topology_.get()) : std::vector<Domain>(), threads_);
}

void Topology::bind(std::thread& thread, std::span<const int> processors) const {
  if (processors.empty()) return;
  const ProcessorSet set = empty_processor_set();
  const auto add = [&](int processor) { return hwloc_bitmap_set(set.get(), processor) == 0; };
  if (set && std::ranges::all_of(processors, add)) {
    hwloc_set_thread_cpubind(topology_.get(), thread.native_handle(), set.get(), 0);
  }
}

}  // namespace lockstep
