#pragma once

#include "base/json.h"
#include "lockstep/request.h"

namespace lockstep::protocol {

/// Nothing if the field is absent or null.
std::optional<std::string> optional_text(const Json& object, std::string_view name);

/// A field that lists images or sounds in base 64. Empty if it is absent.
std::vector<Media> read_media_list(const Json& object, std::string_view name);

/// A text, or llama-server's object of `prompt_string` and `multimodal_data`.
Prompt read_text_prompt(const Json& prompt);

/// The body of a request to /infill.
Request read_infill_request(const Json& body);

}  // namespace lockstep::protocol
