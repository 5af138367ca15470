#include "options/table.h"

#include <fmt/ranges.h>

#include "base/spelling.h"
#include "base/utf8.h"
#include "lockstep/options.h"

namespace lockstep::options {
namespace {

template <class... Types>
bool holds(ConstValue value) {
  return (std::holds_alternative<const Types*>(value) || ...);
}

bool is_size(ConstValue value) { return holds<std::uint64_t, std::optional<std::uint64_t>>(value); }

std::string value_name_of(const Option& option, ConstValue value) {
  if (!option.value_name.empty()) return std::string(option.value_name);
  if (!option.choices.empty()) return fmt::to_string(fmt::join(option.choices, "|"));
  if (is_size(value)) return "MIB";
  if (holds<int, std::optional<int>, std::int64_t>(value)) return "N";
  if (holds<float>(value)) return "X";
  if (holds<std::chrono::seconds>(value)) return "SECONDS";
  return option.form == TextForm::json ? "JSON" : "TEXT";
}

/// The option's help, followed by its default unless that is off or empty.
std::string help_of(const Option& option, ConstValue initial) {
  const Json value = write_value(option, initial);
  if (value.empty() || value == "" || value == false) return std::string(option.help);
  return fmt::format("{} Default: {}", option.help,
                     value.is_string()  ? value.get<std::string>()
                     : is_size(initial) ? std::to_string(value.get<std::uint64_t>() / kMiB)
                                        : dump_json(value));
}

/// The whole text of a file, or its items if it has one on each line.
Strings texts_in_file(const Option& option, const std::string& path, std::string_view bytes) {
  const TextForm form = option.form;
  const bool is_lines = form == TextForm::script_lines || form == TextForm::quoted_lines;
  std::string text = clean_text(bytes, path, is_lines ? LoneCr::ends_line : LoneCr::is_text);
  if (option.refuses_empty_file &&
      (form == TextForm::prompt ? std::string_view(text) : trim(text)).empty()) {
    fail(ErrorKind::invalid_file, "{} is empty", path == "-" ? "standard input" : path);
  }
  const bool drops_newline = form == TextForm::prompt || form == TextForm::name_or_json;
  if (drops_newline && text.ends_with('\n')) text.pop_back();
  if (form != TextForm::quoted_lines) return {text};
  Strings items;
  for (const std::string& line : lines(text)) {
    std::string_view item = trim(line);
    // Quotes around a whole line let it start or end with a space. Any other quote is text.
    if (item.size() >= 2 && item.starts_with('"') && item.ends_with('"')) {
      item = item.substr(1, item.size() - 2);
    }
    if (!item.empty()) items.emplace_back(item);
  }
  return items;
}

}  // namespace

Flags flags_of(const Option& option, ConstValue initial, ReadFile read_file,
               const SetFromText& set) {
  Flags flags;
  const auto add = [&](const std::vector<std::string_view>& names, std::string value_name,
                       std::string help, decltype(Flag::apply) apply) {
    if (names.empty()) return;
    flags.push_back({fmt::to_string(fmt::join(names, ",")), std::move(value_name), std::move(help),
                     std::move(apply), std::string(option.group), false, option.name});
  };
  std::vector<std::string_view> plain;
  std::vector<std::string_view> negated;
  for (const std::string_view name : words(option.flags)) {
    (name.starts_with("--no-") ? negated : plain).push_back(name);
  }
  const std::string help = help_of(option, initial);
  if (holds<bool>(initial)) {
    add(plain, "", help, [set](const std::string&) { set(Strings{"true"}); });
    add(negated, "",
        plain.empty() ? fmt::format("Turns this off: {}", option.help)
                      : fmt::format("The opposite of {}.", plain.front()),
        [set](const std::string&) { set(Strings{"false"}); });
  } else {
    add(plain, value_name_of(option, initial), help, [set](const std::string& text) {
      set({&text, 1});
    });
  }
  add(words(option.file_flags), "FILE",
      plain.empty() ? help : fmt::format("Reads {} from a file.", plain.back()),
      [=](const std::string& path) { set(texts_in_file(option, path, read_file(path))); });
  return flags;
}

}  // namespace lockstep::options
