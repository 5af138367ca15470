#include "base/spelling.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/strings.h"

namespace lockstep {
namespace {

template <class Number, class... Base>
std::optional<Number> parse_whole(std::string_view text, Base... base) {
  Number value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

std::string_view without_plus(std::string_view text) {
  return text.substr(text.starts_with('+') && !text.starts_with("+-") ? 1 : 0);
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

bool take_one_of(std::string_view& text, std::string_view letters) {
  if (text.empty() || letters.find(text.front()) == letters.npos) return false;
  text.remove_prefix(1);
  return true;
}

bool spells_nan(std::string_view text) {
  const std::string lower = ascii_lower(text);
  return lower == "nan" ||
         (lower.starts_with("nan(") && lower.ends_with(')') &&
          lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_", 4) == lower.size() - 1);
}

// The double nearest to digits * 10^exponent, unless the number is too large or too small to have
// one. Older libc++ has no from_chars for doubles. Of all that strtod reads, only the decimal point
// depends on the locale, so it is given none.
std::optional<double> nearest_double(std::string digits, std::int64_t exponent) {
  digits.erase(0, digits.find_first_not_of('0'));
  if (digits.empty()) return 0.0;
  // No number halfway between two doubles has more digits, so the rest only break a tie.
  constexpr std::size_t kDecidingDigits = 768;
  if (digits.size() > kDecidingDigits) {
    const bool has_more = digits.find_first_not_of('0', kDecidingDigits) != digits.npos;
    exponent += std::ssize(digits);
    digits.resize(kDecidingDigits);
    if (has_more) digits += '1';
    exponent -= std::ssize(digits);
  }
  digits += 'e' + std::to_string(std::clamp<std::int64_t>(exponent, -2000, 2000));
  const FloatMode mode;
  const double value = std::strtod(digits.c_str(), nullptr);
  if (value == 0 || std::isinf(value)) return std::nullopt;
  return value;
}

std::optional<double> parse_magnitude(std::string_view text) {
  if (equal_ignoring_case(text, "inf") || equal_ignoring_case(text, "infinity")) {
    return std::numeric_limits<double>::infinity();
  }
  if (spells_nan(text)) return std::numeric_limits<double>::quiet_NaN();
  std::string digits(take_digits(text));
  const std::string_view fraction = take_one_of(text, ".") ? take_digits(text) : "";
  digits += fraction;
  std::int64_t exponent = 0;
  if (take_one_of(text, "eE")) {
    const bool negative = text.starts_with('-');
    take_one_of(text, "+-");
    const std::string_view written = take_digits(text);
    if (written.empty()) return std::nullopt;
    constexpr std::int64_t kPastAnyLength = std::int64_t{1} << 56;
    for (const char digit : written) {
      exponent = std::min(exponent * 10 + (digit - '0'), kPastAnyLength);
    }
    if (negative) exponent = -exponent;
  }
  if (digits.empty() || !text.empty()) return std::nullopt;
  return nearest_double(std::move(digits), exponent - std::ssize(fraction));
}

// The fewest insertions, deletions, changes and swaps of neighbours that turn `a` into `b`.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  // These are the last three rows of the table, which has one for each prefix of `a`.
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above = row;
  std::vector<std::size_t> two_above = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    two_above.swap(above);
    above.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t change = a[i - 1] == b[j - 1] ? 0 : 1;
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, above[j - 1] + change});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

std::vector<std::string> lines(std::string_view text) {
  std::vector<std::string> found;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find('\n', start), text.size());
    found.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return found;
}

std::vector<std::string> split_list(std::string_view list, std::string_view separators) {
  std::vector<std::string> items;
  for (const std::string_view item : words(list, separators)) {
    if (!trim(item).empty()) items.emplace_back(trim(item));
  }
  if (items.empty()) fail(ErrorKind::invalid_argument, "the value is empty");
  return items;
}

std::string unescape(std::string_view text) {
  constexpr std::string_view kLetters = "nrt'\"\\";
  constexpr std::string_view kMeanings = "\n\r\t'\"\\";
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    char byte = text[i];
    if (byte == '\\' && i + 1 < text.size()) {
      if (const std::size_t which = kLetters.find(text[i + 1]); which != std::string_view::npos) {
        byte = kMeanings[which];
        i += 1;
      } else if (text[i + 1] == 'x' && i + 3 < text.size()) {
        if (const auto code = parse_whole<unsigned>(text.substr(i + 2, 2), 16)) {
          byte = static_cast<char>(*code);
          i += 3;
        }
      }
    }
    plain += byte;
  }
  return plain;
}

std::optional<double> parse_real(std::string_view text) {
  const bool negative = text.starts_with('-');
  take_one_of(text, "+-");
  const std::optional<double> magnitude = parse_magnitude(text);
  return magnitude && negative ? -*magnitude : magnitude;
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
  return parse_whole<std::int64_t>(without_plus(text));
}

std::int64_t parse_integer(std::string_view text, std::int64_t least, std::int64_t most) {
  const std::optional<std::int64_t> value = parse_integer(text);
  if (value && *value >= least && *value <= most) return *value;
  fail(ErrorKind::invalid_argument, "the value is '{}'; expected an integer from {} to {}", text,
       least, most);
}

std::string_view parse_choice(std::string_view text, const std::vector<std::string_view>& choices) {
  for (const std::string_view choice : choices) {
    if (equal_ignoring_case(text, choice)) return choice;
  }
  fail(ErrorKind::invalid_argument, "the value is '{}'; expected one of {}", text,
       fmt::join(choices, ", "));
}

std::string_view closest_spelling(std::string_view text,
                                  const std::vector<std::string_view>& choices) {
  // One slip for every three letters, up to three.
  std::size_t least = std::min<std::size_t>(text.size() / 3, 3) + 1;
  std::string_view closest;
  for (const std::string_view choice : choices) {
    if (text.size() >= choice.size() + least) continue;
    const std::size_t distance = edit_distance(ascii_lower(text), ascii_lower(choice));
    if (distance >= least) continue;
    least = distance;
    closest = choice;
  }
  return closest;
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (; !text.empty(); text.remove_prefix(1)) {
    unsigned char byte = 0;
    const bool is_escape = text.size() > 2 && text[0] == '%' &&
                           std::from_chars(&text[1], &text[2] + 1, byte, 16).ptr == &text[2] + 1;
    decoded += is_escape ? static_cast<char>(byte) : text[0];
    if (is_escape) text.remove_prefix(2);
  }
  return decoded;
}

}  // namespace lockstep
