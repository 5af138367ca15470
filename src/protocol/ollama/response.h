// Writes the answer of /api/chat or /api/generate: one object, or a line of JSON for each piece.

#pragma once

#include <memory>

#include "chat/reply/parser.h"
#include "protocol/ollama/routes.h"

namespace lockstep::protocol {

struct OllamaForm {
  OllamaRoute route = OllamaRoute::chat;
  bool returns_context = false;  ///< The tokens of the prompt and the answer, as `context`.
  bool expects_thinking = false;
  /// For a chat that reaches the engine as tokens, whose reply the engine does not take apart.
  chat::ReplySyntax syntax;
};

std::unique_ptr<Response> make_ollama_response(const CallContext& call, Delivery delivery,
                                               OllamaForm form);

/// Adds `total_duration` and `load_duration`, unless the call must be repeatable.
void add_ollama_durations(const CallContext& call, Json& response);

}  // namespace lockstep::protocol
