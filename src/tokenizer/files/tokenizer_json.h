// Reads tokenizer.json: the vocabulary, the merges, the added tokens and the steps of the pipeline.
#pragma once

#include <string_view>

#include "base/json.h"
#include "base/json_reader.h"
#include "tokenizer/definition.h"

namespace lockstep::tokenizer {

/// The most steps in a normaliser, a pre-tokenizer, a post-processor or a decoder.
constexpr std::size_t kMaxPipelineSteps = 32;

/// Reads the "normalizer", "pre_tokenizer", "model" (but for its vocabulary and merges),
/// "post_processor" and "decoder" of a tokenizer.json, into a definition that has its vocabulary.
void read_pipeline(const JsonReader& root, Definition& definition);

/// Reads the text of a tokenizer.json. `config_json` is tokenizer_config.json or null; it may list
/// more added tokens. `source` names the file in errors.
Definition parse_tokenizer_json(std::string_view text, const Json& config_json,
                                std::string_view source);

/// Borrows `json`. Its errors are invalid_file, and naming_source() adds which file it is.
inline JsonReader read_as_file(const Json& json) {
  return {json, "the file", ErrorKind::invalid_file};
}

inline Token read_token_id(const JsonReader& id, const Vocabulary& vocabulary) {
  return id.integer<Token>(0, static_cast<Token>(vocabulary.size()) - 1);
}

/// Runs `read`, and puts `source` in front of any error's message.
template <class Read>
auto naming_source(std::string_view source, Read read) {
  try {
    return read();
  } catch (const Error& error) {
    if (std::string_view(error.what()).find(source) != std::string_view::npos) throw;
    fail(error.kind(), "{}: {}", source, error.what());
  }
}

}  // namespace lockstep::tokenizer
