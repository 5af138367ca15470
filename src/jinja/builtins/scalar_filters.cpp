// The filters that work on a text or a number, or convert a value.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "jinja/builtins/builtins.h"
#include "jinja/builtins/strings.h"
#include "jinja/operators.h"
#include "jinja/printing.h"

namespace lockstep::jinja {
namespace {

String own_text(std::string_view text) { return {text, Origin::trusted}; }

// An indent is a number of spaces, or the text itself.
String indent_text(const Value& indent) {
  return indent.is<String>() ? indent.string()
                             : pad({}, Side::left, indent.integer(), space_string());
}

Value filter_trim(const Value& subject, const Arguments& arguments) {
  return strip(to_text(subject), Side::both, arguments.get(0));
}

template <Case target>
Value filter_recase(const Value& subject, const Arguments&) {
  return recase(to_text(subject), target);
}

Value filter_capitalize(const Value& subject, const Arguments&) {
  return capitalize(to_text(subject));
}

// Unlike str.title(), this starts a word only after a space, hyphen or opening bracket.
Value filter_title(const Value& subject, const Arguments&) {
  return recase(to_text(subject), [](char32_t, char32_t previous) {
    const bool starts = previous == 0 || is_space(previous) ||
                        std::u32string_view(U"-({[<").find(previous) != std::u32string_view::npos;
    return starts ? Case::upper : Case::lower;
  });
}

Value filter_replace(const Value& subject, const Arguments& arguments) {
  return replace(to_text(subject).as_markup(false), to_text(arguments[0]), to_text(arguments[1]),
                 arguments.integer(2, -1));
}

Value filter_center(const Value& subject, const Arguments& arguments) {
  return pad(to_text(subject), Side::both, arguments.integer(0, 80), space_string());
}

Value filter_format(const Value& subject, const Arguments& arguments) {
  if (arguments.named.empty())
    return percent_format(to_text(subject), arguments.positional_tuple());
  return percent_format(to_text(subject), arguments.to_dict());
}

Value filter_indent(const Value& subject, const Arguments& arguments) {
  const String indent = indent_text(arguments.get(0, 4));
  String text;
  text.append(subject.string());
  text.append("\n");
  const List lines = split_lines(text, false);
  String result;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    if (i > 0) result.append("\n");
    const bool indented = i == 0 ? arguments.flag(1) : lines[i].truthy() || arguments.flag(2);
    if (indented) result.append(indent);
    result.append(lines[i].string());
  }
  return result.as_markup(subject.string().is_markup());
}

Value filter_wordcount(const Value& subject, const Arguments&) {
  const String text = to_text(subject);
  Budget::spend(text.size() / 8);
  std::size_t count = 0;
  bool in_word = false;
  for (std::size_t offset = 0; offset < text.size();) {
    const bool was_in_word = in_word;
    in_word = is_word_character(next_character(text.view(), offset));
    if (in_word && !was_in_word) ++count;
  }
  return count;
}

Value filter_escape(const Value& subject, const Arguments&) {
  return escape_html(to_text(subject));
}

Value filter_forceescape(const Value& subject, const Arguments&) {
  return escape_html(to_text(subject).as_markup(false));
}

// This is transformers' filter, which unlike Jinja's own escapes no HTML and sorts no keys.
Value filter_tojson(const Value& subject, const Arguments& arguments) {
  JsonStyle style{.ascii_only = arguments.flag(0), .sort_keys = arguments.flag(3)};
  if (arguments.given(1)) style.indent = indent_text(arguments[1]);
  if (arguments.given(2)) {
    style.item_separator = get_item(arguments[2], 0).string();
    style.key_separator = get_item(arguments[2], 1).string();
  } else {
    style.item_separator = own_text(style.indent ? "," : ", ");
    style.key_separator = own_text(": ");
  }
  return to_json_text(subject, style);
}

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

std::span<const Builtin> scalar_filters() {
  static constexpr Builtin kFilters[] = {
      {"trim", "chars", filter_trim},
      {"tojson", "ensure_ascii indent separators sort_keys", filter_tojson},
      {"lower", "", filter_recase<Case::lower>},
      {"upper", "", filter_recase<Case::upper>},
      {"capitalize", "", filter_capitalize},
      {"title", "", filter_title},
      {"replace", "old new count", filter_replace},
      {"center", "width", filter_center},
      {"format", Builtin::kVariadic, filter_format},
      {"indent", "width first blank", filter_indent},
      {"wordcount", "", filter_wordcount},
      {"escape", "", filter_escape},
      {"e", "", filter_escape},
      {"forceescape", "", filter_forceescape},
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
      {"attr", "name", filter_attr},
      {"from_json", "", filter_from_json},
      {"fromjson", "", filter_from_json},
  };
  return kFilters;
}

}  // namespace lockstep::jinja
