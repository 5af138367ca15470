// Reply formats as data: how each family of models marks up its reasoning and its tool calls.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "lockstep/chat.h"

namespace lockstep::chat {

/// One part of a piece of markup such as `<function={name}>\n{arguments}\n</function>`.
struct MarkupPart {
  enum class Kind {
    word,            ///< Exact text.
    gap,             ///< Whitespace, which the model may vary or leave out.
    optional_begin,  ///< `{?`
    optional_end,    ///< `?}`

    // The slots, which are written as their names in braces.
    calls,
    name,
    name_again,
    id,
    index,
    arguments,
    key,
    key_again,
    is_string,  ///< Also written {type}, where the markup gives the name of a JSON type.
    value,
  };

  Kind kind;
  std::string text;  ///< As the markup spells it.
};

using Markup = std::vector<MarkupPart>;

constexpr std::string_view kTypeSlot = "{type}";

/// Each of `required` must appear once, in that order, and no other slots but `allowed`. Otherwise
/// it is an invalid_argument error that gives `field`.
Markup parse_markup(std::string_view text, std::string_view field,
                    std::initializer_list<MarkupPart::Kind> required,
                    std::initializer_list<MarkupPart::Kind> allowed = {});

/// The index of the first part of a kind, or else the size of the markup.
std::size_t find_part(const Markup& form, MarkupPart::Kind kind);

/// The whitespace at a part; empty if it is of another kind.
std::string gap_at(const Markup& form, std::size_t index);

/// The parts that the parser relies on, which leaves out gaps, optional parts, and the slots
/// whose text it ignores.
Markup fixed_parts(const Markup& form);

constexpr std::size_t kMaxMarkupBytes = 1024;  ///< Of one tag or piece of markup.
constexpr std::size_t kMaxAlternatives = 16;   ///< In one list of them.

struct ReasoningTags {
  std::string start;
  std::string end;
};

/// One way to spell the calls of a reply.
struct CallSpelling {
  Markup section;            ///< Around all the calls of a reply.
  std::vector<Markup> call;  ///< Alternatives; the first is the usual one.
  bool untagged = false;     ///< A call is known only by its text up to a declared function's name.

  bool has_section() const { return fixed_parts(section).size() > 1; }
};

/// What models write although their templates never do. It is accepted, and never put in a prompt.
struct Habits {
  bool calls_end_thinking = false;  ///< A call's tag may come before the end of the reasoning.

  // Other spellings of the format's tags.
  std::vector<std::string> reasoning_starts;
  std::vector<std::string> reasoning_ends;
  std::vector<std::string> content_starts;

  std::vector<std::string> strays;  ///< Markup without a meaning, around the content or the calls.
};

/// How a model lays out its reply. The grammar, the parser and the calls that are written into a
/// prompt all follow from it. docs/tools.md describes the fields.
struct ReplyFormat {
  std::string name;
  std::string source;  ///< The name or description that format_from_text() makes this from.
  std::optional<ReasoningTags> reasoning;
  std::string lead;  ///< The start of every reply, which the template may have written already.

  std::vector<std::string> content_starts;  ///< The first is the usual one.
  std::vector<std::string> content_ends;

  std::vector<CallSpelling> spellings;  ///< The first is the template's, and the others habits.
  Markup call_separator;
  bool parallel = true;

  Markup parameter;  ///< If empty, the arguments are one object.
  Markup parameter_separator;
  bool raw_strings = false;  ///< A parameter that is a string has no quotes or escapes.
  bool cdata = false;        ///< A raw string may stand in an XML CDATA section.
  std::string array_item;    ///< If given, values nest as XML elements, and an item has this name.
  bool indented = false;     ///< JSON is written over several lines.
  bool python_literals = false;
  bool bare_keys = false;
  std::string string_delimiter;

  Habits habits;

  /// Whether the calls are Python. Other formats with `python_literals` only tolerate those.
  bool is_python() const { return python_literals && !raw_strings && !bare_keys; }

  void forget_habits() {
    spellings.resize(1);
    habits = {};
  }
};

constexpr std::string_view kCdataStart = "<![CDATA[";
constexpr std::string_view kCdataEnd = "]]>";

/// A description that is incomplete, or could not be read without ambiguity, is an
/// invalid_argument error that names the field.
ReplyFormat read_reply_format(const Json& description);

/// A text that ends the content and starts the calls.
struct CallOpener {
  std::string text;

  // For an untagged format, whose openers run through the name.
  std::size_t alternative = 0;  ///< Into CallSpelling::call.
  std::string function;
};

std::vector<CallOpener> call_openers(const CallSpelling& spelling, std::span<const Tool> tools);

/// The section's text before its calls, which is part of each opener of an untagged spelling.
std::string section_opening(const CallSpelling& spelling);

/// The parts [begin, end) of an untagged call that its opener covers. They are spelled exactly.
struct OpenerParts {
  std::size_t begin;
  std::size_t end;
};
OpenerParts opener_parts(const Markup& call);
std::string opener_text(const Markup& call, std::string_view function);

/// The optional text before those parts, such as Llama's <|python_tag|>.
std::string opener_prefix(const Markup& call);

// Nine letters and digits are the one form of id that every template accepts.
constexpr std::size_t kCallIdLength = 9;
constexpr std::string_view kCallIdAlphabet =
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

inline std::string make_call_id(std::uint64_t hash) {
  std::string id;
  for (; id.size() < kCallIdLength; hash /= kCallIdAlphabet.size()) {
    id += kCallIdAlphabet[hash % kCallIdAlphabet.size()];
  }
  return id;
}

inline bool is_short_call_id(std::string_view id) {
  return id.size() == kCallIdLength &&
         id.find_first_not_of(kCallIdAlphabet) == std::string_view::npos;
}

}  // namespace lockstep::chat
