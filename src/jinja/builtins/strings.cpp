#include "jinja/builtins/strings.h"

#include <algorithm>

#include "jinja/printing.h"
#include "text/characters.h"

namespace lockstep::jinja {
namespace {

using text::Category;

constexpr std::size_t kNowhere = std::string_view::npos;

// Searching compares up to the whole part at each place.
void spend_on_search(std::size_t searched_bytes, std::size_t part_bytes) {
  Budget::spend_on_bytes(searched_bytes * (1 + part_bytes / 32));
}

// Moves in from one side while `skip` holds, and gives the offset reached.
template <class Predicate>
std::size_t skip_characters(std::string_view text, Side side, Predicate skip) {
  const bool forward = side == Side::left;
  std::size_t offset = forward ? 0 : text.size();
  for (std::size_t next = offset; next != (forward ? text.size() : 0); offset = next) {
    Budget::spend();
    if (!skip(forward ? next_character(text, next) : previous_character(text, next))) break;
  }
  return offset;
}

// The bytes [begin, end) of the separator nearest to one side.
std::optional<MarkedText::Range> find_separator(const String& text, const Value& separator,
                                                Side from) {
  if (separator.is<None>()) {
    const std::size_t edge =
        skip_characters(text.view(), from, [](char32_t one) { return !is_space(one); });
    if (edge == (from == Side::left ? text.size() : 0)) return std::nullopt;
    return MarkedText::Range{edge, edge};
  }
  const std::string_view part = separator.string().view();
  if (part.empty()) fault("the separator is empty");
  const std::size_t begin =
      from == Side::left ? find_text(text.view(), part) : find_last_text(text.view(), part);
  if (begin == kNowhere) return std::nullopt;
  return MarkedText::Range{begin, begin + part.size()};
}

bool ends_word(std::string_view text, std::size_t offset) {
  return offset == text.size() || !is_cased(next_character(text, offset));
}

}  // namespace

char32_t next_character(std::string_view text, std::size_t& offset) {
  const auto [code, length] = text::character_at(text, offset);
  offset += length;
  return code;
}

char32_t previous_character(std::string_view text, std::size_t& offset) {
  const auto [code, length] = text::character_before(text, offset);
  offset -= length;
  return code;
}

std::size_t count_characters(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), text::is_continuation_byte);
}

bool is_scalar_value(char32_t character) {
  return character < 0xD800 || (character > 0xDFFF && character <= 0x10FFFF);
}

bool is_space(char32_t character) {
  if (character < 0x80) {
    return (character >= 0x09 && character <= 0x0D) || (character >= 0x1C && character <= 0x20);
  }
  return character == 0x85 || text::in_categories(character, Category::zs, Category::zp);
}

bool is_line_break(char32_t character) {
  return std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\x2028\x2029").find(character) !=
         std::u32string_view::npos;
}

bool is_letter(char32_t character) {
  return text::in_categories(character, Category::lu, Category::lo);
}

bool is_decimal(char32_t character) { return text::category_of(character) == Category::nd; }

bool is_digit(char32_t character) {
  return is_decimal(character) ||
         (is_numeric(character) && text::is_superscript_or_subscript(character));
}

bool is_numeric(char32_t character) {
  return text::in_categories(character, Category::nd, Category::no);
}

bool is_alphanumeric(char32_t character) { return is_letter(character) || is_numeric(character); }

bool is_word_character(char32_t character) {
  return character == '_' || is_alphanumeric(character);
}

bool is_printable(char32_t character) {
  return character == ' ' || text::in_categories(character, Category::lu, Category::so);
}

bool is_lower(char32_t character) { return text::category_of(character) == Category::ll; }

bool is_upper(char32_t character) { return text::category_of(character) == Category::lu; }

bool is_cased(char32_t character) {
  return text::in_categories(character, Category::lu, Category::lt);
}

