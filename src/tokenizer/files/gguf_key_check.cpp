#include "tokenizer/files/gguf_key_check.h"

#include <algorithm>

#include "formats/unknown_key.h"
#include "tokenizer/files/gguf_keys.h"

namespace lockstep::tokenizer {
namespace {

constexpr std::string_view kKeysOfEveryModel[] = {
    gguf_key::kModel, gguf_key::kPre, gguf_key::kTokens, gguf_key::kTypes, gguf_key::kScores,
    gguf_key::kMerges, gguf_key::kAddSpace, gguf_key::kSuppressed, gguf_key::kExtension,
    gguf_key::kMergeIds,
    // The embedding table has this count too.
    "tokenizer.ggml.token_type_count",
    // These repeat what the keys above say.
    "tokenizer.ggml.added_tokens", "tokenizer.huggingface.json",
    // This tidies decoded text in llama.cpp, but not generated text.
    "tokenizer.ggml.clean_spaces"};

// The readers take the roles that matter. Converters write one for each special token that a model
// names, with a flag such as add_padding_token that no engine reads.
bool is_role_key(std::string_view key) {
  return key.ends_with("_token_id") || key.ends_with("_token_ids") ||
         (key.starts_with("tokenizer.ggml.add_") && key.ends_with("_token"));
}

bool is_read(std::string_view key, std::string_view model) {
  if (key == gguf_key::kLowercase || key == gguf_key::kStripAccents) return model == "bert";
  if (key == gguf_key::kNfc) return model == "gpt2" || model == "gemma4";
  if (key == gguf_key::kPrependScheme) return model != "bert";
  return std::ranges::count(kKeysOfEveryModel, key) > 0 || is_role_key(key) ||
         key.starts_with(gguf_key::kTemplate);
}

// A false flag or an empty table asks for no step.
bool is_switched_off(const formats::Metadata& metadata, std::string_view key) {
  const formats::MetadataValue& value = *metadata.value(key);
  if (value.is_array) return value.count == 0;
  return value.type == formats::ValueType::boolean && !metadata.get<bool>(key);
}

}  // namespace

void check_tokenizer_keys(const formats::Metadata& metadata, std::string_view model) {
  for (const auto& [key, value] : metadata.entries()) {
    if (key.starts_with("tokenizer.") && !is_read(key, model) && !is_switched_off(metadata, key)) {
      throw formats::UnknownKey(metadata, key);
    }
  }
}

}  // namespace lockstep::tokenizer
