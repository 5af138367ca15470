#include <fmt/ranges.h>

#include <cmath>

#include "base/error.h"
#include "base/utf8.h"
#include "sampling/param_rows.h"
#include "sampling/spelling.h"
#include "sampling/stages/bias_script.h"

namespace lockstep::sampling {
namespace {

std::string bounds_text(const Range& range) {
  if (range.min == kLeastPositive) return " above 0";
  const bool low = std::isfinite(range.min);
  const bool high = std::isfinite(range.max);
  if (low && high) return fmt::format(" from {} to {}", range.min, range.max);
  if (low) return fmt::format(" of at least {}", range.min);
  return high ? fmt::format(" of at most {}", range.max) : "";
}

// What a value of each type must look like.
struct Expectation {
  const ParamRow& row;

  std::string list_of(std::string_view items) const {
    if (!std::isfinite(row.range.max)) return fmt::format("a list of {}", items);
    if (row.range.min <= 0) return fmt::format("a list of up to {} {}", row.range.max, items);
    return fmt::format("a list of {} to {} {}", row.range.min, row.range.max, items);
  }

  std::string operator()(bool) const { return "true or false"; }
  std::string operator()(int) const {
    return (std::isfinite(row.range.max) ? "an integer" : "a 32-bit integer") +
           bounds_text(row.range);
  }
  std::string operator()(std::int64_t) const { return "a 64-bit integer"; }
  std::string operator()(float) const { return "a finite number" + bounds_text(row.range); }
  std::string operator()(const std::string&) const {
    return row.form == TextForm::json ? "a JSON object, or its text" : "text";
  }
  std::string operator()(const Strings&) const { return list_of("strings"); }
  std::string operator()(const std::vector<Stage>&) const { return list_of("stages"); }
  std::string operator()(const std::vector<LogitBias>&) const {
    return list_of("[id or text, bias] pairs, or an object of them");
  }
  std::string operator()(const std::vector<GrammarTrigger>&) const {
    return list_of("{type, value, token} objects");
  }
  std::string operator()(const std::optional<TextOrTokens>&) const {
    return "text, or a list of token ids";
  }
  std::string operator()(DraftMode) const {
    return fmt::format("one of {}", fmt::join(kDraftNames, ", "));
  }
  std::string operator()(GrammarType) const {
    return fmt::format("one of {}", fmt::join(kGrammarTypeNames, ", "));
  }
};

struct RangeCheck {
  const ParamRow& row;

  bool within(double value) const { return value >= row.range.min && value <= row.range.max; }

  template <class T>
  void operator()(const T&) const {}

  void operator()(int value) const {
    if (!within(value)) reject_value(row, fmt::format("{}", value));
  }

  void operator()(float value) const {
    if (!std::isfinite(value) || !within(value)) reject_value(row, fmt::format("{}", value));
  }

  // JSON cannot hold other bytes, so a request with them could not be replayed.
  void operator()(const std::string& text) const {
    if (const std::size_t valid = valid_utf8_length(text); valid != text.size()) {
      fail(ErrorKind::invalid_argument, "{} is not UTF-8 at byte {}", row.name, valid);
    }
  }

  void operator()(const LogitBias& entry) const {
    if (!(entry.bias < INFINITY)) {
      fail(ErrorKind::invalid_argument, "{} has a bias of {}; expected a finite number or -inf",
           row.name, entry.bias);
    }
    std::visit(RangeCheck{{.name = row.name}}, entry.target);
  }

  void operator()(const TextOrTokens& value) const { std::visit(*this, value); }
  void operator()(const std::optional<TextOrTokens>& value) const {
    if (value) (*this)(*value);
  }

  template <class T>
  void operator()(const std::vector<T>& items) const {
    if (!within(items.size())) reject_value(row, fmt::format("a list of {}", items.size()));
    for (const T& item : items) (*this)(item);
  }
};

void check_constraints(const Params& params) {
  std::vector<std::string_view> given;
  if (!params.grammar->empty()) given.emplace_back("grammar");
  if (!params.json_schema->empty()) given.emplace_back("json_schema");
  if (!params.regex->empty()) given.emplace_back("regex");
  if (!params.choices->empty()) given.emplace_back("choices");
  if (given.size() > 1) {
    fail(ErrorKind::invalid_argument, "{} are given together; expected at most one of them",
         fmt::join(given, " and "));
  }
  if (params.grammar_lazy && params.grammar_triggers->empty()) {
    fail(ErrorKind::invalid_argument, "grammar_lazy is true, but grammar_triggers is empty");
  }
}

}  // namespace

std::string expected_value(const ParamRow& row) {
  static const Params defaults;
  return std::visit([&](auto member) { return Expectation{row}(*(defaults.*member)); }, row.member);
}

void reject_value(const ParamRow& row, std::string_view value) {
  fail(ErrorKind::invalid_argument, "{} is {:.200}; expected {}", row.name, value,
       expected_value(row));
}

void check_range(const ParamRow& row, const Params& params) {
  std::visit([&](auto member) { RangeCheck{row}(*(params.*member)); }, row.member);
}

}  // namespace lockstep::sampling

namespace lockstep {

void Params::validate() const {
  for (const sampling::ParamRow& row : sampling::param_rows()) sampling::check_range(row, *this);
  sampling::check_constraints(*this);
  sampling::parse_bias_script(*expiring_logit_bias);
}

}  // namespace lockstep
