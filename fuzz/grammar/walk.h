#pragma once

#include <cstdlib>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "../../tests/support/tokenizers.h"
#include "base/hash.h"
#include "grammar/compiler.h"
#include "lockstep/error.h"

namespace lockstep::grammar {

inline const tokenizer::Tokenizer& fuzz_tokenizer() {
  static const tokenizer::Tokenizer tokenizer = testing::make_tokenizer(
      {.pieces = {"\"", "}", "]", "ab", "aaaa", "12", "\":", "\",\"", "é", "a\xc3"},
       .user_defined = {"<t>"}});
  return tokenizer;
}

inline const Compiler& fuzz_compiler() {
  constexpr std::size_t kCacheBytes = 1 << 20;
  static const Compiler compiler(fuzz_tokenizer(), {kCacheBytes, kCacheBytes, kCacheBytes});
  return compiler;
}

/// Takes random allowed tokens, and gives their text if they reach the end. Aborts at a dead end,
/// or where the mask and allows() disagree.
inline std::optional<std::string> random_walk(Constraint& constraint, std::string_view seed) {
  std::minstd_rand random(hash_text(seed));
  const auto size = static_cast<Token>(fuzz_tokenizer().size());
  std::vector<std::uint64_t> mask(mask_words(size));
  std::string text;
  for (int step = 0; step < 24; ++step) {
    constraint.fill_mask(mask);
    constraint.likely_bytes(text, 4);
    std::vector<Token> allowed;
    for (Token token = 0; token < size; ++token) {
      if (mask_allows(mask, token)) allowed.push_back(token);
      const bool probed = token < 12 || random() % 16 == 0;
      if (probed && mask_allows(mask, token) != constraint.allows(token)) std::abort();
    }
    // No token begins with NUL, so a grammar that demands one here has nothing to offer.
    if (allowed.empty() && !constraint.forced_bytes(1).empty()) return std::nullopt;
    if (allowed.empty()) std::abort();
    const Token token = allowed[random() % (random() % allowed.size() + 1)];
    if (fuzz_tokenizer().is_end(token)) return text;
    constraint.accept(token);
    text += fuzz_tokenizer().piece(token);
  }
  return std::nullopt;
}

}  // namespace lockstep::grammar
