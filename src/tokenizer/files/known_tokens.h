// Infers the roles of special tokens from their spellings, where a model file does not state them.
#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "tokenizer/definition.h"

namespace lockstep::tokenizer {

/// One member of SpecialTokens, with its names in the files.
struct TokenRole {
  std::optional<Token> SpecialTokens::*member;
  std::string_view gguf_key;
  std::string_view variable;  ///< In tokenizer_config.json and chat templates, if it has one.
};

inline constexpr std::array<TokenRole, 14> kTokenRoles = {{
    {&SpecialTokens::bos, "tokenizer.ggml.bos_token_id", "bos_token"},
    {&SpecialTokens::eos, "tokenizer.ggml.eos_token_id", "eos_token"},
    {&SpecialTokens::eot, "tokenizer.ggml.eot_token_id"},
    {&SpecialTokens::eom, "tokenizer.ggml.eom_token_id"},
    {&SpecialTokens::unknown, "tokenizer.ggml.unknown_token_id", "unk_token"},
    {&SpecialTokens::separator, "tokenizer.ggml.seperator_token_id", "sep_token"},  // Sic.
    {&SpecialTokens::padding, "tokenizer.ggml.padding_token_id", "pad_token"},
    {&SpecialTokens::mask, "tokenizer.ggml.mask_token_id", "mask_token"},
    {&SpecialTokens::fim_prefix, "tokenizer.ggml.fim_pre_token_id"},
    {&SpecialTokens::fim_suffix, "tokenizer.ggml.fim_suf_token_id"},
    {&SpecialTokens::fim_middle, "tokenizer.ggml.fim_mid_token_id"},
    {&SpecialTokens::fim_padding, "tokenizer.ggml.fim_pad_token_id"},
    {&SpecialTokens::fim_repo, "tokenizer.ggml.fim_rep_token_id"},
    {&SpecialTokens::fim_separator, "tokenizer.ggml.fim_sep_token_id"},
}};

/// Spelled like <|user|>. Some publishers forget to mark such a token as special.
bool looks_like_control(std::string_view spelling);

/// The tokens whose names say that they end a turn or a text.
std::vector<Token> find_known_ends(const Vocabulary& vocabulary);

/// Fills the fill-in-the-middle roles that are empty, and adds those that end an insertion to the
/// end tokens.
void find_fim_tokens(Definition& definition);

/// Takes as EOT a token that is known to end a turn, if it is among the end tokens.
void find_end_of_turn(Definition& definition);

}  // namespace lockstep::tokenizer
