#pragma once

#include <string_view>

#include "base/json.h"
#include "text/definition.h"

namespace lockstep::text {

/// Reads the text of a tokenizer.json. `config` is tokenizer_config.json or null; it may list more
/// added tokens. `source` names the file in errors.
Definition parse_tokenizer_json(std::string_view text, const Json& config, std::string_view source);

}  // namespace lockstep::text