std::string change_case(char32_t character, Case target) {
  constexpr char32_t kDottedCapitalI = 0x130;
  if (target == Case::lower && character != kDottedCapitalI) {
    return to_utf8(text::simple_lowercase(character));
  }
  // The tables have one-to-many mappings for folding only, and the others follow from them.
  std::u32string parts = text::fold_case(character);
  const bool raised = target == Case::upper || target == Case::title;
  if (raised && (parts.size() == 1 || !is_lower(character))) parts = {character};
  std::string result;
  for (char32_t part : parts) {
    if (target == Case::upper) part = text::simple_uppercase(part);
    if (target == Case::title && result.empty()) part = text::simple_titlecase(part);
    result += to_utf8(part);
  }
  return result;
}

std::size_t skip_spaces(std::string_view text, std::size_t offset) {
  for (std::size_t next = offset; next < text.size() && is_space(next_character(text, next));) {
    offset = next;
  }
  return offset;
}

std::string_view without_trailing_spaces(std::string_view text) {
  for (std::size_t end = text.size(); end > 0 && is_space(previous_character(text, end));) {
    text = text.substr(0, end);
  }
  return text;
}

std::size_t character_count(const String& text) {
  if (text.known_ascii()) return text.size();
  Budget::spend_on_bytes(text.size());
  return count_characters(text.view());
}

std::size_t character_offset(const String& text, Integer index) {
  const Integer size = text.size();
  if (text.known_ascii()) return std::clamp<Integer>(index < 0 ? index + size : index, 0, size);
  const std::string_view bytes = text.view();
  std::size_t offset = index < 0 ? bytes.size() : 0;
  const std::size_t start = offset;
  for (; index > 0 && offset < bytes.size(); --index) next_character(bytes, offset);
  for (; index < 0 && offset > 0; ++index) previous_character(bytes, offset);
  Budget::spend((std::max(start, offset) - std::min(start, offset)) / 16);
  return offset;
}

std::size_t find_text(std::string_view text, std::string_view part, std::size_t from) {
  // In windows, so that a slow search stops when the budget does.
  constexpr std::size_t kWindowBytes = 4096;
  for (; from + part.size() <= text.size(); from += kWindowBytes) {
    const std::string_view window = text.substr(from, kWindowBytes + part.size());
    const std::size_t found = window.find(part);
    spend_on_search(std::min(found, window.size() - part.size()) + 1, part.size());
    if (found != kNowhere) return from + found;
  }
  return kNowhere;
}

std::size_t find_last_text(std::string_view text, std::string_view part) {
  for (std::size_t end = text.size(); end >= part.size(); --end) {
    if (end % 16 == 0) spend_on_search(64, part.size());
    if (text.substr(0, end).ends_with(part)) return end - part.size();
  }
  return kNowhere;
}

String strip(const String& text, Side side, const Value& characters) {
  const String* set = characters.is<None>() ? nullptr : &characters.string();
  const auto removed = [&](char32_t one) {
    return set == nullptr ? is_space(one) : find_text(set->view(), to_utf8(one)) != kNowhere;
  };
  String rest = text;
  if (side != Side::right) rest = rest.slice(skip_characters(rest.view(), Side::left, removed));
  if (side != Side::left) rest = rest.slice(0, skip_characters(rest.view(), Side::right, removed));
  return rest;
}

String pad(const String& text, Side side, Integer width, const String& fill) {
  const Integer missing = std::max<Integer>(0, width - character_count(text));
  const Integer before = side == Side::left    ? missing
                         : side == Side::right ? 0
                                               : missing / 2 + (missing & width & 1);
  String result;
  result.append_repeated(fill, before);
  result.append(text);
  result.append_repeated(fill, missing - before);
  return result.as_markup(text.is_markup());
}

List split(const String& text, const Value& separator, Integer count, Side from) {
  List parts;
  for (String rest = text;; --count) {
    if (separator.is<None>()) {
      rest = strip(rest, from);
      if (rest.empty()) break;
    }
    const auto found = count == 0 ? std::nullopt : find_separator(rest, separator, from);
    if (!found) {
      parts.push(rest);
      break;
    }
    const String before = rest.slice(0, found->begin);
    const String after = rest.slice(found->end);
    parts.push(from == Side::left ? before : after);
    rest = from == Side::left ? after : before;
  }
  if (from == Side::left) return parts;
  List in_order;
  for (std::size_t i = parts.size(); i-- > 0;) in_order.push(parts[i]);
  return in_order;
}

