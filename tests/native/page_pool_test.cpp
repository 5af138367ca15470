#include "runners/cpu/state/page_pool.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <vector>

namespace lockstep::model {
namespace {

bool is_resident(std::byte* address) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  unsigned char flags = 0;
  EXPECT_EQ(mincore(address - reinterpret_cast<std::uintptr_t>(address) % page, page, &flags), 0);
  return (flags & 1) != 0;
}

TEST(PagePool, GivesBackWhatIsFreedPastItsSparePagesAndTakesItAgainAsZeros) {
  constexpr std::size_t kBytes = cpu::PagePool::kMaxSpareBytes / 2;
  constexpr std::size_t kProbes[] = {0, kBytes / 2, kBytes - 1};
  cpu::PagePool pool(kBytes);
  std::vector<cpu::Page> pages(3);
  std::vector<std::byte*> addresses;
  for (cpu::Page& page : pages) {
    page = pool.take();
    for (const std::size_t at : kProbes) page.data()[at] = std::byte{1};
    addresses.push_back(page.data());
  }
  for (cpu::Page& page : pages) page = {};
  EXPECT_EQ(pool.used_bytes(), 0U);
  EXPECT_TRUE(is_resident(addresses[1] + kBytes / 2));
  EXPECT_FALSE(is_resident(addresses[2] + kBytes / 2));

  for (cpu::Page& page : pages) {
    page = pool.take();
    EXPECT_EQ(std::ranges::count(addresses, page.data()), 1);
    for (const std::size_t at : kProbes) EXPECT_EQ(page.data()[at], std::byte{0});
  }
}

TEST(PagePool, CopiesAndClearsEveryByteOnManyThreads) {
  constexpr std::size_t kBytes = 300'001;
  ThreadPool threads(3);
  cpu::PagePool pool(kBytes);
  const cpu::Page page = pool.take(&threads);
  for (std::size_t i = 0; i < kBytes; ++i) page.data()[i] = static_cast<std::byte>(1 + i % 251);
  cpu::Page copy = page;
  pool.unshare(copy, &threads);
  const std::byte* address = copy.data();
  ASSERT_NE(address, page.data());
  EXPECT_TRUE(std::equal(address, address + kBytes, page.data()));

  copy = {};
  copy = pool.take(&threads);
  ASSERT_EQ(copy.data(), address);
  EXPECT_EQ(std::count(address, address + kBytes, std::byte{0}), std::ptrdiff_t{kBytes});
}

TEST(PagePool, TouchingAheadLeavesEarlierPagesAlone) {
  constexpr std::size_t kBytes = 1'500'000;
  ThreadPool threads(2);
  cpu::PagePool pool(kBytes);
  std::vector<cpu::Page> pages(7);
  const std::vector<std::byte> ones(kBytes, std::byte{1});
  for (cpu::Page& page : pages) {
    page = pool.take(&threads);
    std::memcpy(page.data(), ones.data(), kBytes);
  }
  for (const cpu::Page& page : pages) EXPECT_EQ(std::memcmp(page.data(), ones.data(), kBytes), 0);
}

}  // namespace
}  // namespace lockstep::model
