#include "cli/flags.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

namespace lockstep::cli {

Apply store_integer(int& target, int least, int most) {
  return [&target, least, most](const std::string& value) {
    target = parse_integer(value, least, most);
  };
}

Apply append_integers(std::vector<int>& target, int least) {
  return [&target, least](std::string_view list) {
    for (std::size_t begin = 0; begin <= list.size();) {
      const std::size_t end = std::min(list.find(',', begin), list.size());
      target.push_back(parse_integer(list.substr(begin, end - begin), least, kMaxCount));
      begin = end + 1;
    }
  };
}

std::string_view parse_choice(std::string_view text, const std::vector<std::string_view>& choices) {
  const auto same = [](unsigned char a, unsigned char b) {
    return std::tolower(a) == std::tolower(b);
  };
  for (const std::string_view choice : choices) {
    if (std::equal(text.begin(), text.end(), choice.begin(), choice.end(), same)) return choice;
  }
  fail(ErrorKind::invalid_argument, "the value is '{}'; expected one of {}", text,
       fmt::join(choices, ", "));
}

Apply store_choice(std::string& target, std::vector<std::string_view> choices) {
  return [&target, choices = std::move(choices)](const std::string& value) {
    target = parse_choice(value, choices);
  };
}

Flags in_group(const std::string& group, Flags flags) {
  for (Flag& flag : flags) flag.group = group;
  return flags;
}

Flags operator+(Flags first, const Flags& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace lockstep::cli
