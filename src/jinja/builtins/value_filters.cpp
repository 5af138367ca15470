// Filters that convert a value or work on a number.

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "jinja/access.h"
#include "jinja/builtins/builtins.h"
#include "jinja/numbers.h"
#include "jinja/operators.h"
#include "jinja/printing.h"

namespace lockstep::jinja {
namespace {

std::optional<double> as_float(const Value& value) {
  if (const String* text = value.defined().get<String>()) {
    Budget::spend(text->size() / 8);
    return parse_float(text->view());
  }
  return value.is_number() ? std::optional(value.number()) : std::nullopt;
}

Value filter_default(const Value& subject, const Arguments& arguments) {
  const bool missing = subject.is<Undefined>() || (arguments.flag(1) && !subject.truthy());
  return missing ? arguments.get(0, String()) : subject;
}

Value filter_int(const Value& subject, const Arguments& arguments) {
  if (subject.is_integer()) return subject.integer();
  const auto number = as_float(subject);
  if (const String* text = subject.get<String>()) {
    const auto base = static_cast<int>(arguments.integer(1, 10));
    if (const auto whole = parse_integer(text->view(), base)) return *whole;
  }
  return number && std::isfinite(*number) ? truncate_float(*number) : arguments.get(0, 0);
}

Value filter_float(const Value& subject, const Arguments& arguments) {
  const auto number = as_float(subject);
  return number ? *number : arguments.get(0, 0.0);
}

Value filter_abs(const Value& subject, const Arguments&) {
  return std::signbit(subject.number()) ? negated(subject) : calculate(Operator::add, subject, 0);
}

Value round_half_even(const Value& number, Integer digits) {
  constexpr int kMaxUsefulDigits = 330;
  if (digits < 0) {
    const Value unit = calculate(Operator::power, 10, -digits);
    const double units = std::nearbyint(number.number() / unit.number());
    return calculate(Operator::multiply, number.is_integer() ? truncate_float(units) : Value(units),
                     unit);
  }
  if (number.is_integer()) return number.integer();
  if (digits > kMaxUsefulDigits) return number;
  Budget::spend(digits);
  const std::string rounded = fmt::format("{:.{}f}", number.number(), static_cast<int>(digits));
  return parse_float(rounded).value_or(number.number());
}

Value filter_round(const Value& subject, const Arguments& arguments) {
  const Integer digits = arguments.integer(0, 0);
  const std::string_view method = arguments.has(1) ? arguments[1].string().view() : "common";
  if (method == "common") return round_half_even(subject, digits);
  if (method != "ceil" && method != "floor") fault("the method must be common, ceil or floor");
  const double scale = calculate(Operator::power, 10, digits).number();
  const double scaled = subject.number() * scale;
  return (method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale + 0.0;  // No -0.0.
}

Value filter_filesizeformat(const Value& subject, const Arguments& arguments) {
  const bool binary = arguments.flag(0);
  const double base = binary ? 1024 : 1000;
  double size = as_float(subject).value_or(NAN);
  if (std::isnan(size)) fault("a file size must be a number");
  if (size < base) {
    return String(size == 1 ? "1 Byte" : integer_text(truncate_float(size)) + " Bytes",
                  Origin::trusted);
  }
  std::string_view prefixes = binary ? "KMGTPEZY" : "kMGTPEZY";
  size /= base;
  for (; size >= base && prefixes.size() > 1; prefixes.remove_prefix(1)) size /= base;
  return String(fmt::format("{:.1f} {}{}B", size, prefixes[0], binary ? "i" : ""), Origin::trusted);
}

Value filter_attr(const Value& subject, const Arguments& arguments) {
  const String name = to_text(arguments[0]);
  return find_attribute(subject, name).value_or(Undefined{name, "is not an attribute"});
}

// Not in transformers, but templates written for other engines use it on a call's arguments.
Value filter_from_json(const Value& subject, const Arguments&) {
  MemoryCharge parsed;
  parsed.add(subject.string().size() * sizeof(Json));
  return from_json(parse_json(subject.string().view(), "the text given to from_json"));
}

}  // namespace

std::span<const Builtin> value_filters() {
  static constexpr Builtin kFilters[] = {
      {"default", "default_value boolean", filter_default},
      {"d", "default_value boolean", filter_default},
      {"string", "",
       [](const Value& subject, const Arguments&) { return Value(to_text(subject)); }},
      {"safe", "",
       [](const Value& subject, const Arguments&) { return Value(to_text(subject).as_markup()); }},
      {"int", "default base", filter_int},
      {"float", "default", filter_float},
      {"abs", "", filter_abs},
      {"round", "precision method", filter_round},
      {"filesizeformat", "binary", filter_filesizeformat},
      {"attr", "name", filter_attr},
      {"from_json", "", filter_from_json},
      {"fromjson", "", filter_from_json},
  };
  return kFilters;
}

}  // namespace lockstep::jinja
