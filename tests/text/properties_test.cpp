// What `\p{...}` matches is the same with every version of PCRE2.
#include "text/properties.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/error.h"
#include "text/pattern.h"
#include "text/stand_ins.h"
#include "text/unicode.h"

namespace lockstep::text {
namespace {

bool has_member(std::string_view name, char32_t code) {
  const std::vector<CodeRange> ranges = property_members(name, BareScript::own_characters).value();
  return std::any_of(ranges.begin(), ranges.end(),
                     [&](CodeRange range) { return range.first <= code && code <= range.last; });
}

bool pattern_takes(std::string_view source, char32_t code) {
  const Pattern pattern = Pattern::regex(source);
  const std::string text = to_utf8(code);
  return Matches(pattern, text).next().has_value();
}

/// Leaves out the planes that are empty or for private use.
void append_public(CodeRange range, std::string& out) {
  for (const CodeRange part :
       {CodeRange{0, 0xD7FF}, CodeRange{0xE000, 0x33FFF}, CodeRange{0xE0000, 0xE0FFF}}) {
    const char32_t last = std::min(range.last, part.last);
    for (char32_t code = std::max(range.first, part.first); code <= last; ++code)
      append_character(code, out);
  }
}

std::string public_planes() {
  std::string text;
  append_public({0, 0x10FFFF}, text);
  return text;
}

TEST(Properties, StayAtUnicode14) {
  EXPECT_TRUE(has_member("han", 0x3134A));
  EXPECT_FALSE(has_member("han", 0x31350));  // It came with Unicode 15.
  EXPECT_TRUE(has_member("sc=unknown", 0x31350));
  EXPECT_FALSE(has_member("alphabetic", 0x363));  // These two came with Unicode 16.
  EXPECT_FALSE(has_member("scx=latn", 0xB7));
  EXPECT_TRUE(has_member("scx=hani", 0x3002));
  EXPECT_FALSE(has_member("han", 0x3002));
  EXPECT_TRUE(has_member("^han", 0x3002));
  EXPECT_FALSE(has_member("^han", 0xD800));
  for (const char* name : {"kawi", "sc=emoji", "age=greek", "bc=", "", "^"}) {
    EXPECT_FALSE(property_members(name, BareScript::own_characters)) << name;
  }
}

TEST(Properties, AreThoseOfPcre2AtUnicode14) {
  if (pcre2_unicode_version() != kPropertiesVersion) {
    GTEST_SKIP() << "PCRE2 is at Unicode " << pcre2_unicode_version();
  }
  const std::string text = public_planes();
  for (const std::string name : {"latin", "scx=deva", "^han", "ahex", "bc=al"}) {
    std::string found, expected;
    const EcmaPattern pattern("\\p{" + name + "}+", "a property");
    for (auto run = pattern.search(text); run; run = pattern.search(text, run->end)) {
      expected += text.substr(run->begin, run->end - run->begin);
    }
    const auto ranges = property_members(name, BareScript::with_extensions).value();
    for (const CodeRange& range : ranges) {
      append_public(range, found);
    }
    EXPECT_TRUE(found == expected) << name;
  }
}

TEST(Properties, OfTokenizerPatternsAreFixed) {
  EXPECT_TRUE(pattern_takes(R"(\p{Katakana})", 0x30FC));
  EXPECT_FALSE(pattern_takes(R"(\p{Katakana})", 0x323));  // It came with Unicode 16.
  EXPECT_TRUE(pattern_takes(R"([^\s\P{^Katakana}])", 0x323));
  EXPECT_FALSE(pattern_takes(R"(\P{Any})", 'a'));
  EXPECT_TRUE(pattern_takes(R"(\p{Cn})", 0x323B0));  // It came with Unicode 17.
  EXPECT_THROW(Pattern::regex(R"(\p{Kawi})"), Error);

  const std::string text = public_planes();
  const Pattern pattern = Pattern::regex(
      R"(\p{Han}+|\p{Lu}+|\p{Ll}+|\p{L}+|\p{Mn}+|\p{M}+|\d+|\p{N}+|\p{P}+|\p{S}+|\s+|\p{Cn}+)");
  std::uint64_t hash = 0;
  Matches matches(pattern, text);
  while (const auto found = matches.next()) {
    hash = (hash * 1'000'003 + found->begin) * 1'000'003 + found->end;
  }
  EXPECT_EQ(hash, 0x897DC1F36460AE37U);
}

TEST(StandIns, KeepToTheRangesOfThePattern) {
  // These are the only code points that some PCRE2 still takes as unassigned.
  const AgreedRuns agreed{{Category::cn, {{0x383, 0x383}, {0x38B, 0x38B}, {0x82E, 0x82F}}}};
  const auto stand_in = [&](char32_t code, std::string_view pattern) -> std::uint32_t {
    return nearest_agreed(code, agreed, named_characters(pattern));
  };
  EXPECT_EQ(stand_in(0x38B, R"(\p{L})"), 0x38BU);
  EXPECT_EQ(stand_in(0x378, R"(\p{L})"), 0x383U);
  EXPECT_EQ(stand_in(0x7FC, R"(\p{L})"), 0x38BU);  // The nearer one is longer in UTF-8.
  EXPECT_EQ(stand_in(0x380, R"([\x{370}-\x{37F}])"), 0x383U);
  EXPECT_EQ(stand_in(0x378, R"([\x{370}-\x{37F}])"), 0x378U);
  EXPECT_EQ(stand_in(0x378, "[\u0370-\u037F]"), 0x378U);
}

TEST(StandIns, FindWhatThisPcre2AgreesOn) {
  const AgreedRuns agreed = find_agreed_runs();
  EXPECT_TRUE(nearest_agreed(U'é', agreed, {}) == U'é');
  // This mark came with Unicode 15.
  EXPECT_EQ(nearest_agreed(0xECE, agreed, {}) == 0xECE, pcre2_unicode_version() >= 15);
  // This mark came with Unicode 16.
  EXPECT_EQ(nearest_agreed(0x897, agreed, {}) == 0x897, pcre2_unicode_version() < 16);
}

}  // namespace
}  // namespace lockstep::text
