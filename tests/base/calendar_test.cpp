#include "base/calendar.h"

#include <gtest/gtest.h>

#include <array>
#include <ctime>
#include <random>

#include "support/errors.h"

namespace lockstep {
namespace {

constexpr std::int64_t kFirstSecond = -62'135'596'800, kLastSecond = 253'402'300'799;

TEST(Calendar, GivesTheSameTextOnEverySystem) {
  constexpr std::int64_t kSunday = 1'609'650'429;  // 3 January 2021, in ISO's last week of 2020.
  EXPECT_EQ(format_utc(kRfc3339, kSunday), "2021-01-03T05:07:09Z");
  EXPECT_EQ(format_utc("%c|%x|%r|%F", kSunday),
            "Sun Jan  3 05:07:09 2021|01/03/21|05:07:09 AM|2021-01-03");
  EXPECT_EQ(format_utc("%G %g %V %U %W %u %w %j", kSunday), "2020 20 53 01 00 7 0 003");
  EXPECT_EQ(format_utc("%-d %_m %0e %^B %#a %#p %6Y %8A %Ey", kSunday),
            "3  1 03 JANUARY SUN am 002021   Sunday 21");
  EXPECT_EQ(format_utc("%s %z %Z %% %Q %Ed 語 %", kSunday), "1609650429 +0000 GMT % %Q %Ed 語 %");
  EXPECT_EQ(format_utc(kRfc3339, -1), "1969-12-31T23:59:59Z");
  EXPECT_EQ(format_utc(kRfc3339, 951'782'400), "2000-02-29T00:00:00Z");
  EXPECT_EQ(format_utc(kRfc3339, kFirstSecond), "1-01-01T00:00:00Z");
  EXPECT_EQ(format_utc(kRfc3339, kLastSecond), "9999-12-31T23:59:59Z");
}

TEST(Calendar, RefusesAYearPastFourDigits) {
  for (const std::int64_t seconds : {kFirstSecond - 1, kLastSecond + 1, INT64_MIN, INT64_MAX}) {
    EXPECT_TRUE(testing::fails_with([&] { format_utc("%Y", seconds); }, ErrorKind::invalid_argument,
                                    {"is not a date"}));
  }
}

#if defined(__GLIBC__)
std::string glibc_time(const std::string& format, std::time_t seconds) {
  std::tm parts{};
  gmtime_r(&seconds, &parts);
  std::array<char, 256> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format.c_str(), &parts)};
}

TEST(Calendar, AgreesWithGlibcOnEveryDirectiveAndFlag) {
  std::mt19937_64 random(7);
  for (const char* flags : {"", "-", "_", "0", "^", "#", "^#", "-0", "0_", "_-"}) {
    for (const char* width : {"", "1", "3", "12"}) {
      for (const char* modifier : {"", "E", "O"}) {
        for (char letter = '!'; letter <= '~'; ++letter) {
          const std::string format = std::string("[%") + flags + width + modifier + letter + "]";
          const auto seconds =
              kFirstSecond + static_cast<std::int64_t>(random() % (kLastSecond - kFirstSecond));
          // glibc's %s reads the time as a local one, and its %z fills the sign to the width too.
          // Templates get neither from here.
          if (letter == 's' || letter == 'z') continue;
          ASSERT_EQ(format_utc(format, seconds), glibc_time(format, seconds))
              << format << " at " << seconds;
        }
      }
    }
  }
}

TEST(Calendar, AgreesWithGlibcOnTheWeeksAroundEachNewYear) {
  const std::string format = "%c %j %G %g %V %U %W %u %w %I %l %p";
  constexpr std::int64_t kDay = 86'400, kYear = 31'556'952;
  for (int year = 0; year < 140; ++year) {
    for (int day = -8; day <= 8; ++day) {
      const std::int64_t seconds = year * kYear + day * kDay;
      ASSERT_EQ(format_utc(format, seconds), glibc_time(format, seconds));
    }
  }
}
#else
TEST(Calendar, AgreesWithGlibcOnEveryDirectiveAndFlag) {
  GTEST_SKIP() << "the C library is not glibc";
}
#endif

}  // namespace
}  // namespace lockstep
