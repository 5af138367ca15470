#include <gtest/gtest.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "formats/gguf.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/system.h"
#include "tokenizer/files/named_pre_tokenizers.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::tokenizer {
namespace {

using testing::fails_with;
using testing::run_on_small_stack;
using Tokens = std::vector<Token>;

struct Case {
  std::string text;
  Tokens ids;
  std::string decoded, without_special;
};

std::vector<Case> read_cases(const std::filesystem::path& path) {
  std::vector<Case> cases;
  std::ifstream lines(path);
  for (std::string line; std::getline(lines, line);) {
    const auto row = nlohmann::json::parse(line);
    cases.push_back(
        {row["text"], row["ids"], row.value("decoded", ""), row.value("without_special", "")});
  }
  EXPECT_FALSE(cases.empty()) << path;
  return cases;
}

Tokenizer load_family(const std::string& family) {
  return Tokenizer::from_folder(testing::fixture("tokenizers") / family);
}

void expect_reference_answers(const Tokenizer& tokenizer, const std::string& family) {
  for (const Case& one : read_cases(testing::fixture("tokenizers") / family / "cases.jsonl")) {
    EXPECT_EQ(tokenizer.encode(one.text), one.ids) << one.text;
    EXPECT_EQ(tokenizer.decode(one.ids), one.decoded);
    EXPECT_EQ(tokenizer.decode(one.ids, {.render_special = false}), one.without_special);
  }
}

// The last character defeats patterns that look ahead to the end of a run.
std::vector<std::string> long_runs() {
  std::vector<std::string> runs;
  for (const char* unit : {"q", "\n", " ", "=", "語", "7"}) {
    std::string& run = runs.emplace_back();
    for (int i = 0; i < 300'000; ++i) run += unit;
    run += 'x';
  }
  return runs;
}

std::string name_by_value(const ::testing::TestParamInfo<std::string>& info) {
  std::string name = info.param;
  std::erase(name, '-');
  return name;
}

class Family : public ::testing::TestWithParam<std::string> {
 protected:
  const Tokenizer tokenizer_ = load_family(GetParam());
};

INSTANTIATE_TEST_SUITE_P(Each, Family,
                         ::testing::Values("gpt2", "llama3", "qwen2", "unusual", "llama2",
                                           "mistral", "bert", "xlmr"),
                         name_by_value);

TEST_P(Family, GivesTheReferenceAnswers) { expect_reference_answers(tokenizer_, GetParam()); }

TEST_P(Family, GivesThemThroughGguf) {
  formats::Metadata metadata;
  tokenizer_.write_gguf(metadata, tokenizer_.size() + 5);
  const Tokenizer converted = Tokenizer::from_gguf(metadata);
  expect_reference_answers(converted, GetParam());
  EXPECT_EQ(converted.size(), tokenizer_.size() + 5);
  EXPECT_EQ(converted.kind(tokenizer_.size()), TokenKind::unused);

  // What other programs read.
  if (GetParam() == "unusual") return;
  metadata.erase("tokenizer.lockstep.pipeline");
  expect_reference_answers(Tokenizer::from_gguf(metadata), GetParam());
}

TEST_P(Family, OnlyTrustedTextYieldsControlTokens) {
  const auto ends_in = [&](const std::vector<TextSpan>& spans) {
    const Tokens tokens = tokenizer_.encode_spans(spans);
    return std::count(tokens.begin(), tokens.end(), tokenizer_.find("<|end|>"));
  };
  EXPECT_EQ(ends_in({{"<|end|>", true}, {"the log shows <|end|> twice"}, {"<|end|>", true}}), 2);
  EXPECT_EQ(ends_in({{"<|e", true}, {""}, {"nd|>", true}}), 1);
  EXPECT_EQ(ends_in({{"<|e", true}, {"nd|>"}}), 0);
  EXPECT_EQ(ends_in({{"<|e"}, {"nd|>", true}}), 0);
}

TEST_P(Family, SpansEncodeAsOneText) {
  const std::vector<TextSpan> spans = {{"<s>the ket", true}, {"tle<think> "}, {" the</s>", true}};
  EXPECT_EQ(tokenizer_.encode_spans(spans),
            tokenizer_.encode("<s>the kettle<think>  the</s>", {.add_special = false}));
}

TEST(Encode, AContinuationKeepsItsTextExactly) {
  for (const std::string family : {"gpt2", "qwen2", "unusual", "llama2", "mistral"}) {
    const Tokenizer tokenizer = load_family(family);
    for (const Case& one : read_cases(testing::fixture("tokenizers") / family / "cases.jsonl")) {
      std::string joined;
      for (const Token token : tokenizer.encode_continuation(one.text)) {
        EXPECT_NE(tokenizer.kind(token), TokenKind::control);
        joined += tokenizer.piece(token);
      }
      EXPECT_EQ(joined, one.text) << family;
    }
  }
  const Tokenizer tokenizer = load_family("llama2");
  EXPECT_EQ(tokenizer.encode_continuation(" the kettle"),
            tokenizer.encode("the kettle", {.add_special = false}));
}

TEST(Encode, LongRunsNeedLittleStack) {
  for (const char* family : {"llama3", "llama2"}) {
    const Tokenizer tokenizer = load_family(family);
    run_on_small_stack([&] {
      for (const std::string& run : long_runs()) {
        EXPECT_TRUE(tokenizer.decode(tokenizer.encode(run, {.add_special = false})) == run);
      }
    });
  }
}

TEST(Encode, EveryPreTokenizerSplitsLongRunsOnLittleStack) {
  std::set<std::string> patterns;
  for (const NamedPreTokenizer& named : named_pre_tokenizers()) {
    patterns.insert(named.patterns.begin(), named.patterns.end());
  }
  const std::vector<std::string> runs = long_runs();
  run_on_small_stack([&] {
    for (const std::string& pattern : patterns) {
      const PreTokenizer steps[] = {split_on(pattern)};
      for (const std::string& run : runs) {
        std::size_t bytes = 0;
        pre_tokenize(steps, run, true, [&](std::string_view word) { bytes += word.size(); });
        EXPECT_EQ(bytes, run.size()) << pattern;
      }
    }
  });
}

TEST(Encode, RefusesTextThatIsNotUtf8) {
  const Tokenizer tokenizer = load_family("gpt2");
  EXPECT_TRUE(fails_with([&] { tokenizer.encode("a\xE2\x82"); }, ErrorKind::invalid_argument,
                         {"not UTF-8", "offset 1"}));
  const std::vector<TextSpan> halves = {{"\xC3", true}, {"\xA9"}};
  EXPECT_TRUE(fails_with([&] { tokenizer.encode_spans(halves); }, ErrorKind::invalid_argument,
                         {"not UTF-8"}));
}

TEST(Decode, ReplacesACutCharacterAndSkipsPadding) {
  for (const char* family : {"gpt2", "llama2"}) {
    const Tokenizer tokenizer = load_family(family);
    Tokens tokens = tokenizer.encode("the 🐙", {.add_special = false});
    tokens.back() = static_cast<Token>(tokenizer.size());
    EXPECT_EQ(tokenizer.decode(tokens), "the \uFFFD");
  }
}

TEST(StoredPipeline, VersionOneStillLoads) {
  const auto path = testing::fixture("tokenizers/pipeline-v1.gguf");
  expect_reference_answers(Tokenizer::from_gguf(formats::read_gguf_metadata(path)), "unusual");
}

class PublicVocabulary : public ::testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Each, PublicVocabulary,
                         ::testing::Values("gpt-2", "llama-spm", "bert-bge"), name_by_value);

TEST_P(PublicVocabulary, GivesThePublishedIds) {
  const auto folder = testing::shared_data("vocab");
  if (!folder) GTEST_SKIP() << "the public test data is absent";
  const Tokenizer tokenizer =
      Tokenizer::from_gguf(formats::read_gguf_metadata(*folder / (GetParam() + ".gguf")));
  for (const Case& one : read_cases(*folder / (GetParam() + ".jsonl"))) {
    EXPECT_EQ(tokenizer.encode(one.text, {.add_special = false}), one.ids) << one.text;
    if (GetParam() == "bert-bge") continue;  // It drops case and spacing.
    EXPECT_EQ(tokenizer.decode(one.ids), one.text);
  }
}

}  // namespace
}  // namespace lockstep::tokenizer
