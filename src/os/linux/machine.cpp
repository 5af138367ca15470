#include "os/linux/machine.h"

#include <fmt/format.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <sys/syscall.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "os/machine.h"
#include "os/x86.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Count = std::optional<std::int64_t>;

// The first number of a file, or the number after the word `key`. "max" and -1 give nothing.
Count read_count(const fs::path& path, std::string_view key = {}) {
  std::ifstream in(path);
  in.imbue(std::locale::classic());
  for (std::string word; !key.empty() && in >> word && word != key;) {
  }
  std::int64_t value = 0;
  return in >> value && value >= 0 ? Count(value) : std::nullopt;
}

// The folders of this process's control group and of its ancestors, in versions 1 and 2.
std::vector<fs::path> control_groups(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string id, names, group;
       std::getline(in, id, ':') && std::getline(in, names, ':') && std::getline(in, group);) {
    if (!names.empty() && ("," + names + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    // No folder ends in a slash: libstdc++ frees twice if memory runs out as it appends to one.
    folders.push_back(root / (names.empty() ? "sys/fs/cgroup" : "sys/fs/cgroup/" + controller));
    for (const fs::path& part : fs::path(group).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

// Whole cores only: a thread that is throttled in the middle of a step holds up all the others.
Count core_quota(const fs::path& group) {
  Count quota = read_count(group / "cpu.max");
  Count period = quota ? read_count(group / "cpu.max", std::to_string(*quota)) : std::nullopt;
  if (!quota) {
    quota = read_count(group / "cpu.cfs_quota_us");
    period = read_count(group / "cpu.cfs_period_us");
  }
  return quota && period > 0 ? Count(*quota / *period) : std::nullopt;
}

Count memory_room(const fs::path& group) {
  const bool version2 = fs::exists(group / "memory.max");
  const Count limit = read_count(group / (version2 ? "memory.max" : "memory.limit_in_bytes"));
  // Cached files give way under pressure, so only anonymous memory counts as used.
  const Count used = read_count(group / "memory.stat", version2 ? "anon" : "total_rss");
  return limit ? Count(*limit - used.value_or(0)) : std::nullopt;
}

std::vector<int> allowed_processors() {
  cpu_set_t mask;
  CPU_ZERO(&mask);
  sched_getaffinity(0, sizeof mask, &mask);
  std::vector<int> allowed;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &mask)) allowed.push_back(cpu);
  }
  return allowed;
}

std::int64_t installed_memory() {
  struct sysinfo machine {};
  if (sysinfo(&machine) != 0) return INT64_MAX;
  return static_cast<std::int64_t>(machine.totalram * machine.mem_unit);
}

int within_quota(std::int64_t count, const fs::path& root) {
  for (const fs::path& group : control_groups(root, "cpu")) {
    count = std::min(count, core_quota(group).value_or(count));
  }
  return std::max(1, static_cast<int>(count));
}

}  // namespace

int available_cores(const fs::path& root) {
  std::set<std::int64_t> cores;  // each by its first hardware thread
  for (const int cpu : allowed_processors()) {
    const auto list =
        fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    cores.insert(read_count(root / list).value_or(cpu));
  }
  return within_quota(std::ssize(cores), root);
}

int available_processors(const fs::path& root) {
  return within_quota(std::ssize(allowed_processors()), root);
}

std::uint64_t available_memory(const fs::path& root) {
  constexpr std::int64_t kib = 1024;
  const Count free_kib = read_count(root / "proc/meminfo", "MemAvailable:");
  std::int64_t bytes = free_kib ? *free_kib * kib : installed_memory();
  for (const fs::path& group : control_groups(root, "memory")) {
    bytes = std::min(bytes, memory_room(group).value_or(bytes));
  }
  if (rlimit limit{}; getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
    const std::int64_t mapped = read_count(root / "proc/self/status", "VmSize:").value_or(0) * kib;
    bytes = std::min(bytes, static_cast<std::int64_t>(limit.rlim_cur) - mapped);
  }
  return std::max<std::int64_t>(bytes, 0);
}

int available_cores() { return available_cores("/"); }
int available_processors() { return available_processors("/"); }
std::uint64_t available_memory() { return available_memory("/"); }

ProcessorFeatures processor_features() {
  ProcessorFeatures has;
#if defined(__x86_64__)
  // Older headers lack these: ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  has = x86_features();
  has.amx = has.amx && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#elif defined(__aarch64__)
  // Older headers lack these: AT_HWCAP2, HWCAP_ASIMDDP and HWCAP2_I8MM.
  constexpr unsigned long kMoreCapabilities = 26;
  constexpr unsigned long kDotProduct = 1UL << 20;
  constexpr unsigned long kInt8Matrices = 1UL << 13;
  has.neon_dot = (getauxval(AT_HWCAP) & kDotProduct) != 0;
  has.neon_i8mm = has.neon_dot && (getauxval(kMoreCapabilities) & kInt8Matrices) != 0;
#endif
  return has;
}

int process_id() { return getpid(); }

}  // namespace lockstep
