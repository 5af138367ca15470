// Linux's control groups and affinity masks.

#include "os/linux/machine.h"

#include <gtest/gtest.h>
#include <sched.h>

#include <string>
#include <thread>
#include <vector>

#include "os/thread_pool.h"
#include "support/files.h"

namespace lockstep {
namespace {

using testing::TempDir;

TEST(Machine, ObeysAnAncestorsQuotaInBothVersions) {
  const TempDir v2;
  v2.write("proc/self/cgroup", "0::/pod/app\n");
  v2.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n");
  v2.write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(available_memory(v2.path()), 8000U * 1024);
  v2.write("sys/fs/cgroup/pod/cpu.max", "150000 100000\n");
  v2.write("sys/fs/cgroup/pod/memory.max", "5000\n");
  v2.write("sys/fs/cgroup/pod/memory.stat", "file 3000\nanon 1000\n");
  EXPECT_EQ(available_cores(v2.path()), 1);
  EXPECT_EQ(available_processors(v2.path()), 1);
  EXPECT_EQ(available_memory(v2.path()), 4000U);

  const TempDir v1;
  v1.write("proc/self/cgroup", "4:memory:/job\n3:cpu,cpuacct:/job\n");
  v1.write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  v1.write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  v1.write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "7000\n");
  EXPECT_EQ(available_cores(v1.path()), 1);
  EXPECT_EQ(available_memory(v1.path()), 7000U);
}

TEST(Machine, CountsSiblingsAsOneCoreAndObeysAffinity) {
  cpu_set_t mask;
  ASSERT_EQ(sched_getaffinity(0, sizeof mask, &mask), 0);
  const TempDir root;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &mask)) continue;
    root.write(
        "sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/topology/thread_siblings_list",
        "0-1023\n");
  }
  EXPECT_EQ(available_cores(root.path()), 1);
  EXPECT_EQ(available_processors(root.path()), CPU_COUNT(&mask));

  std::thread([&] {
    CPU_ZERO(&mask);
    CPU_SET(sched_getcpu(), &mask);
    ASSERT_EQ(sched_setaffinity(0, sizeof mask, &mask), 0);
    EXPECT_EQ(available_processors(root.path()), 1);
    EXPECT_EQ(ThreadPool().size(), 1);
  }).join();
}

TEST(ThreadPool, KeepsWithinTheCallersMaskAndLeavesItAlone) {
  const auto own_mask = [] {
    cpu_set_t mask{};
    EXPECT_EQ(sched_getaffinity(0, sizeof mask, &mask), 0);
    return mask;
  };
  const cpu_set_t before = own_mask();
  ThreadPool pool;
  std::vector<cpu_set_t> masks(1000);
  pool.for_each(masks.size(), [&](std::size_t i, int) { masks[i] = own_mask(); });
  const cpu_set_t after = own_mask();
  EXPECT_TRUE(CPU_EQUAL(&before, &after));
  for (cpu_set_t& mask : masks) {
    CPU_OR(&mask, &mask, &before);
    ASSERT_TRUE(CPU_EQUAL(&mask, &before));
  }
}

}  // namespace
}  // namespace lockstep
