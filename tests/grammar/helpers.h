#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "grammar/compiler.h"
#include "support/errors.h"
#include "support/tokenizers.h"

namespace lockstep::grammar {

using testing::fails_with;
using Texts = std::vector<std::string>;

/// Its pieces cross the borders of JSON tokens and of UTF-8 characters, and repeat byte tokens.
inline const tokenizer::Tokenizer& test_tokenizer() {
  static const tokenizer::Tokenizer tokenizer = testing::make_tokenizer(
      {.pieces = {"a",       "aa",       "aaa",    "ab",     "abc",
                  "ba",      " a",       "a b",    "The",    "zq",
                  "kk",      "kkk",      "12",     "1.5",    "0,",
                  "{\"",     "\":",      "\": \"", "\",",    "\"}",
                  "\"a\"",   "a\",\"",   "}]",     "[[",     "]]",
                  "true",    "e}",       "  ",     "\n  ",   ",\n",
                  "\\n",     "\\\"",     "\\u00",  "é",      "aé",
                  "語",      "\xe8\xaa", "a\xc3",  "\xa9\"", "x<",
                  "<call>(", "<ca",      "ll>",    "))",     "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaa"},
       .user_defined = {"<think>", "</think>"},
       .control = {"<|end|>", "<|tool|>", "<|start|>"}});
  return tokenizer;
}

inline Token token_of(std::string_view spelling) { return test_tokenizer().find(spelling).value(); }

inline const Compiler& test_compiler() {
  static const Compiler compiler(test_tokenizer());
  return compiler;
}

inline std::vector<std::uint64_t> mask_of(const Constraint& constraint) {
  std::vector<std::uint64_t> mask(mask_words(test_tokenizer().size()));
  constraint.fill_mask(mask);
  return mask;
}

/// Null if some token of `text` is not in its mask.
inline std::unique_ptr<Constraint> after_text(const Constraint& start, std::string_view text) {
  std::unique_ptr<Constraint> constraint = start.clone();
  for (const Token token : test_tokenizer().encode(text, {.add_special = false})) {
    if (!mask_allows(mask_of(*constraint), token)) return nullptr;
    constraint->accept(token);
  }
  return constraint;
}

inline bool accepts(const Constraint& start, std::string_view text) {
  const std::unique_ptr<Constraint> end = after_text(start, text);
  return end && mask_allows(mask_of(*end), token_of("<|end|>"));
}

struct LanguageCase {
  std::string source;
  Texts valid, invalid;
};

inline void expect_language(const Constraint& start, const LanguageCase& language) {
  SCOPED_TRACE(language.source.substr(0, 300));
  for (const std::string& text : language.valid) EXPECT_TRUE(accepts(start, text)) << text;
  for (const std::string& text : language.invalid) EXPECT_FALSE(accepts(start, text)) << text;
}

struct RefusalCase {
  std::string source;
  ErrorKind kind;
  std::string_view named;
};

inline std::string repeated(std::string_view text, std::size_t count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

}  // namespace lockstep::grammar
