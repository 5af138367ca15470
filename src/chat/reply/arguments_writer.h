#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "chat/reply/reply_rules.h"

namespace lockstep::chat {

/// Writes the JSON of one call's arguments, from their pieces as the parser finds them. Each method
/// appends to `out`, and takes coded text.
class ArgumentsWriter {
 public:
  ArgumentsWriter(const ReplyRules& rules, std::string_view function);

  /// `is_string` is set where the markup itself says so.
  void begin_parameter(std::string_view key, std::optional<bool> is_string, std::string& out);
  void push(std::string_view text, std::string& out);
  void end_parameter(std::string& out);
  void end_parameters(std::string& out) const;

  /// Whether the text is inside a JSON value, where a tag is not markup.
  bool is_open() const { return json_.is_open(); }

 private:
  enum class Reading { json, string, either };

  void pass_on_raw(std::string& out);
  std::optional<std::string> as_other_type(std::string_view text) const;

  const ReplyRules* rules_;
  const ParameterTypes* declared_ = nullptr;
  JsonTranscoder json_;
  bool has_parameter_ = false;

  // Of the present parameter.
  Reading reading_ = Reading::json;
  ParameterTypes::Types types_ = ParameterTypes::kAny;
  bool before_prefix_ = false;
  std::string raw_;  // Held: it may be the format's whitespace, or its type is not known yet.
};

}  // namespace lockstep::chat
