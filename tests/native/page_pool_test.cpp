#include "runners/cpu/state/page_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "support/system.h"

namespace lockstep::model {
namespace {

using testing::is_resident;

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
  EXPECT_NE(is_resident(addresses[1] + kBytes / 2), false);
  EXPECT_NE(is_resident(addresses[2] + kBytes / 2), true);

  for (cpu::Page& page : pages) {
    page = pool.take();
    EXPECT_EQ(std::ranges::count(addresses, page.data()), 1);
    for (const std::size_t at : kProbes) EXPECT_EQ(page.data()[at], std::byte{0});
  }
}

TEST(PagePool, ReleasesItsSparePagesAndLeavesThoseInUse) {
  constexpr std::size_t kBytes = 300'001;
  cpu::PagePool pool(kBytes);
  cpu::Page kept = pool.take();
  cpu::Page freed = pool.take();
  for (const cpu::Page& page : {kept, freed}) std::memset(page.data(), 1, kBytes);
  freed = {};
  EXPECT_EQ(pool.held_bytes(), 2 * kBytes);
  pool.release_memory();
  EXPECT_EQ(pool.held_bytes(), kBytes);
  EXPECT_EQ(std::count(kept.data(), kept.data() + kBytes, std::byte{1}), std::ptrdiff_t{kBytes});

  const auto take_zeros = [&] {
    cpu::Page page = pool.take();
    EXPECT_EQ(std::count(page.data(), page.data() + kBytes, std::byte{0}), std::ptrdiff_t{kBytes});
    return page;
  };
  freed = take_zeros();
  take_zeros();
  kept = freed = {};
  pool.release_memory();
  EXPECT_EQ(pool.held_bytes(), 0U);
  take_zeros();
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
