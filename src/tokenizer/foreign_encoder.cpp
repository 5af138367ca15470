#include "tokenizer/foreign_encoder.h"

#include <algorithm>
#include <string>

#include "base/log.h"

namespace lockstep::tokenizer {

ForeignEncoder::ForeignEncoder(const Definition& definition)
    : vocabulary_(definition.vocabulary), model_(*definition.foreign) {
  for (const TokenKind kind : {TokenKind::normal, TokenKind::byte}) {
    for (Token token = 0; vocabulary_.contains(token); ++token) {
      if (vocabulary_.kind(token) != kind) continue;
      ordinary_.emplace(model_.pieces[token], token);
      longest_ = std::max(longest_, model_.pieces[token].size());
    }
  }
}

void ForeignEncoder::encode(std::string_view text, std::vector<Token>& out) const {
  std::vector<Token> tokens;
  model_.encode(text, tokens);
  for (const Token token : tokens) {
    // The other library takes some of our control tokens for ordinary added ones.
    if (vocabulary_.kind(token) == TokenKind::control) {
      spell(model_.pieces[token], out);
    } else {
      out.push_back(token);
    }
  }
}

void ForeignEncoder::encode_continuation(std::string_view text, std::vector<Token>& out) const {
  std::vector<Token> tokens;
  encode(text, tokens);
  std::string joined;
  for (const Token token : tokens) joined += model_.pieces[token];
  if (joined != text) return spell(text, out);  // it was normalised, or got a space in front
  out.insert(out.end(), tokens.begin(), tokens.end());
}

void ForeignEncoder::spell(std::string_view text, std::vector<Token>& out) const {
  std::size_t dropped = 0;
  while (!text.empty()) {
    std::size_t size = std::min(longest_, text.size());
    while (size > 0 && !ordinary_.contains(text.substr(0, size))) --size;
    if (size > 0) out.push_back(ordinary_.at(text.substr(0, size)));
    dropped += size == 0 ? 1 : 0;
    text.remove_prefix(std::max<std::size_t>(size, 1));
  }
  if (dropped > 0) {
    notify(LogLevel::warning, "the vocabulary has no token for {} bytes, which are left out",
           dropped);
  }
}

}  // namespace lockstep::tokenizer
