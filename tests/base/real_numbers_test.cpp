// Each system's C library has a part in these, so every expected value is written in hexadecimal.

#include <gtest/gtest.h>

#include <bit>
#include <cfenv>
#include <charconv>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <random>

#include "base/float_mode.h"
#include "base/json.h"
#include "base/spelling.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace lockstep {
namespace {

std::optional<std::uint64_t> bits_of_real(std::optional<double> value) {
  return value ? std::optional(std::bit_cast<std::uint64_t>(*value)) : std::nullopt;
}

TEST(RealNumbers, AreRoundedCorrectlyInFlagsAndInJson) {
  const std::string tie = "1.00000000000000011102230246251565404236316680908203125";
  const std::pair<std::string, double> cases[] = {
      {"0.1", 0x1.999999999999ap-4},
      {"-0.0", -0.0},
      {"1e23", 0x1.52d02c7e14af6p+76},
      {"9007199254740993.0", 0x1p53},
      {"9007199254740995.0", 0x1.0000000000002p53},
      {"9007199254740993.000000000000000000001", 0x1.0000000000001p53},
      {"1.7976931348623158e308", 0x1.fffffffffffffp1023},
      {"2.2250738585072011e-308", 0x0.fffffffffffffp-1022},
      {"2.2250738585072012e-308", 0x1p-1022},
      {"2.4703282292062328e-324", 0x1p-1074},
      {"7.4109846876186981e-324", 0x1p-1074},
      {"7.4109846876186982e-324", 0x1p-1073},
      {tie, 1},
      {tie + "1", 0x1.0000000000001p0}};
  for (const auto& [text, value] : cases) {
    EXPECT_EQ(bits_of_real(parse_real(text)), bits_of_real(value)) << text;
    EXPECT_EQ(bits_of_real(parse_json(text, "it").get<double>()), bits_of_real(value)) << text;
  }
  const std::string zeros(30'000, '0');
  EXPECT_EQ(parse_real(tie + zeros), 1.0);
  EXPECT_EQ(parse_real(tie + zeros + "1"), 0x1.0000000000001p0);
  EXPECT_EQ(parse_real("0." + zeros + "25e30001"), 2.5);
  EXPECT_EQ(parse_real("25" + zeros + "e-30001"), 2.5);
}

TEST(RealNumbers, HaveOneSyntax) {
  for (const char* text : {"2.5", "+2.5", ".25e1", "25.E-1", "002.50e+0"}) {
    EXPECT_EQ(parse_real(text), 2.5) << text;
  }
  EXPECT_EQ(parse_real("0e99999999999999999999999"), 0.0);
  EXPECT_EQ(parse_real("-Infinity"), -std::numeric_limits<double>::infinity());
  EXPECT_EQ(parse_real("INF"), std::numeric_limits<double>::infinity());
  for (const char* text : {"nan", "-NaN", "nan()", "nan(a_1)"}) {
    EXPECT_TRUE(std::isnan(parse_real(text).value_or(0))) << text;
  }
  for (const char* text : {"",     ".",      "-",       "e1",     "1e",
                           "1e+",  " 1",     "1 ",      "1,5",    "0x10",
                           "1_0",  "+-1",    "++1",     "1.2.3",  "infin",
                           "nan(", "nan(-)", "1.8e308", "2e-324", "1e99999999999999999999999"}) {
    EXPECT_EQ(parse_real(text), std::nullopt) << text;
  }
}

TEST(RealNumbers, AreReadAsFromCharsReadsThem) {
#if defined(__cpp_lib_to_chars)
  std::mt19937_64 random(3);
  const std::string_view pieces[] = {"0",  "1", "7", "49", "305", "99999999", "12345678901", ".",
                                     "e-", "e", "-", "+",  "E+",  "inf",      "nan",         "()"};
  int accepted = 0;
  for (int i = 0; i < 20'000; ++i) {
    std::string text;
    for (auto count = 1 + random() % 6; count > 0; --count) {
      text += pieces[random() % (i % 2 == 0 ? std::size(pieces) : 10)];
    }
    if (text.starts_with('+')) continue;
    double value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    const bool is_number = error == std::errc() && end == text.data() + text.size();
    const std::optional<double> found = parse_real(text);
    ASSERT_EQ(found.has_value(), is_number) << text;
    if (!is_number || std::isnan(value)) continue;
    ASSERT_EQ(bits_of_real(found), bits_of_real(value)) << text;
    ++accepted;
  }
  EXPECT_GT(accepted, 5000);
#else
  GTEST_SKIP() << "this standard library may lack from_chars for doubles";
#endif
}

TEST(FloatMode, RoundsToNearestAndThenAsTheHostDid) {
  const volatile float one = 1;
  const volatile float little = 0x1p-30F;
  volatile float inside = 0;
  std::fesetround(FE_UPWARD);
  {
    const FloatMode mode;
    inside = one + little;
  }
  const volatile float after = one + little;
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(float{inside}, 1);
  EXPECT_EQ(float{after}, 0x1.000002p0F);
}

TEST(FloatMode, KeepsDenormalsAndThenFlushesThemAsTheHostDid) {
#if defined(__x86_64__)
  constexpr unsigned kFlushInputsAndResults = 0x8040;
  const volatile float least = 0x1p-149F;
  volatile float inside = 0;
  const unsigned before = _mm_getcsr();
  _mm_setcsr(before | kFlushInputsAndResults);
  {
    const FloatMode mode;
    inside = least + least;
  }
  const volatile float after = least + least;
  _mm_setcsr(before);
  EXPECT_EQ(float{inside}, 0x1p-148F);
  EXPECT_EQ(float{after}, 0);
#else
  GTEST_SKIP() << "it sets a register of x86";
#endif
}

}  // namespace
}  // namespace lockstep
