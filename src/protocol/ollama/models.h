// How Ollama describes a model.

#pragma once

#include "protocol/call.h"

namespace lockstep::protocol {

/// The `details` of /api/tags, /api/ps and /api/show.
Json ollama_details(const ModelFacts& facts);

/// The response of /api/show. The model need not be loaded; `options` are those that it would get.
Json ollama_show_json(const ServedModel& model, const EngineOptions& options);

}  // namespace lockstep::protocol
