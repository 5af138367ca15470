// What Ollama's routes do besides running a model: they list, describe, load, unload, download and
// delete models. Those that generate and embed are in the table of routes.cpp.

#pragma once

#include <optional>
#include <span>

#include "protocol/ollama/routes.h"
#include "server/call.h"

namespace lockstep::server {

std::span<const Route> ollama_routes();

/// Answers a request that has nothing to answer, by loading or unloading its model. For any other
/// it gets the call its model, and returns nothing.
std::optional<HttpResponse> load_for_ollama(Call& call, protocol::OllamaRoute route);

/// Ollama's answer at `/`, if the request asks for JSON or plain text and so is no browser's.
std::optional<HttpResponse> answer_ollama_probe(const HttpRequest& request);

}  // namespace lockstep::server
