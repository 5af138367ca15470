// Reads the description of a format, and refuses one that a parser could not follow.

#include "chat/reply/format.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_reader.h"
#include "chat/strings.h"

namespace lockstep::chat {
namespace {

using PartKind = MarkupPart::Kind;

struct Symbol {
  std::string_view spelling;
  PartKind kind;
};

constexpr Symbol kSymbols[] = {{"{?", PartKind::optional_begin},
                               {"?}", PartKind::optional_end},
                               {"{calls}", PartKind::calls},
                               {"{name}", PartKind::name},
                               {"{name_again}", PartKind::name_again},
                               {"{id}", PartKind::id},
                               {"{index}", PartKind::index},
                               {"{arguments}", PartKind::arguments},
                               {"{key}", PartKind::key},
                               {"{key_again}", PartKind::key_again},
                               {"{is_string}", PartKind::is_string},
                               {kTypeSlot, PartKind::is_string},
                               {"{value}", PartKind::value}};

std::string_view spelling_of(PartKind kind) {
  return std::ranges::find(kSymbols, kind, &Symbol::kind)->spelling;
}

/// A space between two letters, as in `<invoke name=`, cannot be left out.
bool is_gap(std::string_view text, std::size_t at) {
  const bool joins = text[at] == ' ' && at > 0 && at + 1 < text.size() && is_letter(text[at - 1]) &&
                     is_letter(text[at + 1]);
  return is_space(text[at]) && !joins;
}

/// The names of whitespace that must be there exactly.
constexpr std::pair<std::string_view, char> kExactSpaces[] = {{"{space}", ' '},
                                                              {"{newline}", '\n'}};

Markup split_markup(std::string_view text) {
  Markup form;
  const auto extend = [&](PartKind kind, char byte) {
    if (form.empty() || form.back().kind != kind) form.push_back({kind, ""});
    form.back().text += byte;
  };
  for (std::size_t at = 0; at < text.size();) {
    const auto* exact = std::ranges::find_if(
        kExactSpaces, [&](const auto& one) { return text.substr(at).starts_with(one.first); });
    if (exact != std::end(kExactSpaces)) {
      extend(PartKind::word, exact->second);
      at += exact->first.size();
      continue;
    }
    const auto* symbol = std::ranges::find_if(
        kSymbols, [&](const Symbol& one) { return text.substr(at).starts_with(one.spelling); });
    if (symbol != std::end(kSymbols)) {
      form.push_back({symbol->kind, std::string(symbol->spelling)});
      at += symbol->spelling.size();
      continue;
    }
    extend(is_gap(text, at) ? PartKind::gap : PartKind::word, text[at]);
    ++at;
  }
  return form;
}

/// `fallback` if the field is absent.
std::string markup_text(const JsonReader& field, std::string_view fallback = "") {
  if (!field) return std::string(fallback);
  if (field.text().empty()) fail(ErrorKind::invalid_argument, "{} is empty", field.path());
  if (field.text().size() > kMaxMarkupBytes) {
    fail(ErrorKind::limit_exceeded, "{} is longer than {} bytes", field.path(), kMaxMarkupBytes);
  }
  return field.text();
}

void check_count(const JsonReader& list) {
  if (list->size() > kMaxAlternatives) {
    fail(ErrorKind::limit_exceeded, "{} has more than {} items", list.path(), kMaxAlternatives);
  }
}

/// One text, or a list of them.
std::vector<std::string> markup_texts(const JsonReader& field) {
  if (field && !field->is_array()) return {markup_text(field)};
  check_count(field);
  return field.map([](const JsonReader& item) { return markup_text(item, item.text()); });
}

void require(bool holds, std::string_view problem) {
  if (!holds) fail(ErrorKind::invalid_argument, "{}", problem);
}

bool starts_with_word(const Markup& form) {
  const Markup marks = fixed_parts(form);
  return !marks.empty() && marks.front().kind == MarkupPart::Kind::word;
}

bool word_follows(const Markup& form, MarkupPart::Kind slot) {
  const Markup marks = fixed_parts(form);
  const std::size_t next = find_part(marks, slot) + 1;
  return next < marks.size() && marks[next].kind == MarkupPart::Kind::word;
}

/// A reader finds the end of each slot by the text that follows it.
void check_parameter(const ReplyFormat& format) {
  using enum MarkupPart::Kind;
  const Markup& parameter = format.parameter;
  const bool separated = starts_with_word(format.parameter_separator);
  require(word_follows(parameter, key), "parameter needs text after {key}");
  require(find_part(parameter, is_string) == parameter.size() ||
              (word_follows(parameter, is_string) &&
               find_part(parameter, is_string) > find_part(parameter, key) &&
               find_part(parameter, is_string) < find_part(parameter, value)),
          "parameter needs {is_string} between {key} and {value}, with text after it");
  require(word_follows(parameter, value) || (separated && !format.raw_strings),
          "parameter needs text after {value}");
  require(find_part(parameter, key_again) > find_part(parameter, value),
          "parameter needs {key_again} after {value}");
  for (const CallSpelling& spelling : format.spellings) {
    for (const Markup& call : spelling.call) {
      require(word_follows(call, arguments), "call needs text after {arguments}");
      require(word_follows(call, name) || starts_with_word(parameter),
              "call needs text after {name}");
    }
  }
}

/// Nested values are read as XML elements, whose tags may have a prefix.
void check_elements(const ReplyFormat& format) {
  std::string pattern;
  for (const MarkupPart& part : format.parameter) pattern += part.text;
  const std::string prefix = pattern.substr(0, pattern.find("<{key}>"));
  require(format.raw_strings && !format.cdata && format.parameter.size() >= 7 &&
              format.parameter[0].text == prefix + "<" &&
              trim_end(pattern) == prefix + "<{key}>{value}" + prefix + "</{key_again}>",
          "array_item needs raw_strings, and a parameter like <{key}>{value}</{key_again}>");
}

/// Whether the parts are all text, or the name.
bool is_fixed_text(std::span<const MarkupPart> parts) {
  using enum MarkupPart::Kind;
  return std::ranges::all_of(parts, [](const MarkupPart& part) {
    return part.kind == word || part.kind == gap || part.kind == name;
  });
}

void check_spelling(const CallSpelling& spelling, const Markup& separator) {
  const bool has_section = spelling.has_section();
  require(!spelling.call.empty(), "call is missing");
  require(!has_section || starts_with_word(spelling.section), "calls must start with text");
  const bool may_start_with_name =
      has_section && spelling.call.size() == 1 && starts_with_word(separator);
  const auto opening =
      std::span(spelling.section).first(find_part(spelling.section, PartKind::calls));
  for (const Markup& call : spelling.call) {
    require(starts_with_word(call) || may_start_with_name, "call must start with text");
    if (!spelling.untagged) continue;
    const auto [begin, end] = opener_parts(call);
    require(word_follows(call, PartKind::name) && begin < end &&
                is_fixed_text(std::span(call).subspan(begin, end - begin)) &&
                is_fixed_text(opening) && (begin == 0 || !has_section),
            "an untagged call needs fixed text before and after {name}");
  }
}

void check_format(const ReplyFormat& format) {
  for (const CallSpelling& one : format.spellings) check_spelling(one, format.call_separator);
  require(!format.raw_strings || !format.parameter.empty(), "raw_strings needs parameter");
  if (!format.parameter.empty()) check_parameter(format);
  if (!format.array_item.empty()) check_elements(format);
  const std::size_t value = find_part(format.parameter, PartKind::value);
  require(!format.cdata || (format.raw_strings && gap_at(format.parameter, value - 1).empty() &&
                            gap_at(format.parameter, value + 1).empty()),
          "cdata needs raw_strings, and no whitespace beside {value}");
}

/// A field that is absent stays as it is in `spelling`.
CallSpelling read_spelling(const JsonReader& fields, CallSpelling spelling) {
  using enum MarkupPart::Kind;
  if (fields["calls"] || spelling.section.empty()) {
    spelling.section = parse_markup(markup_text(fields["calls"], "{calls}"), "calls", {calls});
  }
  if (fields["call"]) spelling.call.clear();
  for (const std::string& call : markup_texts(fields["call"])) {
    spelling.call.push_back(parse_markup(call, "call", {name, arguments}, {name_again, id, index}));
  }
  fields["untagged"].read(spelling.untagged);
  return spelling;
}

void read_habits(const JsonReader& fields, ReplyFormat& format) {
  format.habits = {.calls_end_thinking = fields["calls_end_thinking"].get_or(false),
                   .reasoning_starts = markup_texts(fields["reasoning_start"]),
                   .reasoning_ends = markup_texts(fields["reasoning_end"]),
                   .content_starts = markup_texts(fields["content_start"]),
                   .strays = markup_texts(fields["stray"])};
  if (const JsonReader spellings = fields["spellings"]) {
    check_count(spellings);
    spellings.each([&](const JsonReader& one) {
      format.spellings.push_back(read_spelling(one, format.spellings.front()));
      one.refuse_unread();
    });
  }
  fields.refuse_unread();
}

ReplyFormat read_fields(const JsonReader& fields) {
  using enum MarkupPart::Kind;
  ReplyFormat format = {.name = markup_text(fields["name"], "custom"),
                        .lead = markup_text(fields["lead"]),
                        .content_starts = markup_texts(fields["content_start"]),
                        .content_ends = markup_texts(fields["content_end"]),
                        .call_separator = parse_markup(markup_text(fields["call_separator"], "\n"),
                                                       "call_separator", {}),
                        .parallel = fields["parallel"].get_or(true),
                        .parameter_separator = parse_markup(
                            markup_text(fields["parameter_separator"]), "parameter_separator", {}),
                        .raw_strings = fields["raw_strings"].get_or(false),
                        .cdata = fields["cdata"].get_or(false),
                        .array_item = markup_text(fields["array_item"]),
                        .indented = fields["indented"].get_or(false),
                        .python_literals = fields["python_literals"].get_or(false),
                        .bare_keys = fields["bare_keys"].get_or(false),
                        .string_delimiter = markup_text(fields["string_delimiter"])};
  format.spellings.push_back(read_spelling(fields, {}));
  if (const std::string parameter = markup_text(fields["parameter"]); !parameter.empty()) {
    format.parameter = parse_markup(parameter, "parameter", {key, value}, {is_string, key_again});
  }
  ReasoningTags tags = {std::string(trim(markup_text(fields["reasoning_start"]))),
                        std::string(trim(markup_text(fields["reasoning_end"])))};
  require(tags.start.empty() == tags.end.empty(), "reasoning_start and reasoning_end go together");
  if (!tags.start.empty()) format.reasoning = std::move(tags);
  if (const JsonReader habits = fields["habits"]) read_habits(habits, format);
  return format;
}

}  // namespace

Markup parse_markup(std::string_view text, std::string_view field,
                    std::initializer_list<PartKind> required,
                    std::initializer_list<PartKind> allowed) {
  Markup form = split_markup(text);
  const auto* next = required.begin();
  bool in_optional = false;
  for (const auto& [kind, spelling] : form) {
    if (kind == PartKind::word || kind == PartKind::gap) continue;
    if (kind == (in_optional ? PartKind::optional_end : PartKind::optional_begin)) {
      in_optional = !in_optional;
    } else if (!in_optional && next != required.end() && kind == *next) {
      ++next;
    } else if (std::ranges::count(allowed, kind) == 0) {
      fail(ErrorKind::invalid_argument, "{} has {} where it cannot stand", field, spelling);
    }
  }
  if (in_optional) fail(ErrorKind::invalid_argument, "{} has {{? without ?}}", field);
  if (next != required.end()) {
    fail(ErrorKind::invalid_argument, "{} lacks {}", field, spelling_of(*next));
  }
  return form;
}

std::size_t find_part(const Markup& form, PartKind kind) {
  return std::ranges::find(form, kind, &MarkupPart::kind) - form.begin();
}

std::string gap_at(const Markup& form, std::size_t index) {
  return form[index].kind == PartKind::gap ? form[index].text : "";
}

Markup fixed_parts(const Markup& form) {
  Markup kept;
  bool in_optional = false;
  for (const MarkupPart& part : form) {
    if (part.kind == PartKind::optional_begin || part.kind == PartKind::optional_end) {
      in_optional = !in_optional;
    } else if (!in_optional && part.kind != PartKind::gap && part.kind != PartKind::id &&
               part.kind != PartKind::index && part.kind != PartKind::name_again &&
               part.kind != PartKind::key_again) {
      kept.push_back(part);
    }
  }
  return kept;
}

ReplyFormat read_reply_format(const Json& description) {
  try {
    const JsonReader fields(description, "the description");
    ReplyFormat format = read_fields(fields);
    fields.refuse_unread();
    check_format(format);
    format.source = dump_json(description);
    return format;
  } catch (const Error& error) {
    fail(error.kind(), "reply_format: {}", error.what());
  }
}

std::vector<CallOpener> call_openers(const CallSpelling& spelling, std::span<const Tool> tools) {
  if (spelling.has_section() && !spelling.untagged) {
    return {{fixed_parts(spelling.section).front().text}};
  }
  const std::string opening = section_opening(spelling);
  std::vector<CallOpener> openers;
  for (std::size_t i = 0; i < spelling.call.size(); ++i) {
    if (!spelling.untagged) {
      openers.push_back({fixed_parts(spelling.call[i]).front().text});
      continue;
    }
    for (const Tool& tool : tools) {
      openers.push_back({opening + opener_text(spelling.call[i], tool.name), i, tool.name});
    }
  }
  return openers;
}

std::string section_opening(const CallSpelling& spelling) {
  std::string text;
  for (const MarkupPart& part : spelling.section) {
    if (part.kind == PartKind::calls) break;
    text += part.text;
  }
  return text;
}

OpenerParts opener_parts(const Markup& call) {
  const std::size_t name = find_part(call, MarkupPart::Kind::name);
  const std::size_t optional_end = find_part(call, MarkupPart::Kind::optional_end);
  // The word after the name keeps `add` from matching the start of `address`.
  std::size_t end = name + 1;
  while (end < call.size() && call[end - 1].kind != MarkupPart::Kind::word) ++end;
  const bool has_prefix = call.front().kind == MarkupPart::Kind::optional_begin;
  return {has_prefix ? optional_end + 1 : 0, end};
}

std::string opener_prefix(const Markup& call) {
  std::string text;
  for (std::size_t i = 1; i + 1 < opener_parts(call).begin; ++i) text += call[i].text;
  return text;
}

std::string opener_text(const Markup& call, std::string_view function) {
  const auto [begin, end] = opener_parts(call);
  std::string text;
  for (std::size_t i = begin; i < end; ++i) {
    text += call[i].kind == MarkupPart::Kind::name ? function : call[i].text;
  }
  return text;
}

}  // namespace lockstep::chat
