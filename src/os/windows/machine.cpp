// The cores, memory and instruction sets of a Windows machine.

#include "os/machine.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <numeric>
#include <random>
#include <vector>

#include "os/random.h"
#include "os/windows/win32.h"
#include "os/x86.h"
// This must come after windows.h.
#include <psapi.h>

namespace lockstep {
namespace {

// For each core that this process may use, how many of its hardware threads it may use.
std::vector<int> allowed_threads_by_core() {
  DWORD size = 0;
  GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &size);
  std::vector<std::byte> records(size);
  const auto record_at = [&](std::size_t offset) {
    return reinterpret_cast<SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX*>(records.data() + offset);
  };
  if (!GetLogicalProcessorInformationEx(RelationProcessorCore, record_at(0), &size)) return {1};

  // Processors come in groups of up to 64. A process that has been given an affinity mask is
  // confined to one group, and any other may use them all.
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  GROUP_AFFINITY own{};
  GetThreadGroupAffinity(GetCurrentThread(), &own);

  std::vector<int> threads;
  for (std::size_t offset = 0; offset < size; offset += record_at(offset)->Size) {
    const GROUP_AFFINITY& core = record_at(offset)->Processor.GroupMask[0];
    const KAFFINITY usable =
        allowed == all ? core.Mask : (core.Group == own.Group ? core.Mask & allowed : 0);
    if (usable != 0) threads.push_back(std::popcount(usable));
  }
  return threads.empty() ? std::vector{1} : threads;
}

// A container or a service manager limits a process through the job that it belongs to.
std::uint64_t memory_left_in_job() {
  JOBOBJECT_EXTENDED_LIMIT_INFORMATION job{};
  QueryInformationJobObject(nullptr, JobObjectExtendedLimitInformation, &job, sizeof job, nullptr);
  const DWORD limits = job.BasicLimitInformation.LimitFlags;
  std::uint64_t limit = INT64_MAX;
  if ((limits & JOB_OBJECT_LIMIT_JOB_MEMORY) != 0) limit = job.JobMemoryLimit;
  if ((limits & JOB_OBJECT_LIMIT_PROCESS_MEMORY) != 0) {
    limit = std::min(limit, job.ProcessMemoryLimit);
  }
  PROCESS_MEMORY_COUNTERS own{};
  GetProcessMemoryInfo(GetCurrentProcess(), &own, sizeof own);
  return limit - std::min(limit, own.PagefileUsage);
}

}  // namespace

int available_cores() { return static_cast<int>(allowed_threads_by_core().size()); }

int available_processors() {
  const std::vector<int> threads = allowed_threads_by_core();
  return std::reduce(threads.begin(), threads.end());
}

// Windows lends no memory that it could not store, so its commit limit counts too.
std::uint64_t available_memory() {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  if (!GlobalMemoryStatusEx(&status)) return INT64_MAX;
  return std::min({status.ullAvailPhys, status.ullAvailPageFile, memory_left_in_job()});
}

ProcessorFeatures processor_features() {
  constexpr DWORD64 kTileState = DWORD64{3} << 17;
  ProcessorFeatures has = x86_features();
  has.amx = has.amx && (GetEnabledXStateFeatures() & kTileState) == kTileState;
  return has;
}

std::uint32_t random_word() { return std::random_device()(); }

int process_id() { return static_cast<int>(GetCurrentProcessId()); }

}  // namespace lockstep
