// Writes the JSON of one call's arguments, from their pieces as the parser finds them.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/reply/schema_types.h"
#include "chat/reply/values.h"

namespace lockstep::chat {

struct ReplyRules;

/// The markup of values that nest as XML elements, such as `<tags><item>a</item></tags>`.
struct ElementSyntax {
  text::StringAutomaton tag_start;  ///< Coded. It ends with the `<`.
  std::string item;                 ///< The name of each element of an array.
};

/// Each method appends to `out`, and takes coded text.
class ArgumentsWriter {
 public:
  ArgumentsWriter(const ReplyRules& rules, std::string_view function);

  /// `is_string` is set where the markup itself says so.
  void begin_parameter(std::string_view key, std::optional<bool> is_string, std::string& out);
  void push(std::string_view text, std::string& out);
  void end_parameter(std::string& out);
  void end_parameters(std::string& out) const;

  /// Whether the text is inside a value that has an end of its own, where a tag is not markup.
  bool is_open() const { return json_.is_open() || in_cdata_ || tag_ || elements_.size() > 1; }

 private:
  enum class Reading { json, string, either, elements };

  /// An element that has been opened. Its first child shows that it is an array or an object.
  struct Element {
    SchemaTypes::Place place;
    std::size_t children = 0;
    bool is_array = false;
  };

  void push_raw(std::string_view text, std::string& out);
  void pass_on_raw(std::string& out);
  void push_element_byte(char byte, std::string& out);
  void open_element(std::string_view name, std::string& out);
  void close_element(std::string& out);
  /// Unquoted text as a value of one of `types`. It is a string only if it reads as no other.
  void write_typed(std::string_view text, SchemaTypes::Types types, std::string& out) const;

  const ReplyRules& rules_;
  SchemaTypes schema_;
  JsonTranscoder json_;
  bool has_parameter_ = false;

  // Of the present parameter.
  Reading reading_ = Reading::json;
  SchemaTypes::Types types_ = SchemaTypes::kAny;
  bool before_prefix_ = false;
  bool in_cdata_ = false;
  std::string_view suffix_;  // What ends a raw value and is no part of it.
  std::string raw_;          // Held: it may be that suffix, or its type is not known yet.

  // Where values nest as elements.
  std::vector<Element> elements_;  // The parameter is the first.
  TagScanner tag_starts_;
  std::optional<std::string> tag_;  // The text so far of a tag that has started.
};

}  // namespace lockstep::chat
