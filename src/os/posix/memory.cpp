// Anonymous mappings on Unix systems.

#include "os/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

#include "base/error.h"
#include "os/posix/extensions.h"

namespace lockstep {

Memory::Memory(std::size_t bytes) {
  if (bytes == 0) return;
  const std::size_t slack = bytes >= kHugePageBytes ? kHugePageBytes : 0;
  void* start = mmap(nullptr, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
                     /*fd=*/-1, 0);
  if (start == MAP_FAILED) fail(ErrorKind::out_of_memory, "cannot allocate {} bytes", bytes);
  mapping_ = {static_cast<std::byte*>(start), bytes + slack};
  const std::size_t skip =
      slack == 0 ? 0 : -reinterpret_cast<std::uintptr_t>(start) % kHugePageBytes;
  bytes_ = mapping_.subspan(skip, bytes);
  // Only whole huge pages, so that the block never holds more than its size.
  if (slack != 0) prefer_huge_pages(bytes_.first(bytes - bytes % kHugePageBytes));
}

Memory::~Memory() {
  if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
}

void discard_pages(std::span<std::byte> bytes) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t skip = -reinterpret_cast<std::uintptr_t>(bytes.data()) % page;
  if (bytes.size() < skip + page) return;
  return_pages(bytes.subspan(skip, (bytes.size() - skip) / page * page));
}

}  // namespace lockstep
