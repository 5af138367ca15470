// What the tests need of Linux and glibc.

#include <gtest/gtest.h>
#include <malloc.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <clocale>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "os/file.h"
#include "support/system.h"

// The sanitizers' allocators define this.
extern "C" [[gnu::weak]] std::size_t
__sanitizer_get_current_allocated_bytes();  // NOLINT(bugprone-reserved-identifier)

namespace lockstep::testing {

std::size_t count_threads() { return list_folder("/proc/self/task").size(); }

void use_one_heap() { mallopt(M_ARENA_MAX, 1); }

std::size_t heap_bytes() {
  if (__sanitizer_get_current_allocated_bytes) return __sanitizer_get_current_allocated_bytes();
  // glibc counts the freed blocks in a thread's cache as in use, and which thread frees a block is
  // up to chance. So this fills the cache, which holds a few blocks of each size up to about 1 KiB.
  for (std::size_t size = 24; size <= 1032; size += 16) {
    const std::vector<std::vector<char>> blocks(64, std::vector<char>(size));
  }
  const struct mallinfo2 heap = mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

std::optional<std::size_t> address_space_pages() {
  if (__sanitizer_get_current_allocated_bytes) return std::nullopt;
  std::size_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  // The extent of the heap varies with its holes, and heap_bytes() counts what it holds.
  return pages - mallinfo2().arena / static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
}

std::optional<bool> is_resident(const std::byte* address) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::byte* start = address - reinterpret_cast<std::uintptr_t>(address) % page;
  unsigned char flags = 0;
  EXPECT_EQ(mincore(const_cast<std::byte*>(start), page, &flags), 0);
  return (flags & 1) != 0;
}

bool cleans_up_after_a_kill() { return true; }

bool reports_folder_changes() { return true; }

const char* set_decimal_comma(const char* locales) {
  setenv("LOCPATH", locales, 1);
  const char* name = std::setlocale(LC_ALL, "de_DE");
  unsetenv("LOCPATH");
  return name == nullptr ? nullptr : "de_DE";
}

WakeChannel::WakeChannel() : reader_(eventfd(0, EFD_NONBLOCK)), writer_(reader_) {}

}  // namespace lockstep::testing
