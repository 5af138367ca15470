#include "cli/config_file.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/spelling.h"
#include "base/strings.h"
#include "os/file.h"

namespace lockstep::cli {
namespace {

constexpr std::size_t kMaxConfigBytes = std::size_t{1} << 20;

/// A flag's name without its dashes. Letter case does not matter, and `_` is `-`.
std::string config_key(std::string_view name) {
  std::string key = ascii_lower(name.substr(std::min(name.find_first_not_of('-'), name.size())));
  std::ranges::replace(key, '_', '-');
  return key;
}

const Flag* flag_with_key(const Flags& flags, std::string_view key) {
  for (const Flag& flag : flags) {
    for (const std::string_view name : words(flag.names, ",")) {
      if (name.starts_with('-') && config_key(name) == key) return &flag;
    }
  }
  return nullptr;
}

std::string why_unknown_key(const Flags& flags, const std::string& key, std::string_view scope) {
  std::vector<std::string_view> known;
  for (const Flag& flag : flags) {
    for (const std::string_view name : words(flag.names, ",")) {
      if (name.starts_with("--")) known.push_back(name.substr(2));
    }
  }
  const std::string_view near = closest_spelling(key, known);
  return fmt::format("{:.80} is not a setting of {}{}", key, scope,
                     near.empty() ? "" : fmt::format("; did you mean {}?", near));
}

std::optional<bool> read_switch(std::string_view value) {
  const std::string word = ascii_lower(value);
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

bool set_same_option(const Flag& a, const Flag& b) {
  return a.option.empty() ? a.names == b.names : a.option == b.option;
}

}  // namespace

ConfigFile::ConfigFile(std::string path) : path_(std::move(path)) {
  int number = 0;
  bool is_common = true;
  for (const std::string& whole : lines(read_text_file(path_, kMaxConfigBytes))) {
    ++number;
    const std::string_view line = trim(whole);
    if (line.empty() || line.starts_with('#') || line.starts_with(';')) continue;
    if (!line.starts_with('[')) {
      (is_common ? common_ : sections_.back().entries).push_back(read_entry(number, line));
      continue;
    }
    const std::string_view name = line.ends_with(']') ? trim(line.substr(1, line.size() - 2)) : "";
    if (name.empty()) fail_at(number, "expected a model's name in brackets, alone on its line");
    is_common = name == "*";
    if (!is_common) sections_.push_back({.line = number, .name = std::string(name)});
  }
}

/// Its messages never repeat a value, which may be a secret.
ConfigFile::Entry ConfigFile::read_entry(int line, std::string_view text) const {
  const std::size_t equals = text.find('=');
  const std::string_view name = trim(text.substr(0, equals));
  if (name.empty() || name.find_first_of(" \t:") != std::string_view::npos) {
    fail_at(line, "expected name = value");
  }
  Entry entry{.line = line, .key = config_key(name), .has_value = equals != std::string_view::npos};
  if (!entry.has_value) return entry;
  const std::string_view spaced = text.substr(equals + 1);
  std::string_view value = trim(spaced);
  const bool is_quoted = value.size() >= 2 && value.front() == value.back() &&
                         (value.front() == '"' || value.front() == '\'');
  if (is_quoted) {
    value = value.substr(1, value.size() - 2);
  } else if (std::ranges::any_of(std::initializer_list<std::string_view>{" #", "\t#", " ;", "\t;"},
                                 [&](std::string_view mark) { return contains(spaced, mark); })) {
    // Either guess could silently change a key or a prompt.
    fail_at(line, "put a comment on a line of its own, or quotes around a value that has # or ;");
  }
  entry.value = value;
  return entry;
}

void ConfigFile::apply(const Flags& flags, const Flags& overriding) {
  in_force_ = overriding;
  for (const Entry& entry : common_) {
    if (const Flag* flag = apply(entry, flags, overriding, "this command")) {
      in_force_.push_back(*flag);
    }
  }
}

void ConfigFile::apply(const Section& section, const Flags& flags) const {
  for (const Entry& entry : section.entries) apply(entry, flags, {}, "a single model");
}

const Flag* ConfigFile::apply(const Entry& entry, const Flags& flags, const Flags& overriding,
                              std::string_view scope) const {
  const Flag* flag = flag_with_key(flags, entry.key);
  if (flag == nullptr) fail_at(entry.line, why_unknown_key(flags, entry.key, scope));
  const auto is_same = [named = flag](const Flag& given) { return set_same_option(given, *named); };
  if (std::ranges::any_of(overriding, is_same)) return nullptr;

  std::string value = entry.value;
  const std::optional<bool> is_on = entry.has_value ? read_switch(value) : true;
  if (flag->value_name.empty() || (flag->value_name.starts_with('[') && is_on)) {
    if (!is_on) fail_at(entry.line, fmt::format("{} takes true or false", entry.key));
    value.clear();
    if (!*is_on) {
      flag = flag_with_key(flags,
                           entry.key.starts_with("no-") ? entry.key.substr(3) : "no-" + entry.key);
      // A switch without an opposite is off unless something turns it on.
      if (flag == nullptr && std::ranges::any_of(in_force_, is_same)) {
        fail_at(
            entry.line,
            fmt::format("{} is set for the whole server, and cannot be turned off again; set it "
                        "only where it is wanted",
                        entry.key));
      }
      if (flag == nullptr) return nullptr;
    }
  } else if (!entry.has_value) {
    fail_at(entry.line,
            fmt::format("{0} needs a value, as in {0} = {1}", entry.key, flag->value_name));
  }
  try {
    apply_typed(*flag, value);
  } catch (const Error& error) {
    fail_at(entry.line, fmt::format("{}: {}", entry.key, error.what()));
  }
  return flag;
}

void ConfigFile::fail_at(int line, std::string_view message) const {
  fail(ErrorKind::invalid_file, "{}:{}: {}", path_, line, message);
}

}  // namespace lockstep::cli
