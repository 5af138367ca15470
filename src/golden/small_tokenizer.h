// A tokenizer from a list of pieces, for the golden checks and the tests.
#pragma once

#include <string>
#include <vector>

#include "tokenizer/definition.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::golden {

/// A small vocabulary. Ids run through `pieces`, `user_defined`, `control`, then the 256 bytes.
struct TokenizerPieces {
  std::vector<std::string> pieces;  ///< Normal tokens: any bytes, taken literally.
  std::vector<std::string> user_defined;
  std::vector<std::string> control = {"<|end|>"};  ///< The first is EOS.
  bool bytes = true;  ///< Without them, text that no piece spells is left out.
  std::string bos;    ///< One of `control`, which add_special then puts first.
  std::string chat_template;
};

inline tokenizer::Definition make_definition(const TokenizerPieces& pieces) {
  tokenizer::Definition definition;
  const auto add = [&](const std::vector<std::string>& spellings, tokenizer::TokenKind kind) {
    for (const std::string& spelling : spellings) {
      definition.added.push_back({.id = definition.vocabulary.add(spelling, kind)});
    }
  };
  add(pieces.pieces, tokenizer::TokenKind::normal);
  add(pieces.user_defined, tokenizer::TokenKind::user_defined);
  add(pieces.control, tokenizer::TokenKind::control);
  for (int byte = 0; pieces.bytes && byte < 256; ++byte) {
    definition.vocabulary.add(tokenizer::byte_spelling(byte), tokenizer::TokenKind::byte);
  }
  definition.model.byte_fallback = true;
  if (!pieces.control.empty()) {
    definition.special.eos = definition.vocabulary.find(pieces.control.front());
    definition.template_variables["eos_token"] = pieces.control.front();
  }
  if (!pieces.bos.empty()) {
    definition.special.bos = definition.vocabulary.find(pieces.bos);
    definition.before = {definition.special.bos.value()};
    definition.template_variables["bos_token"] = pieces.bos;
  }
  if (!pieces.chat_template.empty()) definition.chat_templates["default"] = pieces.chat_template;
  return definition;
}

/// Encodes by taking the longest piece at each place, and bytes where there is none.
/// `tokenizer.find("piece")` gives an id.
inline tokenizer::Tokenizer make_tokenizer(const TokenizerPieces& pieces) {
  return tokenizer::Tokenizer(make_definition(pieces));
}

}  // namespace lockstep::golden
