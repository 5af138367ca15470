#include "jinja/numbers.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>

#include "jinja/builtins/characters.h"

namespace lockstep::jinja {
namespace {

constexpr double kIntegerBound = 0x1p126;

// Without the spaces around it, a plus sign, and the underscores between digits.
std::string bare_number(std::string_view text) {
  text = without_trailing_spaces(text.substr(skip_spaces(text, 0)));
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool separates = text[i] == '_' && i > 0 && i + 1 < text.size() && text[i - 1] != '_';
    if (!separates) result += text[i];
  }
  return result;
}

int prefix_base(std::string_view digits) {
  if (digits.size() < 2 || digits[0] != '0') return 10;
  const char letter = static_cast<char>(digits[1] | 0x20);
  return letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
}

}  // namespace

std::optional<Integer> parse_integer(std::string_view text, int base) {
  const std::string bare = bare_number(text);
  std::string_view digits = bare;
  const bool negative = digits.starts_with('-');
  if (negative) digits.remove_prefix(1);
  if (base == 0) base = prefix_base(digits);
  if (base != 10 && base == prefix_base(digits)) digits.remove_prefix(2);
  if (digits.empty() || base < 2 || base > 36) return std::nullopt;
  Integer number = 0;
  for (const char& letter : digits) {
    unsigned digit = 0;
    if (std::from_chars(&letter, &letter + 1, digit, base).ec != std::errc()) return std::nullopt;
    if (static_cast<double>(number) * base > kIntegerBound) return std::nullopt;
    number = number * base + digit;
  }
  return negative ? -number : number;
}

std::optional<double> parse_float(std::string_view text) {
  const std::string bare = bare_number(text);
  double number = 0;
  const auto [end, error] = std::from_chars(bare.data(), bare.data() + bare.size(), number);
  if (error != std::errc() || end != bare.data() + bare.size()) return std::nullopt;
  return number;
}

std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  // fmt changes to an exponent at the same sizes as Python.
  std::string text = fmt::format("{}", number);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

std::string integer_text(Integer number) { return fmt::format("{}", number); }

void check_integer_range(double estimate) {
  if (!(std::abs(estimate) <= kIntegerBound)) {
    fail(ErrorKind::limit_exceeded, "{} is past 2^126, the limit of integers", estimate);
  }
}

Integer truncate_float(double number) {
  check_integer_range(number);
  return static_cast<Integer>(number);
}

}  // namespace lockstep::jinja
