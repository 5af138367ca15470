// Checks that token ids mean the same to a draft model as to its target.

#include <algorithm>

#include "base/error.h"
#include "drafting/cheap_model.h"
#include "text/utf8_gate.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::drafting {
namespace {

/// Models of one family pad their vocabularies differently, and rename the first few tokens.
constexpr std::size_t kMostSizeDifference = 128;
constexpr Token kFirstComparedToken = 5;

template <class Value>
void require_equal(std::string_view what, const Value& target, const Value& draft) {
  if (target == draft) return;
  fail(ErrorKind::invalid_argument,
       "the draft model's vocabulary is not the target's: {} is {} in the target and {} in the "
       "draft model",
       what, target, draft);
}

/// Without the padding at its end.
std::size_t used_size(const tokenizer::Tokenizer& tokenizer) {
  auto size = static_cast<Token>(tokenizer.size());
  while (size > 0 && tokenizer.kind(size - 1) == tokenizer::TokenKind::unused) --size;
  return size;
}

std::string quoted_spelling(const tokenizer::Tokenizer& tokenizer, Token token) {
  return "'" + text::to_valid_utf8(tokenizer.spelling(token)) + "'";
}

}  // namespace

void check_same_vocabulary(const tokenizer::Tokenizer& target, const tokenizer::Tokenizer& draft) {
  const std::size_t target_size = used_size(target);
  const std::size_t draft_size = used_size(draft);
  const std::size_t smaller = std::min(target_size, draft_size);
  if (std::max(target_size, draft_size) - smaller > kMostSizeDifference) {
    require_equal("the number of tokens", target_size, draft_size);
  }
  require_equal("add_bos_token", target.adds_bos(), draft.adds_bos());
  require_equal("add_eos_token", target.adds_eos(), draft.adds_eos());
  if (target.adds_bos()) {
    require_equal("the BOS id", target.special().bos.value_or(-1),
                  draft.special().bos.value_or(-1));
  }
  if (target.adds_eos()) {
    require_equal("the EOS id", target.special().eos.value_or(-1),
                  draft.special().eos.value_or(-1));
  }
  for (Token token = kFirstComparedToken; token < static_cast<Token>(smaller); ++token) {
    if (target.spelling(token) == draft.spelling(token)) continue;
    require_equal(fmt::format("token {}", token), quoted_spelling(target, token),
                  quoted_spelling(draft, token));
  }
}

}  // namespace lockstep::drafting
