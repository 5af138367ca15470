#include <fmt/format.h>
#include <gtest/gtest.h>

#include <tuple>

#include "base/json.h"
#include "formats/metadata.h"
#include "support/errors.h"
#include "support/files.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::tokenizer {
namespace {

using formats::Metadata;
using testing::fails_with;
using Tokens = std::vector<Token>;

// Its tokens start with <unk>, <s>, </s> and <|end|>.
class TokenizerFolder : public ::testing::Test {
 protected:
  TokenizerFolder() {
    std::filesystem::create_directory(path_);
    copy_file(testing::fixture("tokenizers/llama3/tokenizer.json"), path_ / "tokenizer.json");
  }

  void write(const std::string& name, std::string_view text) {
    root_.write("моделі 2/" + name, text);
  }
  Tokenizer load() const { return Tokenizer::from_folder(path_); }
  Metadata as_gguf() const {
    Metadata metadata("model.gguf");
    load().write_gguf(metadata, load().size());
    return metadata;
  }

 private:
  testing::TempDir root_;
  std::filesystem::path path_ = root_ / "моделі 2";
};

TEST_F(TokenizerFolder, EveryFileAddsItsEndTokens) {
  write("config.json", R"({"eos_token_id": 2})");
  write("generation_config.json", R"({"eos_token_id": [2, 9]})");
  write("tokenizer_config.json", R"({"eos_token": {"content": "<|end|>"}})");
  for (const Tokenizer& tokenizer : {load(), Tokenizer::from_gguf(as_gguf())}) {
    EXPECT_EQ(Tokens(tokenizer.end_tokens().begin(), tokenizer.end_tokens().end()),
              (Tokens{2, 3, 9}));
    EXPECT_EQ(tokenizer.template_variables().at("eos_token"), "<|end|>");
    EXPECT_EQ(tokenizer.template_variables().at("bos_token"), "<s>");
  }
}

TEST_F(TokenizerFolder, CrlfAndAByteOrderMarkChangeNothing) {
  write("tokenizer.json", "\uFEFF{\r\n\"model\": {\"vocab\": {\"a\": 0,\r\n\"b\": 1}}}\r\n");
  write("config.json", "\uFEFF{\r\n\"eos_token_id\": 1\r\n}\r\n");
  write("chat_template.jinja", "\uFEFFone\r\ntwo\r\n");
  EXPECT_EQ(load().encode("ba"), (Tokens{1, 0}));
  EXPECT_TRUE(load().is_end(1));
  EXPECT_EQ(load().chat_templates().at("default"), "one\ntwo\n");

  write("chat_template.jinja", "caf\xE9");
  EXPECT_TRUE(
      fails_with([&] { load(); }, ErrorKind::invalid_file, {"chat_template.jinja", "UTF-8"}));
}

TEST_F(TokenizerFolder, TemplateFilesComeBeforeTheConfig) {
  write("tokenizer_config.json", R"({"chat_template": [{"name": "default", "template": "old"},
                                                       {"name": "rag", "template": "cite"}]})");
  write("chat_template.jinja", "new");
  write("additional_chat_templates/tool_use.jinja", "call");
  const ChatTemplates expected = {{"default", "new"}, {"rag", "cite"}, {"tool_use", "call"}};
  EXPECT_EQ(load().chat_templates(), expected);
  EXPECT_EQ(Tokenizer::from_gguf(as_gguf()).chat_templates(), expected);
}

