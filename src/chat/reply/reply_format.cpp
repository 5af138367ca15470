#include "chat/reply/reply_format.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/json_fields.h"
#include "chat/strings.h"

namespace lockstep::chat {
namespace {

/// Reads the fields of a description, and knows which have not been asked for.
class DescriptionReader {
 public:
  explicit DescriptionReader(const Json& description)
      : description_(as_object(description, "the description")) {}

  std::string text(std::string_view name, std::string_view fallback = "") {
    const Json* field = find(name);
    return field != nullptr ? checked(*field, name) : std::string(fallback);
  }

  /// One text, or a list of them.
  std::vector<std::string> texts(std::string_view name) {
    const Json* field = find(name);
    if (field == nullptr) return {};
    if (!field->is_array()) return {checked(*field, name)};
    if (field->size() > kMaxAlternatives) {
      fail(ErrorKind::limit_exceeded, "{} has more than {} items", name, kMaxAlternatives);
    }
    std::vector<std::string> items;
    for (const Json& item : *field) items.push_back(checked(item, name));
    return items;
  }

  bool flag(std::string_view name, bool fallback = false) {
    const Json* field = find(name);
    return field != nullptr ? as_boolean(*field, name) : fallback;
  }

  void refuse_other_fields() const {
    for (const auto& field : description_.items()) {
      if (known_.contains(field.key())) continue;
      fail(ErrorKind::invalid_argument, "'{:.80}' is not a field of a description", field.key());
    }
  }

 private:
  const Json* find(std::string_view name) {
    known_.insert(name);
    return optional_field(description_, name);
  }

  static std::string checked(const Json& value, std::string_view name) {
    const std::string& text = as_string(value, name);
    if (text.empty()) fail(ErrorKind::invalid_argument, "{} is empty", name);
    if (text.size() > kMaxMarkupBytes) {
      fail(ErrorKind::limit_exceeded, "{} is longer than {} bytes", name, kMaxMarkupBytes);
    }
    return text;
  }

