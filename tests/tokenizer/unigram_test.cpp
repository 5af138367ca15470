// Unigram and its character map on damaged files and long words. Their answers are held to the
// reference in encode_test.cpp.

#include "tokenizer/unigram.h"

#include <gtest/gtest.h>

#include <limits>
#include <random>
#include <string>
#include <vector>

#include "base/utf8.h"
#include "formats/metadata.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep::tokenizer {
namespace {

formats::Metadata standard_unigram_keys() {
  const Tokenizer tokenizer = Tokenizer::from_folder(testing::fixture("tokenizers/xlmr"));
  formats::Metadata metadata("model.gguf");
  tokenizer.write_gguf(metadata, tokenizer.size());
  metadata.erase("tokenizer.lockstep.pipeline");
  return metadata;
}

TEST(CharacterMap, ADamagedOneIsRefusedOrStillGivesUtf8) {
  const std::string whole =
      standard_unigram_keys().value("tokenizer.ggml.precompiled_charsmap")->encoded;
  std::mt19937 random(1);
  int refused = 0;
  constexpr int kTries = 600;
  for (int i = 0; i < kTries; ++i) {
    std::string bytes = whole;
    for (int hit = 0; hit <= i % 8; ++hit) bytes[random() % bytes.size()] ^= 1 << random() % 8;
    if (i % 5 == 0) bytes.resize(random() % bytes.size());
    try {
      const std::string text =
          CharacterMap(bytes).apply("e\u0301 ﬁ ¾\t\r\nＡ\u00A0語🦉", 1 << 20);
      EXPECT_EQ(valid_utf8_length(text), text.size());
    } catch (const Error& error) {
      EXPECT_EQ(error.kind(), ErrorKind::invalid_file);
      ++refused;
    }
  }
  EXPECT_GT(refused, kTries / 5);
  EXPECT_LT(refused, kTries);
}

TEST(Unigram, SaysWhatIsWrongWithItsKeys) {
  const formats::Metadata whole = standard_unigram_keys();
  const auto refused = [&](const auto& damage, ErrorKind kind, const char* cause) {
    formats::Metadata metadata = whole;
    damage(metadata);
    return testing::fails_with([&] { Tokenizer::from_gguf(metadata); }, kind, {cause});
  };
  const char* scores = "tokenizer.ggml.scores";
  const char* tokens = "tokenizer.ggml.tokens";
  std::vector<float> values = whole.get_array<float>(scores);
  values[9] = std::numeric_limits<float>::quiet_NaN();
  std::vector<std::string> spellings = whole.get_array<std::string>(tokens);
  spellings[9].assign(kMaxUnigramPieceBytes + 1, 'a');
  using Keys = formats::Metadata;
  constexpr ErrorKind invalid = ErrorKind::invalid_file;
  EXPECT_TRUE(refused([&](Keys& keys) { keys.erase(scores); }, invalid, scores));
  EXPECT_TRUE(refused([&](Keys& keys) { keys.set(scores, 1.0F); }, invalid, scores));
  EXPECT_TRUE(refused([&](Keys& keys) { keys.set_array(scores, values); }, invalid, "token 9"));
  EXPECT_TRUE(refused([&](Keys& keys) { keys.set_array(tokens, spellings); },
                      ErrorKind::limit_exceeded, "token 9"));
  EXPECT_TRUE(refused([](Keys& keys) { keys.set("tokenizer.ggml.precompiled_charsmap", "text"); },
                      invalid, "precompiled_charsmap"));
}

TEST(Unigram, FindsTheBestPathThroughALongWord) {
  Vocabulary vocabulary;
  for (const char* piece : {"a", "b", "ab", "ba", "bc", "c"}) {
    vocabulary.add(piece, TokenKind::normal);
  }
  const WordModel model{.type = WordModel::Type::unigram, .scores = {-2, -2, -1, -1, -1, -9}};
  constexpr std::size_t kPairs = 100'000;
  std::string word;
  for (std::size_t i = 0; i < kPairs; ++i) word += "ab";
  const Unigram unigram(vocabulary, model);
  Unigram::Scratch scratch;
  std::vector<Token> tokens;
  unigram.encode("b" + word + "a", scratch, tokens);
  EXPECT_EQ(tokens, std::vector<Token>(kPairs + 1, 3));
  tokens.clear();
  unigram.encode("b" + word + "c", scratch, tokens);
  std::vector<Token> expected(kPairs, 3);
  expected.push_back(4);
  EXPECT_EQ(tokens, expected);
  EXPECT_TRUE(testing::fails_with([&] { unigram.encode("a語", scratch, tokens); },
                                  ErrorKind::invalid_argument, {"語", "no unknown token"}));
}

}  // namespace
}  // namespace lockstep::tokenizer
