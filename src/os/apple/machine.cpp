// The cores, memory and instruction sets of a Mac, an iPhone or an iPad.

#include "os/machine.h"

#include <TargetConditionals.h>
#include <mach/mach.h>
#include <sys/sysctl.h>
#include <unistd.h>

#if TARGET_OS_IPHONE
#include <os/proc.h>
#endif

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>

#include "os/random.h"
#include "os/x86.h"

namespace lockstep {
namespace {

// A value has 32 or 64 bits. Both fit, since these machines are little-endian.
std::optional<std::int64_t> system_value(const char* name) {
  std::int64_t value = 0;
  std::size_t size = sizeof value;
  if (sysctlbyname(name, &value, &size, nullptr, 0) != 0) return std::nullopt;
  return value;
}

}  // namespace

// The levels go from the fastest kind of core to the slowest. If there are several, the last is
// the efficiency cores, whose tasks would hold up the end of every loop.
int available_cores() {
  const std::int64_t cores = system_value("hw.physicalcpu").value_or(1);
  const std::int64_t levels = system_value("hw.nperflevels").value_or(1);
  const std::string last = "hw.perflevel" + std::to_string(levels - 1) + ".physicalcpu";
  const std::int64_t slow = levels > 1 ? system_value(last.c_str()).value_or(0) : 0;
  return static_cast<int>(std::max<std::int64_t>(cores - slow, 1));
}

int available_processors() { return static_cast<int>(system_value("hw.logicalcpu").value_or(1)); }

std::uint64_t available_memory() {
#if TARGET_OS_IPHONE
  // iOS ends an app that takes more than this. The simulator sets no limit, and gives 0.
  if (const std::size_t room = os_proc_available_memory(); room > 0) return room;
#endif
  const auto installed = static_cast<std::uint64_t>(system_value("hw.memsize").value_or(INT64_MAX));
  static const mach_port_t host = mach_host_self();
  vm_statistics64_data_t pages{};
  mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
  if (host_statistics64(host, HOST_VM_INFO64, reinterpret_cast<host_info64_t>(&pages), &count) !=
      KERN_SUCCESS) {
    return installed;
  }
  // Cached files and purgeable pages give way under pressure, so they do not count as used.
  const std::uint64_t used = std::uint64_t{pages.internal_page_count} + pages.wire_count +
                             pages.compressor_page_count - pages.purgeable_count;
  return installed - std::min<std::uint64_t>(installed, used * vm_kernel_page_size);
}

ProcessorFeatures processor_features() {
  ProcessorFeatures has;
#if defined(__x86_64__)
  has = x86_features();
  has.amx = false;
#else
  has.neon_dot = system_value("hw.optional.arm.FEAT_DotProd") == 1;
  has.neon_i8mm = has.neon_dot && system_value("hw.optional.arm.FEAT_I8MM") == 1;
#endif
  return has;
}

std::uint32_t random_word() { return arc4random(); }

int process_id() { return getpid(); }

}  // namespace lockstep
