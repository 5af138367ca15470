#include "jinja/printing.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/spelling.h"
#include "base/utf8.h"
#include "jinja/builtins/builtins.h"
#include "jinja/builtins/strings.h"

namespace lockstep::jinja {
namespace {

constexpr double kIntegerBound = 0x1p126;

// Without the spaces around it, a plus sign, and the underscores between digits.
std::string bare_number(std::string_view text) {
  text = without_trailing_spaces(text.substr(skip_spaces(text, 0)));
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool separates = text[i] == '_' && i > 0 && i + 1 < text.size() && text[i - 1] != '_';
    if (!separates) result += text[i];
  }
  return result;
}

int prefix_base(std::string_view digits) {
  if (digits.size() < 2 || digits[0] != '0') return 10;
  const char letter = static_cast<char>(digits[1] | 0x20);
  return letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 10;
}

class ReprWriter {
 public:
  explicit ReprWriter(bool ascii_only) : ascii_only_(ascii_only) {}

  String take() { return std::move(out_); }

  void write(const Value& value) {
    if (const String* text = value.get<String>()) return write_string(*text);
    if (const List* list = value.get<List>()) return write_list(*list);
    if (const Dict* dict = value.get<Dict>()) return write_dict(*dict);
    if (const bool* flag = value.get<bool>()) return out_.append(*flag ? "True" : "False");
    if (value.is<Integer>()) return out_.append(integer_text(value.integer()));
    if (value.is<double>()) return out_.append(float_text(value.number()));
    if (value.is<ObjectPtr>()) return out_.append(fmt::format("<{}>", value.type_name()));
    out_.append(value.is<None>() ? "None" : "Undefined");
  }

 private:
  std::optional<std::string> escape(char32_t character, char quote) const {
    const std::uint32_t code = character;
    if (code == '\\' || character == static_cast<char32_t>(quote)) {
      return "\\" + to_utf8(character);
    }
    if (code == '\n') return "\\n";
    if (code == '\r') return "\\r";
    if (code == '\t') return "\\t";
    if (is_printable(character) && (code < 0x80 || !ascii_only_)) return std::nullopt;
    if (code < 0x100) return fmt::format("\\x{:02x}", code);
    return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  }

  void write_string(const String& text) {
    const auto has = [&](char quote) { return text.view().find(quote) != std::string_view::npos; };
    const std::string_view quote = has('\'') && !has('"') ? "\"" : "'";
    if (text.is_markup()) out_.append("Markup(");
    out_.append(quote);
    append_substituted(out_, text, [&](char32_t one) { return escape(one, quote[0]); });
    out_.append(quote);
    if (text.is_markup()) out_.append(")");
  }

  void write_list(const List& list) {
    if (list.is_indexed() || list.kind() == List::Kind::generator) return write_items(list);
    out_.append(list.kind() == List::Kind::keys     ? "dict_keys("
                : list.kind() == List::Kind::values ? "dict_values("
                                                    : "dict_items(");
    write_items(list);
    out_.append(")");
  }

  void write_items(const List& list) {
    out_.append(list.is_tuple() ? "(" : "[");
    for (std::size_t i = 0; i < list.size(); ++i) {
      if (i > 0) out_.append(", ");
      write(list[i]);
    }
    out_.append(!list.is_tuple() ? "]" : list.size() == 1 ? ",)" : ")");
  }

  void write_dict(const Dict& dict) {
    out_.append("{");
    std::string_view separator;
    for (const auto& [key, value] : dict.entries()) {
      out_.append(std::exchange(separator, ", "));
      write(key);
      out_.append(": ");
      write(value);
    }
    out_.append("}");
  }

  bool ascii_only_;
  String out_;
};

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  String take() { return std::move(out_); }

  void write(const Value& value) {
    if (const String* text = value.get<String>()) return write_string(*text);
    if (const Dict* dict = value.get<Dict>()) return write_object(*dict);
    const List* list = value.get<List>();
    if (list == nullptr || (list->kind() != List::Kind::list && !list->is_tuple())) {
      return out_.append(scalar_text(value));
    }
    write_items("[", "]", list->size(), [&](std::size_t i) { write((*list)[i]); });
  }

 private:
  static std::string scalar_text(const Value& value) {
    if (value.is<None>()) return "null";
    if (value.is<bool>()) return value.truthy() ? "true" : "false";
    if (value.is<Integer>()) return integer_text(value.integer());
    if (!value.is<double>()) fault("a {} has no JSON form", value.defined().type_name());
    const double number = value.number();
    if (std::isfinite(number)) return float_text(number);
    return std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }

