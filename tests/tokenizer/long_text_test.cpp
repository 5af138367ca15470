// A long text gives the tokens that it would give in one piece, and a budget stops it early.

#include <gtest/gtest.h>

#include <random>

#include "os/file.h"
#include "support/files.h"
#include "tokenizer/bpe.h"
#include "tokenizer/token_budget.h"

namespace lockstep::tokenizer {
namespace {

constexpr const char* kLongTextFamilies[] = {"bert",    "gpt2",  "llama2",  "llama3",
                                             "mistral", "qwen2", "unusual", "xlmr"};

Tokenizer long_text_tokenizer(const char* family) {
  return Tokenizer::from_folder(testing::fixture("tokenizers") / family);
}

std::string repeat_to(std::string_view unit, std::size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += unit;
  return text;
}

std::string long_prose(std::size_t bytes) {
  return repeat_to(read_file(testing::fixture("prose.txt"), 1 << 20) + "Éte\u0301 語\n", bytes);
}

/// Random merges over three letters, in a random order of priority.
Definition random_bpe(std::mt19937& random, WordModel::Type type) {
  Definition definition;
  Vocabulary& vocabulary = definition.vocabulary;
  for (const char* letter : {"a", "b", "é"}) vocabulary.add(letter, TokenKind::normal);
  while (vocabulary.size() < 40) {
    const auto left = static_cast<Token>(random() % vocabulary.size());
    const auto right = static_cast<Token>(random() % std::min<std::size_t>(vocabulary.size(), 8));
    const std::string joined =
        std::string(vocabulary.spelling(left)).append(vocabulary.spelling(right));
    if (vocabulary.find(joined)) continue;
    definition.model.merges.push_back({left, right, vocabulary.add(joined, TokenKind::normal)});
    std::swap(definition.model.merges.back(),
              definition.model.merges[random() % definition.model.merges.size()]);
  }
  definition.model.type = type;
  while (definition.model.scores.size() < vocabulary.size()) {
    definition.model.scores.push_back(static_cast<float>(random() % 10));
  }
  if (random() % 2 == 0) definition.model.unknown = vocabulary.add("<unk>", TokenKind::unknown);
  definition.model.fuse_unknown = random() % 2 == 0;
  return definition;
}

TEST(LongText, MergingInWindowsGivesTheTokensOfTheWholeWord) {
  constexpr const char* kLetters[] = {"a", "a", "a", "a", "b", "b", "b", "é", "é", "?"};
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const Definition definition = random_bpe(
        random, seed % 2 == 0 ? WordModel::Type::ranked_merges : WordModel::Type::scored_merges);
    const Bpe bpe(definition.vocabulary, definition.model);
    std::string word;
    for (int runs = 0; runs < 80; ++runs) {
      word +=
          repeat_to(kLetters[random() % std::size(kLetters)], runs % 9 == 0 ? random() % 30 : 1);
    }
    std::vector<Token> whole;
    Bpe::Scratch at_once;
    bpe.encode(word, at_once, whole, word.size());
    EXPECT_LE(bpe.least_tokens(word), whole.size());
    for (const std::size_t window : {1, 2, 7, 40}) {
      std::vector<Token> tokens;
      Bpe::Scratch scratch;
      bpe.encode(word, scratch, tokens, window);
      ASSERT_EQ(tokens, whole) << "seed " << seed << ", window " << window;
      ASSERT_EQ(scratch.dropped_characters, at_once.dropped_characters);
    }
  }
}

TEST(LongText, AWindowBacksUpAsFarAsTheEndOfAWordReaches) {
  // Each pair merges before the pair to its left, so the last letter decides how all are paired.
  Definition definition;
  std::string word;
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    definition.vocabulary.add(std::string(1, letter), TokenKind::normal);
    word += letter;
  }
  for (Token left = 24; left >= 0; --left) {
    const Token pair = definition.vocabulary.add(word.substr(left, 2), TokenKind::normal);
    definition.model.merges.push_back({left, left + 1, pair});
  }
  std::vector<Token> tokens;
  Bpe::Scratch scratch;
  Bpe(definition.vocabulary, definition.model).encode(word, scratch, tokens, 25);
  ASSERT_EQ(tokens.size(), 13U);
  EXPECT_EQ(definition.vocabulary.spelling(tokens.front()), "ab");
}

