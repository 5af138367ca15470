// What the tests need of macOS.

#include <fcntl.h>
#include <gtest/gtest.h>
#include <libproc.h>
#include <malloc/malloc.h>
#include <unistd.h>

#include <clocale>

#include "support/system.h"

namespace lockstep::testing {

std::size_t count_threads() {
  proc_taskinfo task{};
  EXPECT_GT(proc_pidinfo(getpid(), PROC_PIDTASKINFO, 0, &task, sizeof task), 0);
  return task.pti_threadnum;
}

void use_one_heap() {}

std::size_t heap_bytes() {
  malloc_statistics_t heap{};
  malloc_zone_statistics(nullptr, &heap);
  return heap.size_in_use;
}

std::optional<std::size_t> address_space_pages() { return std::nullopt; }

std::optional<bool> is_resident(const std::byte* /*address*/) { return std::nullopt; }

bool cleans_up_after_a_kill() { return false; }

bool reports_folder_changes() { return false; }

const char* set_decimal_comma(const char* /*locales*/) {
  return std::setlocale(LC_ALL, "de_DE.UTF-8") == nullptr ? nullptr : "de_DE.UTF-8";
}

WakeChannel::WakeChannel() {
  int ends[2] = {-1, -1};
  EXPECT_EQ(pipe(ends), 0);
  fcntl(ends[1], F_SETFL, O_NONBLOCK);
  reader_ = ends[0];
  writer_ = ends[1];
}

}  // namespace lockstep::testing
