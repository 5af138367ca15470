// Python's two kinds of string formatting: `%` and str.format().

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "jinja/builtins/builtins.h"
#include "jinja/builtins/strings.h"
#include "jinja/operators.h"
#include "jinja/printing.h"

namespace lockstep::jinja {
namespace {

constexpr int kMaxFloatPrecision = 1000;

// How to lay out one value; both syntaxes are read into this.
struct FieldSpec {
  String fill = space_string();
  char align = '\0';  // One of < > ^ =, or by the value's type.
  char sign = '-';
  bool alternate = false;
  Integer width = 0;
  char grouping = '\0';
  Integer precision = -1;
  char type = '\0';
};

class FormatCursor {
 public:
  explicit FormatCursor(String text) : rest_(std::move(text)) {}

  bool done() const { return rest_.empty(); }
  std::string_view rest() const { return rest_.view(); }

  String take(std::size_t bytes) {
    String taken = rest_.slice(0, bytes);
    rest_ = rest_.slice(bytes);
    return taken;
  }

  String take_until(std::string_view any_of) {
    const std::size_t bytes = std::min(rest().find_first_of(any_of), rest_.size());
    Budget::spend(1 + bytes / 8);
    return take(bytes);
  }

  // The next byte if it is one of these, or else 0.
  char eat(std::string_view any_of) {
    if (done() || any_of.find(rest()[0]) == std::string_view::npos) return '\0';
    return take(1).view()[0];
  }

  Integer take_number() {
    const String digits = take(std::min(rest().find_first_not_of("0123456789"), rest_.size()));
    Budget::spend(digits.size());
    return parse_integer(digits.view(), 10).value_or(0);
  }

 private:
  String rest_;
};

bool is_one_of(char letter, std::string_view letters) {
  return letters.find(letter) != std::string_view::npos;
}

std::string float_digits(double magnitude, const FieldSpec& spec) {
  if (spec.precision > kMaxFloatPrecision) {
    fail(ErrorKind::limit_exceeded, "a precision past {} is not allowed", kMaxFloatPrecision);
  }
  if (spec.type == '\0' && spec.precision < 0) return float_text(magnitude);
  const int precision = spec.precision < 0 ? 6 : static_cast<int>(spec.precision);
  Budget::spend(precision);
  if (spec.type == '%') return fmt::format("{:.{}f}%", magnitude * 100, precision);
  const char type = is_one_of(spec.type, "eEfFgG") ? spec.type : 'g';
  std::string digits = fmt::format(
      fmt::runtime(fmt::format("{{:{}.{}{}}}", spec.alternate ? "#" : "",
                               std::max(precision, is_one_of(type, "gG") ? 1 : 0), type)),
      magnitude);
  // Versions of fmt differ on whether "#g" leaves a zero after the point. Saved prompts have one.
  if (is_one_of(type, "gG") && digits.ends_with('.')) digits += '0';
  if (spec.type == '\0' && digits.find_first_of(".en") == std::string::npos) digits += ".0";
  return digits;
}

std::string integer_digits(Integer magnitude, const FieldSpec& spec) {
  const char type = is_one_of(spec.type, "boxX") ? spec.type : 'd';
  const std::string digits = fmt::format(fmt::runtime(fmt::format("{{:{}}}", type)), magnitude);
  const String padded =
      pad({digits, Origin::trusted}, Side::left, spec.precision, {"0", Origin::trusted});
  return std::string(padded.view());
}

std::string grouped(std::string_view digits, const FieldSpec& spec) {
  const bool decimal = !is_one_of(spec.type, "boxX");
  const std::size_t group = decimal ? 3 : 4;
  const std::size_t whole =
      decimal ? std::min(digits.find_first_not_of("0123456789"), digits.size()) : digits.size();
  std::string result;
  for (std::size_t i = 0; i < digits.size(); ++i) {
    if (i > 0 && i < whole && (whole - i) % group == 0) result += spec.grouping;
    result += digits[i];
  }
  return result;
}

String aligned(const String& text, const FieldSpec& spec, char default_align) {
  const char align = spec.align != '\0' ? spec.align : default_align;
  if (align != '^')
    return pad(text, align == '<' ? Side::right : Side::left, spec.width, spec.fill);
  const Integer count = character_count(text);
  const String shifted = pad(text, Side::left, count + (spec.width - count) / 2, spec.fill);
  return pad(shifted, Side::right, spec.width, spec.fill);
}

String format_number(const Value& value, const FieldSpec& spec) {
  const bool whole = is_one_of(spec.type, "bdoxX") || (value.is_integer() && spec.type == '\0');
  // The sign of a computed NaN depends on the processor.
  const bool negative = std::signbit(value.number()) && !std::isnan(value.number());
  std::string digits = whole ? integer_digits(negative ? -value.integer() : value.integer(), spec)
                             : float_digits(std::abs(value.number()), spec);
  if (spec.grouping != '\0') digits = grouped(digits, spec);
  String result;
  if (negative || spec.sign != '-') result.append(std::string{negative ? '-' : spec.sign});
  if (spec.alternate && is_one_of(spec.type, "boxX")) result.append(std::string{'0', spec.type});
  const Integer digits_width = spec.align == '=' ? spec.width - result.size() : 0;
  result.append(pad({digits, Origin::trusted}, Side::left, digits_width, spec.fill));
  return aligned(result, spec, '>');
}

String character_for(const Value& code) {
  if (code.integer() < 0 || code.integer() > 0x10FFFF || !is_scalar_value(code.integer())) {
    fault("{} is not the code of a character", integer_text(code.integer()));
  }
  return {to_utf8(code.integer()), Origin::caller};
}

String format_field(const Value& value, const FieldSpec& spec) {
  if (spec.type == 'c')
    return aligned(value.is<String>() ? value.string() : character_for(value), spec, '>');
  if (spec.type != 's' && (spec.type != '\0' || value.is_number()))
    return format_number(value, spec);
  const String& text = value.string();
  return aligned(spec.precision < 0 ? text : text.slice(0, character_offset(text, spec.precision)),
                 spec, '<');
}

String converted(const Value& value, char conversion) {
  return conversion == 's' ? to_text(value) : to_repr(value, conversion == 'a');
}

class PercentFormatter {
 public:
  PercentFormatter(const String& format, const Value& values)
      : cursor_(format), markup_(format.is_markup()), values_(values) {
    const List* tuple = values.get<List>();
    positional_ = tuple != nullptr && tuple->is_tuple() ? *tuple : List::tuple({values});
  }

