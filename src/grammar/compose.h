// Pieces of GBNF text, for code that writes grammars. Each function returns one term, to be joined
// with spaces, `|`, parentheses and repeats. Some use Lockstep's extensions (%json, %text and
// others), so that a whole tool-call grammar is one string that a request can carry and replay.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "grammar/compiler.h"
#include "lockstep/chat.h"
#include "lockstep/params.h"

namespace lockstep::grammar {

/// Writes an object as a run of named members without braces, as tag-style and Python-style calls
/// do: `before_name NAME before_value VALUE after_value`. The strings are GBNF; empty is nothing.
struct MemberLayout {
  std::string before_name;
  std::string before_value;
  std::string after_value;
  std::string separator;  ///< Between two members.

  /// A string value without quotes or escapes.
  struct Raw {
    std::string before, after;   ///< These stand in for `before_value` and `after_value`.
    std::string prefix, suffix;  ///< Plain text that a reader takes off each end, if it is there.
    bool cdata = false;          ///< It may also stand in an XML CDATA section.
  };
  std::optional<Raw> raw;

  /// If given, `after_value` is followed by the name again and by this, as in a closing tag.
  std::optional<std::string> after_name_again;
  /// If given, inner objects are runs of members too, and arrays are runs of members of this name.
  std::string array_item;
};

/// How the values of a schema are spelled. The defaults give JSON.
struct Notation {
  int max_whitespace = kDefaultMaxWhitespace;  ///< Bytes in one gap.
  bool any_order = false;  ///< Properties may come in any order, in objects of up to 63.
  /// Even under `json_additional_properties`, an object that declares properties and has no
  /// keyword about other keys gets none.
  bool closed = false;
  bool python = false;           ///< Also True, False, None and 'single quotes'.
  bool multiline = false;        ///< Double quotes may hold tabs and newlines without escapes.
  bool bare_keys = false;        ///< Keys have no quotes.
  std::string string_delimiter;  ///< GBNF. If given, strings are raw text between two of these.
  std::vector<std::string> raw_excludes;  ///< Texts that no raw string may contain.
  std::optional<MemberLayout> members;    ///< For the outermost value, which must be an object.
  std::optional<TextInput> strings;  ///< What every string value must match, whatever the schema.
  std::string label;                 ///< Starts the message of an error in the schema.
};

/// Returns `text`, and throws if it is not UTF-8. JSON would replace the bad bytes, and a grammar
/// would then mean something else.
std::string_view checked_utf8(std::string_view text, std::string_view name);

/// Throws what compiling Notation::strings would. It needs no vocabulary.
void check_text_input(const TextInput& input);

std::string literal_term(std::string_view text);

/// Exactly this token, which may be a control token or one that ends generation. Text terms of the
/// same grammar then no longer match it.
std::string token_term(Token token);

/// Any text, also none, that contains none of `excludes`. Follow it with the marker that ends it.
std::string text_term(std::span<const std::string> excludes = {});

/// A whole match of an ECMAScript pattern.
std::string regex_term(std::string_view pattern);

/// A whole grammar in GBNF or Lark, with its own rule names.
std::string grammar_term(std::string_view grammar, std::string_view root = "root");

/// One of the texts, of which there must be some.
std::string choices_term(std::span<const std::string> texts);

/// A value of `schema`, which has its own scope for $ref.
std::string schema_term(const Json& schema, const Notation& notation = {});

/// The grammar (with its own rule names), schema, regex or choices of a request, if it has one.
std::optional<std::string> request_term(const Params& params);

/// Whether only a plugged-in engine can read it, so that it cannot be part of another grammar.
bool needs_other_engine(std::string_view grammar);

}  // namespace lockstep::grammar
