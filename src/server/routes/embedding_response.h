// Writes the vectors of the embedding routes as the client reads them.
#pragma once

#include <cstdint>
#include <vector>

#include "server/call.h"

namespace lockstep::server {

/// OpenAI's form. `tokens` counts those of all the inputs.
HttpResponse embeddings_response(const Call& call, std::vector<Embedding> embeddings,
                                 bool as_base64, std::uint64_t tokens);

/// llama-server's form, in which each input has a list of vectors.
HttpResponse native_embeddings_response(const Call& call, std::vector<Embedding> embeddings);

}  // namespace lockstep::server