TEST(LongText, BertReadsItInSlicesAsItReadsEachPart) {
  const Tokenizer bert = long_text_tokenizer("bert");
  const std::string unit = long_prose(1);
  const std::vector<Token> once = bert.encode(unit, {.add_special = false});
  std::string text;
  std::vector<Token> expected;
  while (text.size() < 200'000) {
    text += unit;
    expected.insert(expected.end(), once.begin(), once.end());
  }
  EXPECT_EQ(bert.encode(text, {.add_special = false}), expected);
}

TEST(LongText, AWordThatComesAgainGivesTheTokensThatItGivesAlone) {
  // There are more kinds of word than a call remembers, and short ones come often.
  constexpr const char* kLetters[] = {"a", "e", "n", "t", "é", "語"};
  for (const char* family : {"bert", "gpt2", "llama3", "qwen2", "xlmr"}) {
    const Tokenizer tokenizer = long_text_tokenizer(family);
    std::mt19937 random(1);
    std::string text;
    std::vector<Token> expected;
    for (int i = 0; i < 8000; ++i) {
      std::string word = " ";
      for (auto left = 1 + random() % 12; left > 0; --left) {
        word += kLetters[random() % std::size(kLetters)];
      }
      const std::vector<Token> alone = tokenizer.encode(word, {.add_special = false});
      expected.insert(expected.end(), alone.begin(), alone.end());
      text += word;
    }
    EXPECT_EQ(tokenizer.encode(text, {.add_special = false}), expected) << family;
  }
}

TEST(LongText, ATruncatingBudgetGivesTheStartOfTheTokens) {
  const std::string text = long_prose(20'000);
  for (const char* family : kLongTextFamilies) {
    const Tokenizer tokenizer = long_text_tokenizer(family);
    const std::vector<Token> whole = tokenizer.encode(text, {.add_special = false});
    TokenBudget budget = TokenBudget::truncating(100);
    const std::vector<Token> start =
        tokenizer.encode(text, {.add_special = false, .budget = &budget});
    ASSERT_GT(start.size(), 100U) << family;
    EXPECT_EQ(std::ranges::mismatch(start, whole).in1, start.end()) << family;
    if (std::string_view(family) == "gpt2") {
      EXPECT_LT(start.size(), 200U);
    }
  }
}

/// The count with which a budget of 4,096 tokens refuses the texts; 0 if it does not.
std::size_t refused_at(const Tokenizer& tokenizer, const std::vector<std::string>& texts) {
  std::size_t refused = 0;
  TokenBudget budget = TokenBudget::refusing(4096, [&](std::size_t least_tokens) {
    refused = least_tokens;
    throw std::length_error("refused");
  });
  try {
    for (const std::string& text : texts) tokenizer.encode(text, {.budget = &budget});
  } catch (const std::length_error&) {
    return refused;
  }
  return 0;
}

TEST(LongText, ABudgetRefusesOnlyWhatIsFarTooLong) {
  constexpr std::size_t kLong = TokenBudget::kExactlyCountedBytes + 1000;
  const Tokenizer llama = long_text_tokenizer("llama2");
  EXPECT_EQ(refused_at(llama, {long_prose(50'000)}), 0U) << "it gets an exact count";
  for (const std::string& text : {std::string(kLong, 'q'), long_prose(kLong)}) {
    const std::size_t least = refused_at(llama, {text});
    EXPECT_GT(least, 4096U);
    EXPECT_LT(least, 2 * kLong);
  }
  // BERT reads a long word as one unknown token.
  EXPECT_EQ(refused_at(long_text_tokenizer("bert"), {std::string(kLong, 'q')}), 0U);
}

TEST(LongText, ABudgetCountsAllThePartsOfAPrompt) {
  const std::string part(TokenBudget::kExactlyCountedBytes * 2 / 3, 'q');
  EXPECT_GT(refused_at(long_text_tokenizer("gpt2"), {part, part}), 4096U);
}

}  // namespace
}  // namespace lockstep::tokenizer
