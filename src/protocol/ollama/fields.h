// Rewrites what /api/chat and /api/generate share, such as `options`, `format` and `think`, as the
// fields that the one reader of requests takes.

#pragma once

#include "base/json_reader.h"

namespace lockstep::protocol {

/// Reads all that is left of `body`. Fields that are not Ollama's stay as they are, at the top
/// level or in `options`, so every parameter works here too. `context_length` is the loaded
/// model's.
Json translate_ollama_fields(const JsonReader& body, int context_length);

}  // namespace lockstep::protocol
