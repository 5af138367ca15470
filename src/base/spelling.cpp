#include "base/spelling.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <numeric>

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
