#pragma once

#include "base/json.h"
#include "lockstep/request.h"

namespace lockstep::api {

/// A text, or llama-server's object of `prompt_string` and `multimodal_data`.
Prompt read_text_prompt(const Json& prompt);

/// The body of a request to /infill.
Request read_infill_request(const Json& body);

}  // namespace lockstep::api
