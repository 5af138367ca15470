// The methods of str, list and dict that do not modify their object.

#include "jinja/builtins/builtins.h"
#include "jinja/builtins/strings.h"
#include "jinja/operators.h"
#include "jinja/printing.h"

namespace lockstep::jinja {
namespace {

// The part of the subject that the optional arguments `start` and `end` choose.
String search_window(const Value& self, const Arguments& arguments) {
  return get_slice(self, arguments.get(1), arguments.get(2), None{}).string();
}

template <Side side>
Value method_strip(const Value& self, const Arguments& arguments) {
  return strip(self.string(), side, arguments.get(0));
}

template <Side from>
Value method_split(const Value& self, const Arguments& arguments) {
  return split(self.string(), arguments.get(0), arguments.integer(1, -1), from);
}

template <Side from>
Value method_partition(const Value& self, const Arguments& arguments) {
  const String& text = self.string();
  const List parts = split(text, arguments[0].string(), 1, from);
  if (parts.size() == 1) {
    return from == Side::left ? List::tuple({text, String(), String()})
                              : List::tuple({String(), String(), text});
  }
  const std::size_t begin = parts[0].string().size();
  return List::tuple({parts[0], text.slice(begin, begin + arguments[0].string().size()), parts[1]});
}

bool has_affix(const String& text, const String& affix, Side side) {
  Budget::spend_on_bytes(affix.size());
  return side == Side::left ? text.view().starts_with(affix.view())
                            : text.view().ends_with(affix.view());
}

template <Side side>
Value method_has_affix(const Value& self, const Arguments& arguments) {
  const String text = search_window(self, arguments);
  const List* affixes = arguments[0].get<List>();
  if (affixes == nullptr) return has_affix(text, arguments[0].string(), side);
  for (const Value affix : *affixes) {
    if (has_affix(text, affix.string(), side)) return true;
  }
  return false;
}

template <Side side>
Value method_remove_affix(const Value& self, const Arguments& arguments) {
  const String& text = self.string();
  const String& affix = arguments[0].string();
  if (!has_affix(text, affix, side)) return text;
  return side == Side::left ? text.slice(affix.size()) : text.slice(0, text.size() - affix.size());
}

template <Side from>
Value method_find(const Value& self, const Arguments& arguments) {
  const String window = search_window(self, arguments);
  const std::string_view part = arguments[0].string().view();
  const std::size_t found =
      from == Side::left ? find_text(window.view(), part) : find_last_text(window.view(), part);
  if (found == std::string_view::npos) return -1;
  const std::size_t start = character_offset(self.string(), arguments.integer(1, 0));
  return character_count(self.string().slice(0, start + found));
}

template <Side from>
Value method_index(const Value& self, const Arguments& arguments) {
  Value index = method_find<from>(self, arguments);
  if (index.integer() < 0) fault("'{:.100}' is not in the text", arguments[0].string().view());
  return index;
}

Value method_count(const Value& self, const Arguments& arguments) {
  const String window = search_window(self, arguments);
  if (arguments[0].string().empty()) return character_count(window) + 1;
  return split(window, arguments[0]).size() - 1;
}

Value method_replace(const Value& self, const Arguments& arguments) {
  const String& replacement = arguments[1].string();
  return replace(self.string(), arguments[0].string(),
                 self.string().is_markup() ? escape_html(replacement) : replacement,
                 arguments.integer(2, -1));
}

Value method_join(const Value& self, const Arguments& arguments) {
  const bool markup = self.string().is_markup();
  List items;
  for (const Value item : iterate(arguments[0])) {
    items.push(markup ? escape_html(to_text(item)) : item.string());
  }
  return join(items, self.string()).as_markup(markup);
}

template <Side side>
Value method_pad(const Value& self, const Arguments& arguments) {
  const String fill = arguments.get(1, space_string()).string();
  if (character_count(fill) != 1) fault("the fill must be one character");
  return pad(self.string(), side, arguments[0].integer(), fill);
}

Value method_zfill(const Value& self, const Arguments& arguments) {
  const String& text = self.string();
  const int sign = text.view().starts_with('-') || text.view().starts_with('+') ? 1 : 0;
  String result;
  result.append(text.slice(0, sign));
  result.append(
      pad(text.slice(sign), Side::left, arguments[0].integer() - sign, {"0", Origin::trusted}));
  return result;
}

Value method_expandtabs(const Value& self, const Arguments& arguments) {
  const Integer width = arguments.integer(0, 8);
  String result;
  Integer column = 0;
  for (const Value item : iterate(self)) {
    const std::string_view character = item.string().view();
    if (character == "\t") {
      if (width > 0) result.append_repeated(space_string(), width - column % width);
    } else {
      result.append(item.string());
    }
    column = character == "\t" || character == "\n" || character == "\r" ? 0 : column + 1;
  }
  return result;
}

template <Case target>
Value method_recase(const Value& self, const Arguments&) {
  return recase(self.string(), target);
}

Value method_title(const Value& self, const Arguments&) {
  return recase(self.string(), [](char32_t, char32_t previous) {
    return is_cased(previous) ? Case::lower : Case::title;
  });
}

Value method_swapcase(const Value& self, const Arguments&) {
  return recase(self.string(),
                [](char32_t one, char32_t) { return is_upper(one) ? Case::lower : Case::upper; });
}

Value method_istitle(const Value& self, const Arguments& arguments) {
  return all_cased(self.string(), is_cased) && equal(self, method_title(self, arguments));
}

bool is_ascii_character(char32_t character) { return character < 0x80; }

template <bool (*kind)(char32_t), bool when_empty = false>
Value method_all(const Value& self, const Arguments&) {
  const std::string_view text = self.string().view();
  for (std::size_t offset = 0; offset < text.size();) {
    Budget::spend();
    if (!kind(next_character(text, offset))) return false;
  }
  return !text.empty() || when_empty;
}

Value method_isidentifier(const Value& self, const Arguments& arguments) {
  std::size_t start = 0;
  return method_all<is_word_character>(self, arguments).truthy() &&
         !is_numeric(next_character(self.string().view(), start));
}

template <bool (*kind)(char32_t)>
Value method_all_cased(const Value& self, const Arguments&) {
  return all_cased(self.string(), kind);
}

Value list_index(const Value& self, const Arguments& arguments) {
  const List before = iterate(get_slice(self, None{}, arguments.get(1, 0), None{}));
  const List window = iterate(get_slice(self, arguments.get(1), arguments.get(2), None{}));
  for (std::size_t i = 0; i < window.size(); ++i) {
    Budget::spend();
    if (equal(window[i], arguments[0])) return before.size() + i;
  }
  fault("{:.100} is not in the list", to_repr(arguments[0]).view());
}

Value list_count(const Value& self, const Arguments& arguments) {
  Budget::spend(length_of(self));
  std::size_t count = 0;
  for (const Value item : iterate(self)) count += equal(item, arguments[0]) ? 1 : 0;
  return count;
}

Value dict_get(const Value& self, const Arguments& arguments) {
  const Value* found = self.dict().find(arguments[0]);
  return found != nullptr ? *found : arguments.get(1);
}

Value dict_fromkeys(const Value&, const Arguments& arguments) {
  Dict dict;
  for (Value key : iterate(arguments[0])) dict.set(std::move(key), arguments.get(1));
  return dict;
}

Value immutable_copy(const Value& self, const Arguments&) { return self; }

}  // namespace

std::span<const Builtin> string_methods() {
  static constexpr Builtin kMethods[] = {
      {"strip", "chars", method_strip<Side::both>},
      {"lstrip", "chars", method_strip<Side::left>},
      {"rstrip", "chars", method_strip<Side::right>},
      {"split", "sep maxsplit", method_split<Side::left>},
      {"rsplit", "sep maxsplit", method_split<Side::right>},
      {"splitlines", "keepends",
       [](const Value& self, const Arguments& arguments) -> Value {
         return split_lines(self.string(), arguments.flag(0));
       }},
      {"partition", "sep", method_partition<Side::left>},
      {"rpartition", "sep", method_partition<Side::right>},
      {"startswith", "prefix start end", method_has_affix<Side::left>},
      {"endswith", "suffix start end", method_has_affix<Side::right>},
      {"removeprefix", "prefix", method_remove_affix<Side::left>},
      {"removesuffix", "suffix", method_remove_affix<Side::right>},
      {"find", "sub start end", method_find<Side::left>},
      {"rfind", "sub start end", method_find<Side::right>},
      {"index", "sub start end", method_index<Side::left>},
      {"rindex", "sub start end", method_index<Side::right>},
      {"count", "sub start end", method_count},
      {"replace", "old new count", method_replace},
      {"join", "iterable", method_join},
      {"format", Builtin::kVariadic,
       [](const Value& self, const Arguments& arguments) -> Value {
         return brace_format(self.string(), arguments);
       }},
      {"format_map", "mapping",
       [](const Value& self, const Arguments& arguments) -> Value {
         Arguments fields;
         fields.add_named(arguments[0].dict());
         return brace_format(self.string(), fields);
       }},
      {"center", "width fillchar", method_pad<Side::both>},
      {"ljust", "width fillchar", method_pad<Side::right>},
      {"rjust", "width fillchar", method_pad<Side::left>},
      {"zfill", "width", method_zfill},
      {"expandtabs", "tabsize", method_expandtabs},
      {"lower", "", method_recase<Case::lower>},
      {"upper", "", method_recase<Case::upper>},
      {"casefold", "", method_recase<Case::folded>},
      {"title", "", method_title},
      {"swapcase", "", method_swapcase},
      {"capitalize", "",
       [](const Value& self, const Arguments&) -> Value { return capitalize(self.string()); }},
      {"isalnum", "", method_all<is_alphanumeric>},
      {"isalpha", "", method_all<is_letter>},
      {"isascii", "", method_all<is_ascii_character, true>},
      {"isdecimal", "", method_all<is_decimal>},
      {"isdigit", "", method_all<is_digit>},
      {"isnumeric", "", method_all<is_numeric>},
      {"isprintable", "", method_all<is_printable, true>},
      {"isspace", "", method_all<is_space>},
      {"isidentifier", "", method_isidentifier},
      {"islower", "", method_all_cased<is_lower>},
      {"isupper", "", method_all_cased<is_upper>},
      {"istitle", "", method_istitle},
  };
  return kMethods;
}

std::span<const Builtin> list_methods() {
  static constexpr Builtin kMethods[] = {
      {"index", "value start stop", list_index},
      {"count", "value", list_count},
      {"copy", "", immutable_copy},
  };
  return kMethods;
}

std::span<const Builtin> dict_methods() {
  static constexpr Builtin kMethods[] = {
      {"get", "key default", dict_get},
      {"items", "", [](const Value& self, const Arguments&) { return Value(self.dict().items()); }},
      {"keys", "", [](const Value& self, const Arguments&) { return Value(self.dict().keys()); }},
      {"values", "",
       [](const Value& self, const Arguments&) { return Value(self.dict().values()); }},
      {"fromkeys", "iterable value", dict_fromkeys},
      {"copy", "", immutable_copy},
  };
  return kMethods;
}

}  // namespace lockstep::jinja