  String run() {
    String result;
    for (result.append(cursor_.take_until("%")); !cursor_.done();
         result.append(cursor_.take_until("%"))) {
      const String percent = cursor_.take(1);
      result.append(cursor_.eat("%") != '\0' ? percent : next_field());
    }
    // Python takes anything that can be indexed as a mapping, which need not be used.
    const bool is_mapping = values_.is<Dict>() || values_.is<Undefined>() ||
                            (values_.is<List>() && !values_.get<List>()->is_tuple());
    if (used_ < positional_.size() && !is_mapping) fault("the format does not use all its values");
    return result.as_markup(markup_);
  }

 private:
  Value next_value() {
    if (used_ == positional_.size()) fault("the format needs more values");
    return positional_[used_++];
  }

  Integer next_size() {
    return cursor_.eat("*") != '\0' ? next_value().integer() : cursor_.take_number();
  }

  FieldSpec read_spec() {
    FieldSpec spec{.align = '>'};
    bool zeros = false;
    while (const char flag = cursor_.eat("-+ #0")) {
      Budget::spend();
      if (flag == '-') spec.align = '<';
      if (flag == '+' || (flag == ' ' && spec.sign == '-')) spec.sign = flag;
      spec.alternate = spec.alternate || flag == '#';
      zeros = zeros || flag == '0';
    }
    spec.width = next_size();
    if (cursor_.eat(".") != '\0') spec.precision = next_size();
    cursor_.eat("hlL");
    spec.type = cursor_.eat("srcadiuoxXeEfFgG");
    if (spec.type == '\0')
      fault("the format has an unknown conversion at '{:.10}'", cursor_.rest());
    if (zeros && spec.align == '>' && !is_one_of(spec.type, "srca")) {
      spec.align = '=';
      spec.fill = {"0", Origin::trusted};
    }
    return spec;
  }

