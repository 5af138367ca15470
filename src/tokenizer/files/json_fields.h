#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"
#include "base/json.h"
#include "tokenizer/vocabulary.h"

// Checked access to the JSON of a tokenizer. Null and absent are the same, and a value of another
// type is an invalid_file error that names its key.
namespace lockstep::tokenizer {

/// Null if `object` is null or lacks the key.
const Json& member(const Json& object, const char* key);

bool flag_member(const Json& object, const char* key, bool otherwise);
std::optional<std::string> find_text_member(const Json& object, const char* key);
std::string text_member(const Json& object, const char* key);
std::int64_t integer_member(const Json& object, const char* key, std::int64_t otherwise);
std::span<const Json> list_member(const Json& object, const char* key);

/// An id that must be in the vocabulary. `what` names it in the error.
Token read_token_id(const Json& value, const Vocabulary& vocabulary, std::string_view what);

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
