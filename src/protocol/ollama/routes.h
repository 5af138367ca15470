// The JSON of Ollama's routes that run a model: /api/chat, /api/generate, /api/embed and the older
// /api/embeddings.

#pragma once

#include <string_view>

#include "protocol/routes.h"

namespace lockstep::protocol {

enum class OllamaRoute { chat, generate };

/// Whether there is nothing to answer. Ollama's clients send such a request to load a model, or
/// with a `keep_alive` of 0 to unload it.
bool is_empty_ollama_request(OllamaRoute route, const JsonReader& body);
/// The response to such a request. `reason` is "load" or "unload".
Json empty_ollama_response(const CallContext& call, OllamaRoute route, std::string_view model,
                           std::string_view reason);

GenerationRequest read_ollama_chat(const CallContext& call, const JsonReader& body);
GenerationRequest read_ollama_generate(const CallContext& call, const JsonReader& body);

/// /api/embed, which has a list of vectors of length 1.
EmbeddingAnswer answer_ollama_embed(const CallContext& call, const JsonReader& body,
                                    ProgressHandler on_progress);
/// /api/embeddings, which has one vector, as the model gave it.
EmbeddingAnswer answer_ollama_embedding(const CallContext& call, const JsonReader& body,
                                        ProgressHandler on_progress);

}  // namespace lockstep::protocol
