#include "base/spelling.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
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
  return parse_whole<double>(without_plus(text));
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

}  // namespace lockstep
