// Reads a Linux machine's domains with hwloc.
#pragma once

#include <filesystem>
#include <vector>

#include "os/topology.h"

namespace lockstep {

/// In the order of the nodes, and within a node with the fastest kind of core first.
std::vector<Domain> find_domains(hwloc_topology* topology);

/// Whether hwloc can read the machine without harm to the process. In a sandbox whose /sys does not
/// describe the cores it writes to the standard error, and it may crash if an allocation fails.
/// `root` is where /proc and /sys are found.
bool can_read_topology(const std::filesystem::path& root = "/");

}  // namespace lockstep