List split_lines(const String& text, bool keep_ends) {
  const std::string_view bytes = text.view();
  Budget::spend(bytes.size() / 8);
  List lines;
  std::size_t begin = 0;
  for (std::size_t next = 0; next < bytes.size();) {
    const std::size_t end = next;
    if (!is_line_break(next_character(bytes, next))) continue;
    if (bytes.substr(end).starts_with("\r\n")) ++next;
    lines.push(text.slice(begin, keep_ends ? next : end));
    begin = next;
  }
  if (begin < bytes.size()) lines.push(text.slice(begin));
  return lines;
}

String replace(const String& text, const String& old_text, const String& new_text, Integer count) {
  String result;
  std::size_t copied = 0;
  for (std::size_t from = 0; count != 0; --count) {
    const std::size_t found = find_text(text.view(), old_text.view(), from);
    if (found == kNowhere) break;
    result.append(text.slice(copied, found));
    result.append(new_text);
    from = copied = found + old_text.size();
    if (from == text.size()) break;
    if (old_text.empty()) next_character(text.view(), from);
  }
  if (result.empty()) return text.slice(copied);
  result.append(text.slice(copied));
  return result.as_markup(text.is_markup());
}

String join(const List& items, const String& separator) {
  Budget::spend(items.size());
  String result;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) result.append(separator);
    result.append(to_text(items[i]));
  }
  return result;
}

void append_substituted(String& out, const String& text,
                        const std::function<std::optional<std::string>(char32_t)>& substitute) {
  Budget::spend(text.size() / 8);
  const std::string_view bytes = text.view();
  std::size_t copied = 0;
  for (std::size_t next = 0; next < bytes.size();) {
    const std::size_t start = next;
    if (const auto replacement = substitute(next_character(bytes, next))) {
      out.append(text.slice(copied, start));
      out.append(*replacement, text.origin_at(start));
      copied = next;
    }
  }
  out.append(text.slice(copied));
}

String recase(const String& text, const std::function<Case(char32_t, char32_t previous)>& choose) {
  constexpr char32_t kCapitalSigma = 0x3A3;
  const std::string_view bytes = text.view();
  String result;
  char32_t previous = 0;
  for (std::size_t next = 0; next < bytes.size();) {
    const Origin origin = text.origin_at(next);
    const char32_t character = next_character(bytes, next);
    const Case target = choose(character, previous);
    const bool final_sigma = character == kCapitalSigma && target == Case::lower &&
                             is_cased(previous) && ends_word(bytes, next);
    result.append(final_sigma ? "ς" : change_case(character, target), origin);
    previous = character;
  }
  return result.as_markup(text.is_markup());
}

String recase(const String& text, Case target) {
  return recase(text, [&](char32_t, char32_t) { return target; });
}

String capitalize(const String& text) {
  Case target = Case::title;
  return recase(text, [&](char32_t, char32_t) { return std::exchange(target, Case::lower); });
}

bool all_cased(const String& text, bool (*kind)(char32_t)) {
  bool any = false;
  const std::size_t reached = skip_characters(text.view(), Side::left, [&](char32_t one) {
    any = any || kind(one);
    return kind(one) || !is_cased(one);
  });
  return any && reached == text.size();
}

String escape_html(const String& text) {
  if (text.is_markup()) return text;
  String result;
  append_substituted(result, text, [](char32_t one) -> std::optional<std::string> {
    switch (one) {
      case '&': return "&amp;";
      case '<': return "&lt;";
      case '>': return "&gt;";
      case '"': return "&#34;";
      case '\'': return "&#39;";
      default: return std::nullopt;
    }
  });
  return result.as_markup();
}

const String& space_string() {
  static const String space = String::constant(" ");
  return space;
}

}  // namespace lockstep::jinja
