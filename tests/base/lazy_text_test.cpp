#include "base/lazy_text.h"

#include <gtest/gtest.h>

#include <new>
#include <random>

#include "base/lazy_json.h"

namespace lockstep {
namespace {

struct TextInBothForms {
  LazyText lazy;
  std::string plain;
};

/// Short and long texts, and lazy parts that have lazy parts of their own.
TextInBothForms random_lazy_text(std::mt19937& random, int depth) {
  TextInBothForms text;
  for (auto pieces = random() % 4; pieces > 0; --pieces) {
    if (depth == 0 || random() % 2 == 0) {
      const std::size_t size = random() % 16 == 0 ? LazyText::kBlockBytes : random() % 5;
      const std::string piece(size, static_cast<char>('a' + random() % 26));
      text.lazy += piece;
      text.plain += piece;
      continue;
    }
    std::vector<LazyText> parts(random() % 4);
    for (LazyText& part : parts) {
      TextInBothForms inner = random_lazy_text(random, depth - 1);
      part = std::move(inner.lazy);
      text.plain += inner.plain;
    }
    text.lazy += LazyText(parts.size(), [parts](std::size_t index) { return parts[index]; });
  }
  return text;
}

TEST(LazyText, GivesTheSameTextHoweverItIsRead) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    auto [lazy, plain] = random_lazy_text(random, 3);
    ASSERT_EQ(LazyText(lazy).str(), plain) << seed;
    std::string read;
    while (!lazy.empty()) {
      const std::string_view text = lazy.peek(1 + random() % 9);
      const std::string_view taken = text.substr(0, random() % (text.size() + 2));
      read += taken;
      lazy.drop(taken.size());
    }
    ASSERT_EQ(read, plain) << seed;
    ASSERT_EQ(lazy.held_bytes(), 0U) << seed;
  }
}

TEST(LazyText, WritesOnlyWhatIsAskedFor) {
  std::size_t written = 0;
  LazyText text(1'000'000'000, [&](std::size_t) {
    ++written;
    return "ab";
  });
  EXPECT_EQ(written, 0U);
  EXPECT_EQ(text.peek(5), "ababab");
  EXPECT_EQ(written, 3U);
  EXPECT_FALSE(text.is_written());
}

TEST(LazyText, LosesNothingWhenAPartFails) {
  bool has_failed = false;
  LazyText text = lazy_array(4, [&](std::size_t index) {
    if (index == 2 && !std::exchange(has_failed, true)) throw std::bad_alloc();
    return std::to_string(index);
  });
  EXPECT_THROW(text.peek(100), std::bad_alloc);
  EXPECT_EQ(text.peek(100), "[0,1,2,3]");
}

TEST(LazyObject, WritesWhatTheSameTreeWould) {
  LazyObject object(Json{{"a\"", 1}, {"list", nullptr}, {"nothing", nullptr}});
  object.set("list", lazy_array({"1", lazy_array({}), R"("x")"}));
  object.set("erased", "2");
  object.set("replaced", "3");
  object.fields().erase("erased");
  object.fields()["replaced"] = "é";
  const Json tree = {{"a\"", 1},
                     {"list", Json::array({1, Json::array(), "x"})},
                     {"nothing", nullptr},
                     {"replaced", "é"}};
  EXPECT_EQ(object.text().str(), dump_json(tree));
  EXPECT_EQ(LazyObject().text().str(), "{}");
}

}  // namespace
}  // namespace lockstep
