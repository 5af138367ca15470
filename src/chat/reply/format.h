// Reply formats: how each family of models marks up its reasoning and its tool calls.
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
    is_string,
    value,
  };

  Kind kind;
  std::string text;  ///< As the markup spells it.
};

using Markup = std::vector<MarkupPart>;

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

/// How a model lays out its reply. The grammar, the parser and the calls that are written into a
/// prompt all follow from it. docs/tools.md describes the fields.
struct ReplyFormat {
  std::string name;
  std::optional<ReasoningTags> reasoning;

  std::vector<std::string> content_starts;  ///< The first is the usual one.
  std::vector<std::string> content_ends;

  Markup section;            ///< Around all the calls of a reply.
  std::vector<Markup> call;  ///< Alternatives; the first is the usual one.
  Markup call_separator;
  bool parallel = true;
  bool untagged = false;  ///< A call is known only by its text up to a declared function's name.

  Markup parameter;  ///< If empty, the arguments are one object.
  Markup parameter_separator;
  bool raw_strings = false;  ///< A parameter that is a string has no quotes or escapes.
  bool python_literals = false;
  bool bare_keys = false;
  std::string string_delimiter;

  bool has_section() const { return fixed_parts(section).size() > 1; }
};

/// A description that is incomplete, or could not be read without ambiguity, is an
/// invalid_argument error that names the field.
ReplyFormat read_reply_format(const Json& description);

/// A text that ends the content and starts the calls.
struct CallOpener {
  std::string text;

  // For an untagged format, whose openers run through the name.
  std::size_t alternative = 0;  ///< Into ReplyFormat::call.
  std::string function;
};

std::vector<CallOpener> call_openers(const ReplyFormat& format, std::span<const Tool> tools);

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

/// The format of a model that has none of its own. Its prompt explains it.
constexpr std::string_view kGenericFormat = "generic";

/// Another name is an invalid_argument error that lists the known ones.
const ReplyFormat& format_named(std::string_view name);

std::vector<std::string> known_format_names();

/// `evidence` is a template's source, and a call as it renders one.
const ReplyFormat& recognise_format(std::string_view evidence);

/// Tags for thinking that are not tied to a format of calls.
std::span<const ReasoningTags> known_reasoning_tags();

}  // namespace lockstep::chat
