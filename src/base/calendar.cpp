#include "base/calendar.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>

#include "base/error.h"
#include "base/strings.h"

namespace lockstep {
namespace {

namespace chrono = std::chrono;

constexpr std::array<std::string_view, 7> kWeekdays = {"Sunday",   "Monday", "Tuesday", "Wednesday",
                                                       "Thursday", "Friday", "Saturday"};
constexpr std::array<std::string_view, 12> kMonths = {
    "January", "February", "March",     "April",   "May",      "June",
    "July",    "August",   "September", "October", "November", "December"};
constexpr std::size_t kMaxFieldWidth = 255;

/// The value of a directive. A number is filled to its usual width, unless a flag says otherwise.
struct DateField {
  std::string text;
  std::size_t width = 0;
  char fill = ' ';
};

std::int64_t day_of_year(chrono::sys_days day) {
  return (day - chrono::sys_days(chrono::year_month_day(day).year() / 1 / 1)).count();
}

std::optional<DateField> date_field(char directive, std::int64_t seconds) {
  const chrono::sys_seconds time{chrono::seconds(seconds)};
  const auto day = chrono::floor<chrono::days>(time);
  const chrono::year_month_day date(day);
  const chrono::hh_mm_ss clock(time - day);
  const int year = static_cast<int>(date.year());
  const auto month = static_cast<unsigned>(date.month());
  const unsigned from_sunday = chrono::weekday(day).c_encoding();
  const unsigned from_monday = (from_sunday + 6) % 7;
  const std::int64_t hour = clock.hours().count();
  // ISO 8601 gives a week to the year that holds its Thursday.
  const chrono::sys_days thursday = day + chrono::days(3 - static_cast<int>(from_monday));
  const int week_year = static_cast<int>(chrono::year_month_day(thursday).year());

  const auto number = [](std::int64_t value, std::size_t width, char fill = '0') {
    return DateField{std::to_string(value), width, fill};
  };
  const auto text = [](std::string_view value) { return DateField{std::string(value)}; };
  const auto like = [&](std::string_view format) { return text(format_utc(format, seconds)); };
  // clang-format off
  switch (directive) {
    case 'a': return text(kWeekdays[from_sunday].substr(0, 3));
    case 'A': return text(kWeekdays[from_sunday]);
    case 'b': case 'h': return text(kMonths[month - 1].substr(0, 3));
    case 'B': return text(kMonths[month - 1]);
    case 'c': return like("%a %b %e %T %Y");
    case 'C': return number(year / 100, 1);
    case 'd': return number(static_cast<unsigned>(date.day()), 2);
    case 'D': case 'x': return like("%m/%d/%y");
    case 'e': return number(static_cast<unsigned>(date.day()), 2, ' ');
    case 'F': return like("%Y-%m-%d");
    case 'g': return number(week_year % 100, 2);
    case 'G': return number(week_year, 1);
    case 'H': return number(hour, 2);
    case 'I': return number((hour + 11) % 12 + 1, 2);
    case 'j': return number(day_of_year(day) + 1, 3);
    case 'k': return number(hour, 2, ' ');
    case 'l': return number((hour + 11) % 12 + 1, 2, ' ');
    case 'm': return number(month, 2);
    case 'M': return number(clock.minutes().count(), 2);
    case 'n': return text("\n");
    case 'p': return text(hour < 12 ? "AM" : "PM");
    case 'P': return text(hour < 12 ? "am" : "pm");
    case 'r': return like("%I:%M:%S %p");
    case 'R': return like("%H:%M");
    case 's': return number(seconds, 1, ' ');
    case 'S': return number(clock.seconds().count(), 2);
    case 't': return text("\t");
    case 'T': case 'X': return like("%H:%M:%S");
    case 'u': return number(from_monday + 1, 1);
    case 'U': return number((day_of_year(day) + 7 - from_sunday) / 7, 2);
    case 'V': return number(day_of_year(thursday) / 7 + 1, 2);
    case 'w': return number(from_sunday, 1);
    case 'W': return number((day_of_year(day) + 7 - from_monday) / 7, 2);
    case 'y': return number(year % 100, 2);
    case 'Y': return number(year, 1);
    case 'z': return text("+0000");
    case 'Z': return text("GMT");
    case '%': return text("%");
    default: return std::nullopt;
  }
  // clang-format on
}

// E and O ask for the locale's other calendar or digits, and the C locale has none.
bool takes_modifier(char directive, char modifier) {
  const auto is_one_of = [&](std::string_view all) { return all.find(directive) != all.npos; };
  return modifier == 'E' ? is_one_of("cCnpPrRstTuxXyYzZ%") : !is_one_of("aAcDFxXY");
}

std::string with_flags(DateField field, char directive, std::string_view flags, std::size_t width) {
  if (const std::size_t last = flags.find_last_of("_-0"); last != flags.npos) {
    field.fill = flags[last] == '0' ? '0' : ' ';
    if (flags[last] == '-') field.width = 0;
  }
  const auto is_one_of = [&](std::string_view all) { return all.find(directive) != all.npos; };
  if (contains(flags, "#") && is_one_of("pZ")) {
    field.text = ascii_lower(field.text);
  } else if (contains(flags, "^") ? directive != 'P' : contains(flags, "#") && is_one_of("aAbBh")) {
    field.text = ascii_upper(field.text);
  }
  width = std::max({width, field.width, field.text.size()});
  return std::string(width - field.text.size(), field.fill) + field.text;
}

}  // namespace

std::string format_utc(std::string_view format, std::int64_t seconds) {
  constexpr std::int64_t kYearOne = -62'135'596'800, kYearTenThousand = 253'402'300'800;
  if (seconds < kYearOne || seconds >= kYearTenThousand) {
    fail(ErrorKind::invalid_argument, "{} seconds since 1970 is not a date", seconds);
  }
  std::string text;
  // A directive is a percent sign, flags, a width, a modifier and a letter.
  for (std::size_t start = 0; (start = format.find('%')) != format.npos;) {
    std::size_t end = std::min(format.find_first_not_of("_-0^#", start + 1), format.size());
    const std::string_view flags = format.substr(start + 1, end - start - 1);
    std::size_t width = 0;
    for (; end < format.size() && format[end] >= '0' && format[end] <= '9'; ++end) {
      width = std::min(width * 10 + (format[end] - '0'), kMaxFieldWidth);
    }
    const bool is_modified = end < format.size() && (format[end] == 'E' || format[end] == 'O');
    if (is_modified) ++end;
    if (end == format.size()) break;
    const char letter = format[end];
    text += format.substr(0, start);
    const std::optional<DateField> field = date_field(letter, seconds);
    if (field && (!is_modified || takes_modifier(letter, format[end - 1]))) {
      text += with_flags(*field, letter, flags, width);
    } else {
      // Anything else stands for itself. The flag # still reaches a month's short name.
      const DateField itself{std::string(format.substr(start, end + 1 - start))};
      text += with_flags(itself, letter == 'b' || letter == 'h' ? letter : '%', flags, width);
    }
    format.remove_prefix(end + 1);
  }
  return text.append(format);
}

}  // namespace lockstep
