#include <fmt/ranges.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "os/file.h"
#include "sampling/param_json.h"
#include "sampling/param_table.h"
#include "sampling/spelling.h"

namespace lockstep::sampling {
namespace {

constexpr std::size_t kMaxParamFileBytes = std::size_t{64} << 20;

template <class T>
bool holds(const ParamRow& row) {
  return std::holds_alternative<Setting<T> Params::*>(row.member);
}

// The list that a flag adds to. Its first use replaces the default.
template <class T>
std::vector<T>& list_to_extend(const ParamRow& row, Params& params) {
  auto& list = params.*std::get<Setting<std::vector<T>> Params::*>(row.member);
  if (!list.is_set()) list.edit().clear();
  return list.edit();
}

// ID+BIAS, ID-BIAS or TEXT=BIAS.
LogitBias parse_logit_bias(const ParamRow& row, std::string_view text) {
  if (const std::size_t equals = text.rfind('='); equals != std::string_view::npos) {
    if (const auto bias = parse_real(text.substr(equals + 1))) {
      return {unescape(text.substr(0, equals)), static_cast<float>(*bias)};
    }
  } else if (const std::size_t sign = text.find_first_of("+-"); sign != std::string_view::npos) {
    const auto id = parse_integer(text.substr(0, sign));
    const auto bias = parse_real(text.substr(sign));
    if (id && bias && std::in_range<Token>(*id)) {
      return {static_cast<Token>(*id), static_cast<float>(*bias)};
    }
  }
  fail(ErrorKind::invalid_argument, "{} is \"{:.200}\"; expected ID+BIAS, ID-BIAS or TEXT=BIAS",
       row.name, text);
}

// Text that is not of the row's type stays a string, which read_param() then reports.
Json text_to_json(const ParamRow& row, std::string_view text) {
  if (holds<bool>(row)) {
    const std::string word = ascii_lower(trim(text));
    if (word == "true" || word == "on" || word == "1") return true;
    if (word == "false" || word == "off" || word == "0") return false;
  } else if (holds<int>(row) || holds<std::int64_t>(row) || holds<float>(row)) {
    if (const auto integer = parse_integer(trim(text))) return *integer;
    if (const auto real = parse_real(trim(text)); real && std::isfinite(*real)) return *real;
  } else if (holds<std::vector<GrammarTrigger>>(row)) {
    return parse_json(text, row.name);
  } else if (row.form == TextForm::json) {
    parse_json(text, row.name);  // An empty file must not mean "no schema".
  }
  return text;
}

void set_from_text(const ParamRow& row, std::string_view text, Params& params) {
  if (holds<Strings>(row)) {
    Strings& list = list_to_extend<std::string>(row, params);
    if (row.form == TextForm::script_lines) {
      for (std::string& line : lines(text)) list.push_back(std::move(line));
    } else if (row.name == "dry_sequence_breakers" && text == "none") {
      list = {""};
    } else {
      list.push_back(row.form == TextForm::escaped ? unescape(text) : std::string(text));
    }
  } else if (holds<std::vector<LogitBias>>(row)) {
    list_to_extend<LogitBias>(row, params).push_back(parse_logit_bias(row, text));
  } else {
    read_param(row, text_to_json(row, text), params);
  }
  check_range(row, params);
}

void set_from_file(const ParamRow& row, std::string_view path, Params& params) {
  std::string text = read_text_file(path, kMaxParamFileBytes);
  if (row.name == "grammar" && trim(text).empty()) {
    fail(ErrorKind::invalid_file, "the grammar file {} is empty", path);
  }
  if (row.form == TextForm::prompt && text.ends_with('\n')) text.pop_back();
  if (row.form != TextForm::quoted_lines) return set_from_text(row, text, params);
  Strings& list = list_to_extend<std::string>(row, params);
  for (const std::string& line : lines(text)) {
    std::string_view item = trim(line);
    // Quotes around a whole line let it start or end with a space. Any other quote is text.
    if (item.size() >= 2 && item.starts_with('"') && item.ends_with('"')) {
      item = item.substr(1, item.size() - 2);
    }
    if (!item.empty()) list.emplace_back(item);
  }
  check_range(row, params);
}

std::string value_name(const ParamRow& row) {
  if (holds<int>(row) || holds<std::int64_t>(row)) return "N";
  if (holds<float>(row)) return "X";
  if (holds<DraftMode>(row)) return fmt::format("{}", fmt::join(kDraftNames, "|"));
  return row.form == TextForm::json ? "JSON" : "TEXT";
}

void add_flags(const ParamRow& row, std::vector<ParamFlag>& flags) {
  const auto add = [&](const std::vector<std::string_view>& names, ParamFlag::Kind kind,
                       const std::string& value, const std::string& help) {
    if (names.empty()) return;
    flags.push_back(
        {fmt::format("{}", fmt::join(names, ",")), value, help, row.group, row.name, kind});
  };
  std::vector<std::string_view> plain;
  std::vector<std::string_view> negated;
  for (const std::string_view name : words(row.flags)) {
    (name.starts_with("--no-") ? negated : plain).push_back(name);
  }
  std::string help(row.help);
  const std::string initial = value_text(row, {});
  if (initial != "[]" && initial != "\"\"" && initial != "false") help += " Default: " + initial;
  if (holds<bool>(row)) {
    add(plain, ParamFlag::Kind::on, "", help);
    if (!negated.empty())
      add(negated, ParamFlag::Kind::off, "", fmt::format("The opposite of {}.", plain.front()));
  } else {
    add(plain, ParamFlag::Kind::value, value_name(row), help);
  }
  add(words(row.file_flags), ParamFlag::Kind::file, "FILE",
      plain.empty() ? help : fmt::format("Reads {} from a file.", plain.back()));
}

const ParamRow& require_param(std::string_view name) {
  const ParamRow* row = find_param(name);
  if (row == nullptr) fail(ErrorKind::invalid_argument, "there is no parameter \"{:.80}\"", name);
  return *row;
}

}  // namespace

const std::vector<ParamFlag>& param_flags() {
  static const std::vector<ParamFlag> all = [] {
    std::vector<ParamFlag> flags;
    for (const ParamRow& row : param_rows()) add_flags(row, flags);
    return flags;
  }();
  return all;
}

void apply_flag(const ParamFlag& flag, std::string_view value, Params& params) {
  const ParamRow& row = require_param(flag.parameter);
  switch (flag.kind) {
    case ParamFlag::Kind::value: return set_from_text(row, value, params);
    case ParamFlag::Kind::file: return set_from_file(row, value, params);
    case ParamFlag::Kind::on: return read_param(row, true, params);
    case ParamFlag::Kind::off: return read_param(row, false, params);
  }
}

}  // namespace lockstep::sampling

namespace lockstep {

void Params::set(std::string_view name, std::string_view value) {
  Params changed = *this;  // A refused value leaves the old one.
  sampling::set_from_text(sampling::require_param(name), value, changed);
  *this = std::move(changed);
}

}  // namespace lockstep
