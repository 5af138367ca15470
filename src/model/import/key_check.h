// Decides about the keys of a GGUF file that no architecture's code has read. Names, licences and
// notes pass. A key that could change the result is a formats::UnknownKey error.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "formats/metadata.h"

namespace lockstep::model {

/// The full name under which the file holds `<architecture>.<key>`. That is Ollama's name for it,
/// if the file has only that one.
std::string stored_key(const formats::Metadata& metadata, std::string_view architecture,
                       std::string_view key);

/// `read` holds the full names of the keys that went into the blueprint. The `tokenizer.*` keys are
/// the tokenizer's to check.
void check_unread_keys(const formats::Metadata& metadata, std::string_view architecture,
                       const std::set<std::string>& read);

/// Refuses the keys that are known to change the result and that llama.cpp may ignore. Only
/// llama.cpp can judge the rest, since it runs architectures that Lockstep does not know.
void check_keys_for_libllama(const formats::Metadata& metadata);

}  // namespace lockstep::model
