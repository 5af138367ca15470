// Takes memory from Windows, and gives it back.

#include "os/memory.h"

#include <malloc.h>

#include <cstdint>

#include "base/error.h"
#include "os/address_space.h"
#include "os/windows/win32.h"

namespace lockstep {

// Large pages need a privilege that users do not have, so these are ordinary ones. A large block
// still starts where a huge page would, as on other systems.
Memory::Memory(std::size_t bytes) {
  if (bytes == 0) return;
  const std::size_t slack = bytes >= kHugePageBytes ? kHugePageBytes : 0;
  auto* start =
      static_cast<std::byte*>(VirtualAlloc(nullptr, bytes + slack, MEM_RESERVE, PAGE_READWRITE));
  const std::size_t skip =
      slack == 0 ? 0 : -reinterpret_cast<std::uintptr_t>(start) % kHugePageBytes;
  if (start == nullptr || !VirtualAlloc(start + skip, bytes, MEM_COMMIT, PAGE_READWRITE)) {
    if (start != nullptr) VirtualFree(start, 0, MEM_RELEASE);
    fail(ErrorKind::out_of_memory, "cannot allocate {} bytes", bytes);
  }
  mapping_ = {start, bytes + slack};
  bytes_ = mapping_.subspan(skip, bytes);
}

Memory::~Memory() {
  if (!mapping_.empty()) VirtualFree(mapping_.data(), 0, MEM_RELEASE);
}

void discard_pages(std::span<std::byte> bytes) {
  constexpr std::size_t page = 4096;
  const std::size_t skip = -reinterpret_cast<std::uintptr_t>(bytes.data()) % page;
  if (bytes.size() < skip + page) return;
  const std::span<std::byte> pages = bytes.subspan(skip, (bytes.size() - skip) / page * page);
  VirtualAlloc(pages.data(), pages.size(), MEM_RESET, PAGE_READWRITE);
  // Unlocking pages that are not locked takes them out of the working set.
  VirtualUnlock(pages.data(), pages.size());
}

void fit_allocator_to_address_limit() {}

void return_free_memory() { _heapmin(); }

}  // namespace lockstep