  std::optional<std::string> escape(std::uint32_t code) const {
    if (code >= 0x20 && code != '"' && code != '\\' && (code < 0x7F || !style_.ascii_only)) {
      return std::nullopt;
    }
    const std::size_t letter = std::u32string_view(U"\"\\\b\f\n\r\t").find(code);
    if (letter != std::u32string_view::npos) return std::string{'\\', "\"\\bfnrt"[letter]};
    if (code < 0x10000) return fmt::format("\\u{:04x}", code);
    return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
  }

  void write_string(const String& text) {
    out_.append("\"");
    append_substituted(out_, text, [&](char32_t one) { return escape(one); });
    out_.append("\"");
  }

  void write_object(const Dict& dict) {
    std::vector<Dict::Entry> sorted;
    if (style_.sort_keys) {
      sorted = dict.entries();
      sort_by_first(sorted, false);
    }
    const std::vector<Dict::Entry>& entries = style_.sort_keys ? sorted : dict.entries();
    write_items("{", "}", entries.size(), [&](std::size_t i) {
      const Value& key = entries[i].first;
      write_string(key.is<String>() ? key.string() : String(scalar_text(key), Origin::trusted));
      out_.append(style_.key_separator);
      write(entries[i].second);
    });
  }

  template <class WriteItem>
  void write_items(std::string_view opening, std::string_view closing, std::size_t count,
                   const WriteItem& write_item) {
    out_.append(opening);
    ++level_;
    for (std::size_t i = 0; i < count; ++i) {
      if (i > 0) out_.append(style_.item_separator);
      start_line();
      write_item(i);
    }
    --level_;
    if (count > 0) start_line();
    out_.append(closing);
  }

  void start_line() {
    if (!style_.indent) return;
    out_.append("\n");
    out_.append_repeated(*style_.indent, level_);
  }

  const JsonStyle& style_;
  String out_;
  int level_ = 0;
};

String context_string(std::string_view text, Origin origin, std::string_view key) {
  if (const std::size_t valid = valid_utf8_length(text); valid < text.size()) {
    fault("the text of '{:.100}' is not UTF-8 at byte {}", key, valid);
  }
  return {text, origin};
}

}  // namespace

std::optional<Integer> parse_integer(std::string_view text, int base) {
  const std::string bare = bare_number(text);
  std::string_view digits = bare;
  const bool negative = digits.starts_with('-');
  if (negative) digits.remove_prefix(1);
  if (base == 0) base = prefix_base(digits);
  if (base != 10 && base == prefix_base(digits)) digits.remove_prefix(2);
  if (digits.empty() || base < 2 || base > 36) return std::nullopt;
  Integer number = 0;
  for (const char& letter : digits) {
    unsigned digit = 0;
    if (std::from_chars(&letter, &letter + 1, digit, base).ec != std::errc()) return std::nullopt;
    if (static_cast<double>(number) * base > kIntegerBound) return std::nullopt;
    number = number * base + digit;
  }
  return negative ? -number : number;
}

std::optional<double> parse_float(std::string_view text) {
  const std::string bare = bare_number(text);
  return bare.starts_with('+') ? std::nullopt : parse_real(bare);
}

std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  // fmt changes to an exponent at the same sizes as Python.
  std::string text = fmt::format("{}", number);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

std::string integer_text(Integer number) { return fmt::format("{}", number); }

void check_integer_range(double estimate) {
  if (!(std::abs(estimate) <= kIntegerBound)) {
    fail(ErrorKind::limit_exceeded, "{} is past 2^126, the limit of integers", estimate);
  }
}

Integer truncate_float(double number) {
  check_integer_range(number);
  return static_cast<Integer>(number);
}

String to_text(const Value& value) {
  if (const String* text = value.get<String>()) return *text;
  return value.is<Undefined>() ? String() : to_repr(value);
}

String to_repr(const Value& value, bool ascii_only) {
  ReprWriter writer(ascii_only);
  writer.write(value);
  return writer.take();
}

String to_json_text(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value);
  return writer.take();
}

Value from_json(const Json& json, const RenderOptions& options, std::string_view key, int depth) {
  const Nesting nesting;
  if (json.is_string()) {
    const auto& text = json.get_ref<const std::string&>();
    const bool trusted = options.trusts != nullptr && options.trusts(key, depth, text);
    return context_string(text, trusted ? Origin::trusted : Origin::caller, key);
  }
  if (json.is_array()) {
    List list;
    for (const Json& item : json) list.push(from_json(item, options, "", depth + 1));
    return list;
  }
  if (json.is_object()) {
    Dict dict;
    for (const auto& [name, member] : json.get_ref<const Json::object_t&>()) {
      dict.set(context_string(name, Origin::caller, key),
               from_json(member, options, name, depth + 1));
    }
    return dict;
  }
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return Integer{json.get<std::uint64_t>()};
  if (json.is_number_integer()) return Integer{json.get<std::int64_t>()};
  if (json.is_number_float()) return json.get<double>();
  return None{};
}

}  // namespace lockstep::jinja
