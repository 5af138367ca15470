// The placement of a pool's threads on machines that hwloc makes up.

#include <gtest/gtest.h>
#include <hwloc.h>

#include <string>

#include "os/hwloc/domains.h"
#include "os/topology.h"
#include "support/files.h"

namespace lockstep {
namespace {

TEST(Topology, IsNotReadInASandboxThatHidesTheCoresNorWithLittleMemory) {
  const testing::TempDir root;
  root.write("proc/meminfo", "MemAvailable: 800000 kB\n");
  root.write("sys/devices/system/cpu/cpu0/online", "1\n");
  EXPECT_FALSE(can_read_topology(root.path()));
  root.write("sys/devices/system/cpu/cpu0/topology/thread_siblings", "3\n");
  EXPECT_TRUE(can_read_topology(root.path()));
  root.write("proc/meminfo", "MemAvailable: 8000 kB\n");
  EXPECT_FALSE(can_read_topology(root.path()));
}

/// A machine in hwloc's synthetic notation. Sets of processors are lists such as "0-3,8".
class MadeUpMachine {
 public:
  explicit MadeUpMachine(const char* description) {
    EXPECT_EQ(hwloc_topology_init(&topology_), 0);
    EXPECT_EQ(hwloc_topology_set_synthetic(topology_, description), 0);
    EXPECT_EQ(hwloc_topology_load(topology_), 0);
  }
  ~MadeUpMachine() {
    hwloc_bitmap_free(set_);
    hwloc_topology_destroy(topology_);
  }
  MadeUpMachine(const MadeUpMachine&) = delete;
  MadeUpMachine& operator=(const MadeUpMachine&) = delete;

  void allow(const char* processors) {
    hwloc_bitmap_list_sscanf(set_, processors);
    EXPECT_EQ(hwloc_topology_restrict(topology_, set_, 0), 0);
  }

  void add_kind(const char* processors, int speed) {
    hwloc_bitmap_list_sscanf(set_, processors);
    EXPECT_EQ(hwloc_cpukinds_register(topology_, set_, speed, 0, nullptr, 0), 0);
  }

  Placement place(int threads) const { return place_threads(find_domains(topology_), threads); }

  /// Each team as its size and, if it is bound, "@" and its processors.
  std::string teams(int threads) {
    std::string text;
    for (const Placement::Team& team : place(threads).teams) {
      hwloc_bitmap_zero(set_);
      for (const int processor : team.processors) hwloc_bitmap_set(set_, processor);
      char list[100] = "";
      hwloc_bitmap_list_snprintf(list, sizeof list, set_);
      text += (text.empty() ? "" : " ") + std::to_string(team.threads);
      if (!team.processors.empty()) text.append("@").append(list);
    }
    return text;
  }

 private:
  hwloc_topology* topology_ = nullptr;
  hwloc_bitmap_t set_ = hwloc_bitmap_alloc();
};

TEST(Placement, BindsAFullPoolToSharedCachesNodeByNode) {
  MadeUpMachine machine("package:2 numa:1 l3:2 l2:4 core:1 pu:2");
  EXPECT_EQ(machine.teams(16), "4@0-7 4@8-15 4@16-23 4@24-31");
  EXPECT_EQ(machine.place(16).nodes, 2);
  EXPECT_EQ(machine.teams(18), "5@0-7 5@8-15 4@16-23 4@24-31");
  EXPECT_EQ(machine.teams(32), "8@0-7 8@8-15 8@16-23 8@24-31");
}

TEST(Placement, LeavesSmallerAndCrowdedPoolsToTheScheduler) {
  MadeUpMachine machine("package:2 numa:1 l3:2 l2:4 core:1 pu:2");
  EXPECT_EQ(machine.teams(1), "1");
  EXPECT_EQ(machine.teams(15), "7 8");
  EXPECT_EQ(machine.place(15).nodes, 1);
  EXPECT_EQ(machine.teams(33), "6 6 7 7 7");
  EXPECT_EQ(MadeUpMachine("l3:1 l2:12 core:1 pu:2").teams(12), "6 6");
}

TEST(Placement, KeepsWithinTheMaskAndNeverBindsToOneCore) {
  MadeUpMachine machine("package:2 numa:1 l3:2 l2:4 core:1 pu:2");
  machine.allow("4-9,16,18,20");
  EXPECT_EQ(machine.teams(6), "2@4-7 1 3@16,18,20");
  EXPECT_EQ(machine.teams(9), "4@4-7 2 3@16,18,20");
}

TEST(Placement, PutsFastCoresFirstAndEfficiencyCoresApart) {
  MadeUpMachine machine("l3:1 l2:16 core:1 pu:2");
  machine.allow("0,2,4,6,8,10,12,14,16,18,20-31");
  machine.add_kind("0,2,4,6,8,10,12,14,16,18", 0);
  machine.add_kind("20-31", 1);
  const std::string slow = " 5@0,2,4,6,8,10,12,14,16,18";
  EXPECT_EQ(machine.teams(16), "6@20-31" + slow + slow);
  EXPECT_EQ(machine.teams(18), "8@20-31" + slow + slow);
}

TEST(Placement, GroupsCoresThatShareNoCacheByNode) {
  EXPECT_EQ(MadeUpMachine("package:2 numa:1 l2:3 core:1 pu:1").teams(6), "3@0-2 3@3-5");
}

}  // namespace
}  // namespace lockstep
