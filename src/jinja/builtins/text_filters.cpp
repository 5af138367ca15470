#include <fmt/format.h>

#include <algorithm>

#include "jinja/access.h"
#include "jinja/builtins/builtins.h"
#include "jinja/builtins/formatting.h"
#include "jinja/builtins/strings.h"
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

Value filter_truncate(const Value& subject, const Arguments& arguments) {
  const Integer length = arguments.integer(0, 255);
  const String ending = arguments.get(2, own_text("...")).string();
  const Integer kept = length - character_count(ending);
  if (kept < 0) fault("the length to truncate to is shorter than the ending");
  if (Integer{length_of(subject)} - length <= arguments.integer(3, 5)) return subject;
  String head = subject.string().slice(0, character_offset(subject.string(), kept));
  if (!arguments.flag(1)) head = split(head, space_string(), 1, Side::right)[0].string();
  head.append(ending);
  return head;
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

// Words and the gaps between them, in order. A word may end at a hyphen between pairs of letters.
List wrapping_chunks(const String& line, bool at_hyphens) {
  const std::string_view text = line.view();
  const auto letters_at = [&](std::size_t offset) {
    return offset + 1 < text.size() && is_letter(text[offset] & 0x7F) &&
           is_letter(text[offset + 1] & 0x7F);
  };
  const auto gap_at = [&](std::size_t offset) {
    return text[offset] == ' ' || text[offset] == '\t';
  };
  Budget::spend(text.size() / 8);
  List chunks;
  for (std::size_t begin = 0, end = 1; end <= text.size(); ++end) {
    const bool hyphen =
        at_hyphens && end >= 3 && text[end - 1] == '-' && letters_at(end - 3) && letters_at(end);
    if (end == text.size() || hyphen || gap_at(end) != gap_at(begin)) {
      chunks.push(line.slice(std::exchange(begin, end), end));
    }
  }
  return chunks;
}

// Python's textwrap.wrap().
List wrap_line(const String& text, Integer width, bool break_words, bool at_hyphens) {
  List lines;
  String line;
  Integer used = 0;
  const auto end_line = [&] {
    const String finished = strip(std::exchange(line, {}), Side::right);
    if (!finished.empty()) lines.push(finished);
    used = 0;
  };
  for (const Value item : wrapping_chunks(text, at_hyphens)) {
    String chunk = item.string();
    Integer size = character_count(chunk);
    while (break_words && size > width) {
      const std::size_t cut = character_offset(chunk, width - used);
      line.append(chunk.slice(0, cut));
      chunk = chunk.slice(cut);
      size -= width - used;
      end_line();
    }
    if (used + size > width) end_line();
    if (used == 0 && !lines.empty() && strip(chunk, Side::left).empty()) continue;
    line.append(chunk);
    used += size;
  }
  end_line();
  return lines;
}

Value filter_wordwrap(const Value& subject, const Arguments& arguments) {
  const Integer width = arguments.integer(0, 79);
  if (width <= 0) fault("the width to wrap at must be positive");
  const String line_end = arguments.given(2) ? arguments[2].string() : own_text("\n");
  List paragraphs;
  for (const Value line : split_lines(subject.string(), false)) {
    paragraphs.push(
        join(wrap_line(line.string(), width, arguments.flag(1, true), arguments.flag(3, true)),
             line_end));
  }
  return join(paragraphs, line_end);
}

String without_spans(String text, std::string_view opening, std::string_view closing) {
  String result;
  for (;;) {
    const std::size_t begin = find_text(text.view(), opening);
    const std::size_t end =
        begin == std::string_view::npos ? begin : find_text(text.view(), closing, begin);
    if (end == std::string_view::npos) break;
    result.append(text.slice(0, begin));
    text = text.slice(end + closing.size());
  }
  result.append(text);
  return result;
}

Value filter_striptags(const Value& subject, const Arguments&) {
  constexpr std::pair<std::string_view, std::string_view> kEntities[] = {
      {"&lt;", "<"},  {"&gt;", ">"},   {"&quot;", "\""},     {"&#34;", "\""},
      {"&#39;", "'"}, {"&apos;", "'"}, {"&nbsp;", "\u00A0"}, {"&amp;", "&"}};
  String text = without_spans(without_spans(to_text(subject), "<!--", "-->"), "<", ">");
  text = join(split(text, None{}), space_string());
  for (const auto& [entity, character] : kEntities) {
    text = replace(text, own_text(entity), {character, text.origin()}, -1);
  }
  return text;
}

void append_url_quoted(String& out, const Value& value, bool in_query) {
  append_substituted(out, to_text(value), [&](char32_t one) -> std::optional<std::string> {
    if (one < 0x80 && (is_word_character(one) || one == '.' || one == '-' || one == '~')) return {};
    if (one == '/' && !in_query) return {};
    if (one == ' ' && in_query) return "+";
    std::string escaped;
    for (const unsigned char byte : encode_character(one)) escaped += fmt::format("%{:02X}", byte);
    return escaped;
  });
}

Value filter_urlencode(const Value& subject, const Arguments&) {
  String result;
  if (subject.is<String>() || !is_iterable(subject)) {
    append_url_quoted(result, subject, false);
    return result;
  }
  for (const Value pair : subject.is<Dict>() ? subject.dict().items() : iterate(subject)) {
    if (!result.empty()) result.append("&");
    append_url_quoted(result, get_item(pair, 0), true);
    result.append("=");
    append_url_quoted(result, get_item(pair, 1), true);
  }
  return result;
}

Value filter_xmlattr(const Value& subject, const Arguments& arguments) {
  String result;
  for (const auto& [key, value] : subject.dict().entries()) {
    Budget::spend();
    if (value.is<None>() || value.is<Undefined>()) continue;
    if (!result.empty() || arguments.flag(0, true)) result.append(" ");
    result.append(escape_html(key.string()));
    result.append("=\"");
    result.append(escape_html(to_text(value)));
    result.append("\"");
  }
  return result;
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

}  // namespace

std::span<const Builtin> text_filters() {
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
      {"truncate", "length killwords end leeway", filter_truncate},
      {"wordcount", "", filter_wordcount},
      {"wordwrap", "width break_long_words wrapstring break_on_hyphens", filter_wordwrap},
      {"striptags", "", filter_striptags},
      {"urlencode", "", filter_urlencode},
      {"xmlattr", "autospace", filter_xmlattr},
      {"escape", "", filter_escape},
      {"e", "", filter_escape},
      {"forceescape", "", filter_forceescape},
  };
  return kFilters;
}

}  // namespace lockstep::jinja
