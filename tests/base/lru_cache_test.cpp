#include "base/lru_cache.h"

#include <gtest/gtest.h>

#include <string>

namespace lockstep {
namespace {

TEST(LruCache, ForgetsWhatWasUsedLongestAgo) {
  LruCache<std::string, int> cache(10);
  cache.add("a", 1, 4);
  cache.add("b", 2, 4);
  EXPECT_EQ(*cache.find("a"), 1);
  cache.add("c", 3, 4);
  EXPECT_EQ(cache.find("b"), nullptr);

  cache.add("a", 4, 6);
  cache.add("too large", 5, 11);
  EXPECT_EQ(cache.find("too large"), nullptr);
  EXPECT_EQ(*cache.find("a"), 4);
  EXPECT_EQ(*cache.find("c"), 3);
  EXPECT_TRUE(cache.erase("c"));
  EXPECT_FALSE(cache.erase("c"));
}

}  // namespace
}  // namespace lockstep
