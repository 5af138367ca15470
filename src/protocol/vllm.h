// The fields that vLLM adds to OpenAI's requests. Those that are parameters of their own, such as
// min_tokens, are rows of the options' table instead.

#pragma once

#include "base/json_reader.h"
#include "lockstep/params.h"

namespace lockstep::protocol {

/// Applies the fields that have a counterpart in `params`, and refuses any other that would change
/// the output. vLLM adds special tokens to a prompt by default, and not to a chat.
void read_vllm_fields(const JsonReader& body, bool is_chat, Params& params);

}  // namespace lockstep::protocol
