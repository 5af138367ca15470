#pragma once

#include "formats/metadata.h"
#include "tokenizer/definition.h"

// GGUF's standard keys describe a tokenizer only roughly: by a name for its pre-tokenizer, with at
// most three end tokens and no options for added tokens. So that a converted model behaves exactly
// as its folder did, a key of our own holds the pipeline of tokenizer.json, as JSON with a version.
namespace lockstep::tokenizer {

void write_gguf_extension(const Definition& definition, formats::Metadata& metadata);

/// Fills in a definition that has its vocabulary: all the steps, the added tokens, what goes around
/// a text, the end tokens and the template variables.
void read_gguf_extension(const formats::Metadata& metadata, Definition& definition);

}  // namespace lockstep::tokenizer
