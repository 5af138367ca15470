#include "cli/flags.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>
#include "base/strings.h"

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

Apply store_seconds(std::chrono::seconds& target, int least) {
  return [&target, least](const std::string& value) {
    target = std::chrono::seconds(parse_integer(value, least, kMaxCount));
  };
}

Apply append_names(std::vector<std::string>& target) {
  return [&target](std::string_view list) {
    constexpr std::string_view separators = ", \t\r\n";
    const std::size_t count = target.size();
    for (std::size_t begin = 0; (begin = list.find_first_not_of(separators, begin)) != list.npos;) {
      const std::size_t end = std::min(list.find(',', begin), list.size());
      const std::size_t last = list.find_last_not_of(separators, end - 1);
      target.emplace_back(list.substr(begin, last + 1 - begin));
      begin = end;
    }
    if (target.size() == count) fail(ErrorKind::invalid_argument, "the value is empty");
  };
}

std::string_view parse_choice(std::string_view text, const std::vector<std::string_view>& choices) {
  for (const std::string_view choice : choices) {
    if (equal_ignoring_case(text, choice)) return choice;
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