  String next_field() {
    const Value* named = nullptr;
    if (cursor_.eat("(") != '\0') {
      const String key = cursor_.take_until(")");
      cursor_.eat(")");
      named = values_.dict().find(key);
      if (named == nullptr) fault("the format needs a value for '{:.100}'", key.view());
    }
    FieldSpec spec = read_spec();
    Value value = named != nullptr ? *named : next_value();
    if (is_one_of(spec.type, "sra")) {
      const String text = converted(value, std::exchange(spec.type, 's'));
      value = markup_ ? escape_html(text) : text;
    } else if (is_one_of(spec.type, "diu")) {
      spec.type = 'd';
      if (value.is<double>()) value = truncate_float(value.number());
    }
    return format_field(value, spec);
  }

  FormatCursor cursor_;
  bool markup_;
  const Value& values_;
  List positional_;
  std::size_t used_ = 0;
};

FieldSpec read_brace_spec(const String& text, bool for_number) {
  FormatCursor cursor(text);
  FieldSpec spec;
  const std::size_t first = character_offset(text, 1);
  const bool has_fill = first < text.size() && is_one_of(text.view()[first], "<>^=");
  if (has_fill) spec.fill = cursor.take(first);
  spec.align = cursor.eat("<>^=");
  if (const char sign = cursor.eat("+- ")) spec.sign = sign;
  spec.alternate = cursor.eat("#") != '\0';
  if (cursor.eat("0") != '\0' && !has_fill) {
    spec.fill = {"0", Origin::trusted};
    if (spec.align == '\0' && for_number) spec.align = '=';
  }
  spec.width = cursor.take_number();
  spec.grouping = cursor.eat(",_");
  if (cursor.eat(".") != '\0') spec.precision = cursor.take_number();
  spec.type = cursor.eat("sbcdoxXeEfFgG%");
  if (!cursor.done()) fault("'{:.40}' is not a format specification", text.view());
  return spec;
}

class BraceFormatter {
 public:
  explicit BraceFormatter(const Arguments& arguments) : arguments_(arguments) {}

  String run(const String& format) {
    FormatCursor cursor(format);
    String result;
    for (result.append(cursor.take_until("{}")); !cursor.done();
         result.append(cursor.take_until("{}"))) {
      const String brace = cursor.take(1);
      if (cursor.eat(brace.view()) != '\0') {
        result.append(brace);
      } else if (brace.view() == "}") {
        fault("the format has a single '}}'");
      } else {
        const String field = next_field(cursor);
        result.append(format.is_markup() ? escape_html(field) : field);
      }
    }
    return result.as_markup(format.is_markup());
  }

 private:
  static Value key_for(const String& name) {
    const auto index = parse_integer(name.view(), 10);
    return index ? Value(*index) : Value(name);
  }

  Value read_value(FormatCursor& cursor) {
    constexpr std::string_view kNameEnds = ".[!:}";
    const String name = cursor.take_until(kNameEnds);
    const Value key = name.empty() ? Value(used_++) : key_for(name);
    Value value = key.is_integer() ? arguments_[key.integer()] : arguments_.keyword(name.view());
    while (const char step = cursor.eat(".[")) {
      if (step == '.') {
        value = get_attribute(value, cursor.take_until(kNameEnds));
      } else {
        value = get_item(value, key_for(cursor.take_until("]")));
        cursor.eat("]");
      }
    }
    return value;
  }

  // Reads from after the opening brace to after the closing one.
  String next_field(FormatCursor& cursor) {
    const Nesting nesting;
    Value value = read_value(cursor);
    if (cursor.eat("!") != '\0') value = converted(value, cursor.eat("sra"));
    String spec;
    if (cursor.eat(":") != '\0') {
      for (spec.append(cursor.take_until("{}")); cursor.eat("{") != '\0';
           spec.append(cursor.take_until("{}"))) {
        spec.append(next_field(cursor));
      }
    }
    if (cursor.eat("}") == '\0') fault("a field of the format is not closed");
    if (spec.empty()) return to_text(value);
    return format_field(value, read_brace_spec(spec, value.is_number()));
  }

  const Arguments& arguments_;
  std::size_t used_ = 0;
};

}  // namespace

String percent_format(const String& format, const Value& values) {
  return PercentFormatter(format, values).run();
}

String brace_format(const String& format, const Arguments& arguments) {
  return BraceFormatter(arguments).run(format);
}

}  // namespace lockstep::jinja
