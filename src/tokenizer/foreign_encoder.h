#pragma once

#include <string_view>
#include <unordered_map>
#include <vector>

#include "tokenizer/definition.h"

namespace lockstep::tokenizer {

/// Holds a ForeignModel to the promises that a Tokenizer makes.
class ForeignEncoder {
 public:
  /// The definition must outlive this.
  explicit ForeignEncoder(const Definition& definition);

  /// For text between added tokens, so it gives no control token.
  void encode(std::string_view text, std::vector<Token>& out) const;
  /// As Tokenizer::encode_continuation().
  void encode_continuation(std::string_view text, std::vector<Token>& out) const;

 private:
  /// The longest ordinary piece at each place.
  void spell(std::string_view text, std::vector<Token>& out) const;

  const Vocabulary& vocabulary_;
  const ForeignModel& model_;
  std::unordered_map<std::string_view, Token> ordinary_;  // by piece
  std::size_t longest_ = 0;
};

}  // namespace lockstep::tokenizer
