#include <gtest/gtest.h>
#include <sched.h>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/utf8.h"
#include "os/file.h"
#include "os/linux/machine.h"
#include "os/machine.h"
#include "os/thread_pool.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep {
namespace {

using testing::fails_with;
using testing::TempDir;

TEST(TextFile, DropsByteOrderMarkAndCarriageReturns) {
  const TempDir dir;
  const auto path = dir.write("моделі 2/a.txt", "\xEF\xBB\xBFone\r\n\r\ntwo\rthree\r\n");
  EXPECT_EQ(read_text_file(path, 100), "one\n\ntwo\nthree\n");
  EXPECT_EQ(clean_text("\ra\r\r\nb\r", "text"), "\na\n\nb\n");
  EXPECT_EQ(clean_text("\ra\r\r\nb\r", "text", LoneCr::is_text), "\ra\r\nb\r");
}

TEST(TextFile, NamesWhatIsWrong) {
  const TempDir dir;
  const auto path = dir.write("latin.txt", "caf\xE9");
  EXPECT_TRUE(fails_with([&] { read_text_file(path, 9); }, ErrorKind::invalid_file,
                         {"latin.txt", "not UTF-8"}));
  EXPECT_TRUE(fails_with([&] { read_file(path, 3); }, ErrorKind::limit_exceeded, {"3 bytes"}));
  EXPECT_TRUE(fails_with([&] { read_file(dir / "no", 3); }, ErrorKind::not_found, {"/no"}));
}

TEST(AtomicFile, KeepsTheOldFileUntilCommitted) {
  const TempDir dir;
  const auto path = dir.write("state", "old");
  const auto bytes = std::as_bytes(std::span("new", 3));
  AtomicFile(path).write(bytes);
  EXPECT_EQ(read_file(path, 9), "old");
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
  EXPECT_EQ(read_file(path, 9), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir.path()), {}), 1);
}

TEST(Json, KeepsKeyOrderAndTheLastDuplicate) {
  EXPECT_EQ(dump_json(parse_json(R"({"z":1,"a":[1.0,null,{}],"z":[]})", "text")),
            R"({"z":[],"a":[1.0,null,{}]})");
}

TEST(Json, RefusesBadSyntaxAndDeepNesting) {
  EXPECT_TRUE(fails_with([] { parse_json("{\n]", "body"); }, ErrorKind::invalid_argument,
                         {"body", "line 2"}));
  EXPECT_TRUE(fails_with([] { parse_json(std::string(100000, '['), "body"); },
                         ErrorKind::limit_exceeded, {"256"}));
}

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

}  // namespace
}  // namespace lockstep
