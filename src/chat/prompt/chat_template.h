// A model's chat template. Templates differ in the shapes of conversation that they accept, so each
// is probed once for its Dialect, and messages are then given to it in that shape.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "chat/prompt/template_context.h"
#include "jinja/template.h"
#include "lockstep/chat.h"

namespace lockstep::chat {

using jinja::MarkedText;

class MediaPlaceholders;

/// What a template is rendered with.
struct TemplateInput {
  std::span<const Message> messages;
  std::span<const Tool> tools;
  bool add_generation_prompt = true;
  const Json* variables = nullptr;  ///< An object of the caller's own.
  std::int64_t time = 0;
  const MediaPlaceholders* media = nullptr;  ///< The items whose placeholders the messages hold.
};

class ChatTemplate {
 public:
  /// `tokens` holds bos_token and the like.
  ChatTemplate(std::string source, std::map<std::string, std::string> tokens);

  /// A message that the template would leave out is an invalid_argument error.
  MarkedText render(const TemplateInput& input, Dialect dialect) const;

  const std::string& source() const { return source_; }
  const Dialect& dialect() const { return dialect_; }
  bool mentions(std::string_view variable) const { return template_.mentions(variable); }

  /// A rendering of a small conversation; empty if the template refuses it.
  std::string try_render(const TemplateInput& input, const Dialect& dialect) const;

 private:
  MarkedText render(const TemplateInput& input, Json messages, const Dialect& dialect,
                    const jinja::Limits& limits) const;
  MarkedText render_with_media(const TemplateInput& input, const Dialect& dialect) const;
  std::optional<std::size_t> first_dropped(TemplateInput input, const Dialect& dialect,
                                           const MarkedText& prompt) const;

  std::string source_;
  jinja::Template template_;
  std::map<std::string, std::string> tokens_;
  Dialect dialect_;
};

/// This is in dialect_probe.cpp.
Dialect probe_dialect(const ChatTemplate& chat_template);

}  // namespace lockstep::chat