  const Json& description_;
  std::set<std::string_view> known_;
};

void require(bool holds, std::string_view problem) {
  if (!holds) fail(ErrorKind::invalid_argument, "{}", problem);
}

bool starts_with_word(const Pattern& pattern) {
  const Pattern marks = landmarks(pattern);
  return !marks.empty() && marks.front().kind == Step::Kind::word;
}

bool word_follows(const Pattern& pattern, Step::Kind slot) {
  const Pattern marks = landmarks(pattern);
  const std::size_t next = find_step(marks, slot) + 1;
  return next < marks.size() && marks[next].kind == Step::Kind::word;
}

/// A reader finds the end of each slot by the text that follows it.
void check_parameter(const ReplyFormat& format) {
  using enum Step::Kind;
  const Pattern& parameter = format.parameter;
  const bool separated = starts_with_word(format.parameter_separator);
  require(word_follows(parameter, key), "parameter needs text after {key}");
  require(find_step(parameter, is_string) == parameter.size() ||
              (word_follows(parameter, is_string) &&
               find_step(parameter, is_string) > find_step(parameter, key) &&
               find_step(parameter, is_string) < find_step(parameter, value)),
          "parameter needs {is_string} between {key} and {value}, with text after it");
  require(word_follows(parameter, value) || (separated && !format.raw_strings),
          "parameter needs text after {value}");
  for (const Pattern& call : format.call) {
    require(word_follows(call, arguments), "call needs text after {arguments}");
    require(word_follows(call, name) || starts_with_word(parameter),
            "call needs text after {name}");
  }
}

void check_calls(const ReplyFormat& format) {
  require(!format.call.empty(), "call is missing");
  require(!format.has_section() || starts_with_word(format.section), "calls must start with text");
  require(!format.untagged || !format.has_section(), "untagged cannot be used with calls");
  require(format.has_section() || !starts_with_word(format.call_separator),
          "call_separator needs calls, unless it is whitespace");
  const bool may_start_with_name =
      format.call.size() == 1 && starts_with_word(format.call_separator);
  for (const Pattern& call : format.call) {
    require(starts_with_word(call) || may_start_with_name, "call must start with text");
    if (!format.untagged) continue;
    const auto [begin, end] = opener_steps(call);
    require(word_follows(call, Step::Kind::name) &&
                std::all_of(call.begin() + begin, call.begin() + end,
                            [](const Step& step) {
                              using enum Step::Kind;
                              return step.kind == word || step.kind == gap || step.kind == name;
                            }),
            "an untagged call needs fixed text before and after {name}");
  }
  require(!format.raw_strings || !format.parameter.empty(), "raw_strings needs parameter");
  if (!format.parameter.empty()) check_parameter(format);
}

ReplyFormat read_fields(DescriptionReader& fields) {
  using enum Step::Kind;
  ReplyFormat format = {
      .name = fields.text("name", "custom"),
      .content_starts = fields.texts("content_start"),
      .content_ends = fields.texts("content_end"),
      .section = parse_pattern(fields.text("calls", "{calls}"), "calls", {calls}),
      .call_separator = parse_pattern(fields.text("call_separator", "\n"), "call_separator", {}),
      .parallel = fields.flag("parallel", true),
      .untagged = fields.flag("untagged"),
      .parameter_separator =
          parse_pattern(fields.text("parameter_separator"), "parameter_separator", {}),
      .raw_strings = fields.flag("raw_strings"),
      .python_literals = fields.flag("python_literals"),
      .bare_keys = fields.flag("bare_keys"),
      .string_delimiter = fields.text("string_delimiter")};
  for (const std::string& call : fields.texts("call")) {
    format.call.push_back(parse_pattern(call, "call", {name, arguments}, {id, index}));
  }
  if (const std::string parameter = fields.text("parameter"); !parameter.empty()) {
    format.parameter = parse_pattern(parameter, "parameter", {key, value}, {is_string});
  }
  ReasoningTags tags = {std::string(trim(fields.text("reasoning_start"))),
                        std::string(trim(fields.text("reasoning_end")))};
  require(tags.start.empty() == tags.end.empty(), "reasoning_start and reasoning_end go together");
  if (!tags.start.empty()) format.reasoning = std::move(tags);
  return format;
}

}  // namespace

ReplyFormat read_reply_format(const Json& description) {
  try {
    DescriptionReader fields(description);
    ReplyFormat format = read_fields(fields);
    fields.refuse_other_fields();
    check_calls(format);
    return format;
  } catch (const Error& error) {
    fail(error.kind(), "reply_format: {}", error.what());
  }
}

std::vector<CallOpener> call_openers(const ReplyFormat& format, std::span<const Tool> tools) {
  if (format.has_section()) return {{landmarks(format.section).front().text}};
  std::vector<CallOpener> openers;
  for (std::size_t i = 0; i < format.call.size(); ++i) {
    if (!format.untagged) {
      openers.push_back({landmarks(format.call[i]).front().text});
      continue;
    }
    for (const Tool& tool : tools) {
      openers.push_back({opener_text(format.call[i], tool.name), i, tool.name});
    }
  }
  return openers;
}

OpenerSteps opener_steps(const Pattern& call) {
  const std::size_t name = find_step(call, Step::Kind::name);
  const std::size_t optional_end = find_step(call, Step::Kind::optional_end);
  // The word after the name keeps `add` from matching the start of `address`.
  std::size_t end = name + 1;
  while (end < call.size() && call[end - 1].kind != Step::Kind::word) ++end;
  const bool has_prefix = call.front().kind == Step::Kind::optional_begin;
  return {has_prefix ? optional_end + 1 : 0, end};
}

std::string opener_prefix(const Pattern& call) {
  std::string text;
  for (std::size_t i = 1; i + 1 < opener_steps(call).begin; ++i) text += call[i].text;
  return text;
}

std::string opener_text(const Pattern& call, std::string_view function) {
  const auto [begin, end] = opener_steps(call);
  std::string text;
  for (std::size_t i = begin; i < end; ++i) {
    text += call[i].kind == Step::Kind::name ? function : call[i].text;
  }
  return text;
}

}  // namespace lockstep::chat
