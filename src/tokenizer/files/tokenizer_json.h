#pragma once

#include <string_view>

#include "base/json.h"
#include "tokenizer/definition.h"

namespace lockstep::tokenizer {

/// Reads the text of a tokenizer.json. `config` is tokenizer_config.json or null; it may list more
/// added tokens. `source` names the file in errors.
Definition parse_tokenizer_json(std::string_view text, const Json& config, std::string_view source);

}  // namespace lockstep::tokenizer
