#pragma once

#include "base/json.h"
#include "tokenizer/definition.h"

namespace lockstep::tokenizer {

/// The most steps in a normaliser, a pre-tokenizer, a post-processor or a decoder.
constexpr std::size_t kMaxPipelineSteps = 32;

/// Reads the "normalizer", "pre_tokenizer", "model" (but for its vocabulary and merges),
/// "post_processor" and "decoder" of a tokenizer.json, into a definition that has its vocabulary.
void read_pipeline(const Json& root, Definition& definition);

}  // namespace lockstep::tokenizer