TEST_F(TokenizerFolder, SaysWhatIsWrongWithTokenizerJson) {
  const auto with = [](std::string_view members) {
    return fmt::format(R"({{"model": {{"vocab": {{"a": 0}}}}, {}}})", members);
  };
  const std::tuple<std::string, ErrorKind, const char*> cases[] = {
      {"", ErrorKind::invalid_file, ""},
      {R"({"model": {"vocab": {"a": 0, "b)", ErrorKind::invalid_file, ""},
      {"{}", ErrorKind::invalid_file, "vocabulary"},
      {R"({"model": {"vocab": {"a": 0}, "merges": ["a zz"]}})", ErrorKind::invalid_file, "zz"},
      {R"({"model": {"type": "Novel", "vocab": {"a": 0}}})", ErrorKind::unsupported, "Novel"},
      {R"({"model": {"type": "Unigram", "vocab": {"a": 0}}})", ErrorKind::invalid_file, "scores"},
      {R"({"model": {"type": "BPE", "vocab": [["a", 0]]}})", ErrorKind::invalid_file, "scores"},
      {R"({"model": {"vocab": [["a"]]}})", ErrorKind::invalid_file, "pairs"},
      {R"({"model": {"vocab": [[0, "a"]]}})", ErrorKind::invalid_file, "pairs"},
      {R"({"model": {"vocab": [["a", 0, 1]]}})", ErrorKind::invalid_file, "pairs"},
      {R"({"model": {"vocab": [["a", -1e300]]}})", ErrorKind::invalid_file, "pairs"},
      {R"({"model": {"vocab": [["a", 0]], "unk_id": 1}})", ErrorKind::invalid_file, "unk_id"},
      {with(R"("normalizer": {"type": "Nmt"})"), ErrorKind::unsupported, "Nmt"},
      {with(R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "!"})"),
       ErrorKind::invalid_file, "precompiled_charsmap"},
      {with(R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAA"})"),
       ErrorKind::invalid_file, "character map"},
      {with(R"("decoder": {"type": "CTC"})"), ErrorKind::unsupported, "CTC"},
      {with(R"("pre_tokenizer": {"type": "Split", "pattern": {"Regex": "(a"}})"),
       ErrorKind::unsupported, "(a"},
      {with(R"("added_tokens": [{"id": 99999999, "content": "x"}])"), ErrorKind::invalid_file,
       "99999999"}};
  for (const auto& [text, kind, cause] : cases) {
    write("tokenizer.json", text);
    EXPECT_TRUE(fails_with([&] { load(); }, kind, {"tokenizer.json", cause})) << text;
  }
}

TEST_F(TokenizerFolder, SaysWhatIsWrongWithGgufKeys) {
  const Metadata whole = as_gguf();
  const auto refused = [&](const std::string& key, const char* value, ErrorKind kind,
                           const char* cause) {
    Metadata metadata = whole;
    metadata.erase("tokenizer.lockstep.pipeline");
    metadata.set("tokenizer." + key, value);
    return fails_with([&] { Tokenizer::from_gguf(metadata); }, kind, {"model.gguf", cause});
  };
  EXPECT_TRUE(refused("ggml.model", "rwkv", ErrorKind::unsupported, "rwkv"));
  EXPECT_TRUE(refused("ggml.pre", "novel", ErrorKind::unsupported, "novel"));
  EXPECT_TRUE(refused("ggml.merges", "halfless", ErrorKind::invalid_file, "halfless"));
  EXPECT_TRUE(refused("ggml.token_type", "text", ErrorKind::invalid_file, "token_type"));
  EXPECT_TRUE(
      refused("lockstep.pipeline", R"({"version": 2})", ErrorKind::unsupported, "version 2"));
}

TEST_F(TokenizerFolder, OnlyTheConvertedTemplateGoesWithoutBos) {
  write("chat_template.jinja", "own");
  EXPECT_EQ(load().chat_bos("other"), std::nullopt);
  Metadata metadata = as_gguf();
  EXPECT_EQ(Tokenizer::from_gguf(metadata).chat_bos("own"), std::nullopt);
  EXPECT_EQ(Tokenizer::from_gguf(metadata).chat_bos("other"), 1);

  Metadata edited = metadata;
  edited.set("tokenizer.chat_template", "other");
  const Tokenizer tokenizer = Tokenizer::from_gguf(edited);
  EXPECT_EQ(tokenizer.chat_bos("other"), 1);
  tokenizer.write_gguf(edited, tokenizer.size());
  EXPECT_EQ(Tokenizer::from_gguf(edited).chat_bos("other"), 1);

  // Release 0.1.0 did not record the template.
  Json pipeline = parse_json(metadata.get<std::string>("tokenizer.lockstep.pipeline"), "it");
  ASSERT_EQ(pipeline.erase("converted_templates"), 1U);
  metadata.set("tokenizer.lockstep.pipeline", dump_json(pipeline));
  EXPECT_EQ(Tokenizer::from_gguf(metadata).chat_bos("own"), std::nullopt);
  EXPECT_EQ(Tokenizer::from_gguf(metadata).chat_bos("other"), 1);
}

TEST_F(TokenizerFolder, TheGgufFlagDecidesOnBos) {
  Metadata metadata = as_gguf();
  EXPECT_EQ(metadata.get<std::string>("tokenizer.ggml.pre"), "llama-bpe");
  EXPECT_EQ(Tokenizer::from_gguf(metadata).encode(""), Tokens{1});
  metadata.set("tokenizer.ggml.add_bos_token", false);
  EXPECT_EQ(Tokenizer::from_gguf(metadata).encode(""), Tokens{});
}

}  // namespace
}  // namespace lockstep::tokenizer
