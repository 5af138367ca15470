#include "os/calendar.h"

#include <array>
#include <clocale>
#include <ctime>

#include "base/error.h"

namespace lockstep {

std::string format_utc(std::string_view format, std::int64_t seconds) {
  static const auto c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  const std::time_t time = seconds;
  std::tm parts{};
  if (gmtime_r(&time, &parts) == nullptr) {
    fail(ErrorKind::invalid_argument, "{} seconds since 1970 is not a date", seconds);
  }
  std::array<char, 256> text{};
  return {text.data(),
          strftime_l(text.data(), text.size(), std::string(format).c_str(), &parts, c_locale)};
}

}  // namespace lockstep
