// Gives memory back on Apple's systems.

#include <malloc/malloc.h>
#include <sys/mman.h>

#include <tuple>

#include "os/address_space.h"
#include "os/posix/extensions.h"

namespace lockstep {

// Apple silicon has no huge pages for a process to ask for.
void prefer_huge_pages(std::span<std::byte> /*pages*/) {}

// Pages that madvise() has freed would still count against the process, so fresh ones replace them.
void return_pages(std::span<std::byte> pages) {
  std::ignore = mmap(pages.data(), pages.size(), PROT_READ | PROT_WRITE,
                     MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, /*fd=*/-1, 0);
}

void fit_allocator_to_address_limit() {}

void return_free_memory() { malloc_zone_pressure_relief(/*zone=*/nullptr, /*goal=*/0); }

}  // namespace lockstep
