// Refuses the tokenizer keys of a GGUF file that could change the tokens and that nothing reads.
#pragma once

#include <string_view>

#include "formats/metadata.h"

namespace lockstep::tokenizer {

/// Throws formats::UnknownKey. `model` is the value of tokenizer.ggml.model.
void check_tokenizer_keys(const formats::Metadata& metadata, std::string_view model);

}  // namespace lockstep::tokenizer
