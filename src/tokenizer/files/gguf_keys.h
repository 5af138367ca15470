// The keys of a tokenizer in a GGUF file. Those of special tokens are in known_tokens.h.
#pragma once

#include <string_view>

#include "formats/metadata.h"
#include "tokenizer/definition.h"

namespace lockstep::tokenizer::gguf_key {

constexpr std::string_view kModel = "tokenizer.ggml.model";
constexpr std::string_view kPre = "tokenizer.ggml.pre";
constexpr std::string_view kTokens = "tokenizer.ggml.tokens";
constexpr std::string_view kTypes = "tokenizer.ggml.token_type";
constexpr std::string_view kScores = "tokenizer.ggml.scores";
constexpr std::string_view kMerges = "tokenizer.ggml.merges";
constexpr std::string_view kAddBos = "tokenizer.ggml.add_bos_token";
constexpr std::string_view kAddEos = "tokenizer.ggml.add_eos_token";
constexpr std::string_view kAddSeparator = "tokenizer.ggml.add_sep_token";
constexpr std::string_view kAddSpace = "tokenizer.ggml.add_space_prefix";
constexpr std::string_view kMergeSpaces = "tokenizer.ggml.remove_extra_whitespaces";
constexpr std::string_view kCharacterMap = "tokenizer.ggml.precompiled_charsmap";
constexpr std::string_view kPrependScheme = "tokenizer.ggml.metaspace.prepend_scheme";
constexpr std::string_view kNfc = "tokenizer.ggml.normalizer.nfc";
constexpr std::string_view kLowercase = "tokenizer.ggml.normalizer.lowercase";
constexpr std::string_view kStripAccents = "tokenizer.ggml.normalizer.strip_accents";
constexpr std::string_view kEndTokens = "tokenizer.ggml.eos_token_ids";  // Ollama writes this.
constexpr std::string_view kSuppressed = "tokenizer.ggml.suppress_tokens";

/// A named template is under this key, a dot and its name.
constexpr std::string_view kTemplate = "tokenizer.chat_template";
constexpr std::string_view kTemplateNames = "tokenizer.chat_templates";

/// Lockstep's own keys; see write_gguf_extension().
constexpr std::string_view kExtension = "tokenizer.lockstep.pipeline";
constexpr std::string_view kMergeIds = "tokenizer.lockstep.merge_ids";

}  // namespace lockstep::tokenizer::gguf_key

namespace lockstep::tokenizer {

/// llama.cpp prints an added token as it is spelled, so one with a sign for a space, like Gemma 3's
/// indentation, is stored as a normal token. The key below restores its kind.
bool is_stored_as_normal(const Definition& definition, Token token);

/// GGUF's standard keys describe a tokenizer only roughly: by a name for its pre-tokenizer, with at
/// most three end tokens and no options for added tokens. So that a converted model behaves exactly
/// as its folder did, a key of our own holds the pipeline of tokenizer.json, as JSON with a
/// version.
void write_gguf_extension(const Definition& definition, formats::Metadata& metadata);

/// Fills in a definition that has its vocabulary and templates: all the steps, the added tokens,
/// what goes around a text, the end tokens and the template variables.
void read_gguf_extension(const formats::Metadata& metadata, Definition& definition);

}  // namespace lockstep::tokenizer
