#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "chat/reply/pattern.h"
#include "lockstep/chat.h"

namespace lockstep::chat {

constexpr std::size_t kMaxMarkupBytes = 1024;  ///< Of one tag or pattern.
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

  Pattern section;            ///< Around all the calls of a reply.
  std::vector<Pattern> call;  ///< Alternatives; the first is the usual one.
  Pattern call_separator;
  bool parallel = true;
  bool untagged = false;  ///< A call is known only by its text up to a declared function's name.

  Pattern parameter;  ///< If empty, the arguments are one object.
  Pattern parameter_separator;
  bool raw_strings = false;  ///< A parameter that is a string has no quotes or escapes.
  bool python_literals = false;
  bool bare_keys = false;
  std::string string_delimiter;

  bool has_section() const { return landmarks(section).size() > 1; }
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

/// The steps [begin, end) of an untagged call that its opener covers. They are spelled exactly.
struct OpenerSteps {
  std::size_t begin;
  std::size_t end;
};
OpenerSteps opener_steps(const Pattern& call);
std::string opener_text(const Pattern& call, std::string_view function);

/// The optional text before those steps, such as Llama's <|python_tag|>.
std::string opener_prefix(const Pattern& call);

}  // namespace lockstep::chat
