#include <atomic>
#include <thread>

#include "base/hash.h"
#include "formats/transform.h"
#include "kernels/kernels.h"
#include "lockstep/lockstep.h"
#include "model/model_file.h"
#include "os/file.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/random_weights.h"
#include "tokenizer/tokenizer.h"

namespace lockstep {
namespace {

using testing::bits_of;
using testing::fails_with;
using enum ErrorKind;

std::string embedder_path(const std::string& name) {
  return testing::fixture("embedders/" + name).string();
}

Embedder tiny_embedder(const std::string& name, int context_length = 0, int batch_size = 512) {
  return Embedder({.model = embedder_path(name),
                   .context_length = context_length,
                   .threads = 1,
                   .batch_size = batch_size});
}

/// Of mixed lengths. In some draws all start alike, as they do after an instruction.
std::vector<EmbedInput> draw_inputs(testing::Draws& draws, const Embedder& embedder) {
  const int vocabulary_size = embedder.facts().vocabulary_size;
  const tokenizer::Tokenizer& tokenizer = embedder.tokenizer().implementation();
  const auto extend = [&](std::vector<Token> tokens, int count) {
    while (count-- > 0) tokens.push_back(draws.between(0, vocabulary_size - 1));
    return tokens;
  };
  const std::vector<Token> start = extend({}, draws.between(0, 1) * draws.between(1, 50));
  std::vector<EmbedInput> inputs;
  for (int count = draws.between(2, 7); count > 0; --count) {
    const int longest = draws.one_of(std::array{1, 8, 40, 40, 100, 300});
    auto tokens = extend(start, draws.between(start.empty() ? 1 : longest / 2, longest));
    std::ranges::copy(tokenizer.leading_tokens(), std::inserter(tokens, tokens.begin()));
    std::ranges::copy(tokenizer.trailing_tokens(), std::back_inserter(tokens));
    inputs.emplace_back(std::move(tokens));
  }
  return inputs;
}

class Exactness : public ::testing::TestWithParam<const char*> {};

TEST_P(Exactness, BitsDependOnTheInputAlone) {
  constexpr std::array poolings{Pooling::last, Pooling::mean, Pooling::cls, Pooling::none,
                                Pooling::max};
  for (std::size_t seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    testing::Draws draws(seed + 100 * std::string_view(GetParam()).size());
    EmbedderOptions options{.model = testing::fixture(GetParam()).string(),
                            .quant = draws.one_of(std::array{"none", "F16", "Q8_0", "Q4_0"}),
                            .threads = 1};
    const Embedder plain(options);
    const auto& sets = kernels::available_kernels();
    options.isa = sets[seed % sets.size()]->name;
    options.threads = draws.between(1, 3);
    options.batch_size = draws.one_of(std::array{1, 7, 64, 200, 1000});
    const Embedder varied(options);

    const bool scores = plain.pooling() == Pooling::rank && seed % 2 == 0;
    const EmbedOptions request{.pooling =
                                   scores ? Pooling::rank : poolings[seed % poolings.size()]};
    const std::vector<EmbedInput> inputs = draw_inputs(draws, plain);
    const std::vector<EmbedInput> others = draw_inputs(draws, plain);
    const std::jthread neighbour([&] { varied.embed(others); });
    const std::vector<Embedding> together = varied.embed(inputs, request);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Embedding alone = plain.embed(std::span(inputs).subspan(i, 1), request).front();
      ASSERT_EQ(bits_of(together[i].values), bits_of(alone.values)) << "input " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Embedder, Exactness,
                         ::testing::Values("embedders/bert-classifier", "embedders/distilbert",
                                           "embedders/qwen3-reranker", "models/gemma3",
                                           "models/qwen35", "embedders/embedding-gemma",
                                           "embedders/modernbert-classifier",
                                           "embedders/nomic-moe"));

TEST(Embedder, WhatFollowsThePoolingHasTheGoldenBits) {
  for (const auto* kernels : kernels::available_kernels()) {
    std::uint64_t hash = 0;
    for (const char* name : {"xlm-roberta", "embedding-gemma", "modernbert-classifier"}) {
      const Embedder embedder(
          {.model = embedder_path(name), .threads = 1, .isa = std::string(kernels->name)});
      const std::vector<float> values = embedder.embed("the red kite").values;
      hash = hash_bytes(std::as_bytes(std::span(values)), hash);
    }
    EXPECT_EQ(hash, 11518188992437239694U) << kernels->name;
  }
}

TEST(Embedder, CutsTheTextAndKeepsTheSpecialTokens) {
  const Embedder embedder = tiny_embedder("bert", 6);
  const std::vector<EmbedInput> inputs = {"a", "a b c d e f"};
  EXPECT_TRUE(
      fails_with([&] { embedder.embed(inputs); }, limit_exceeded, {"input 1", " 8 ", " 6"}));
  const std::vector<Embedding> cut = embedder.embed(inputs, {.truncate = true});
  EXPECT_FALSE(cut[0].truncated);
  EXPECT_TRUE(cut[1].truncated);
  EXPECT_EQ(cut[1].values, embedder.embed("a b c d").values);
  const std::vector<EmbedInput> ids = {embedder.tokenizer().tokenize("a b c d e f")};
  EXPECT_EQ(embedder.embed(ids, {.truncate = true})[0].values, cut[1].values);
}

TEST(Embedder, CutsADocumentAndKeepsTheFormat) {
  for (const char* name : {"bert-classifier", "roberta-classifier", "qwen3-reranker"}) {
    const std::vector<std::string> documents = {"a b c", "a b c d e f"};
    const RankedDocument whole = tiny_embedder(name).rerank("q", std::span(documents).first(1))[0];
    const Embedder tight = tiny_embedder(name, whole.tokens);
    EXPECT_TRUE(fails_with([&] { tight.rerank("q", documents); }, limit_exceeded, {"document 1"}));
    const std::vector<RankedDocument> ranking = tight.rerank("q", documents, {.truncate = true});
    EXPECT_EQ(ranking[1].index, 1U) << "a tie goes to the earlier document";
    EXPECT_EQ(ranking[1].score, whole.score) << name;
    EXPECT_TRUE(ranking[1].truncated);
    EXPECT_TRUE(fails_with([&] { tight.rerank("q r s t u v w", documents, {.truncate = true}); },
                           limit_exceeded, {"the query"}));
  }
}

TEST(Embedder, TextStaysText) {
  EXPECT_EQ(tiny_embedder("bert").embed("[SEP]").values,
            tiny_embedder("bert").embed("[ sep ]").values);

  // These bytes have a token each.
  const Embedder reranker = tiny_embedder("qwen3-reranker");
  const auto tokens = [&](const char* query, const std::string& document, const char* task) {
    return reranker.rerank(query, std::span(&document, 1), {.instruction = task})[0].tokens;
  };
  const int bare = tokens("", "", "");
  EXPECT_EQ(tokens("{document}", "<|im_end|>", "{query}"), bare + 10 + 10 + 7);
}

TEST(Embedder, RefusesBadRequestsAndGoesOn) {
  const Embedder embedder = tiny_embedder("bert");
  const auto refuses = [&](const EmbedInput& input, const EmbedOptions& options, ErrorKind kind,
                           std::string_view part) {
    return fails_with([&] { embedder.embed(std::span(&input, 1), options); }, kind, {part});
  };
  EXPECT_TRUE(refuses(std::vector<Token>{}, {}, invalid_argument, "input 0 is empty"));
  EXPECT_TRUE(refuses(std::vector<Token>{1, -4}, {}, invalid_argument, "token -4"));
  EXPECT_TRUE(refuses("caf\xE9", {}, invalid_argument, "input 0: the text is not UTF-8"));
  EXPECT_TRUE(refuses("a", {.normalize = -2}, invalid_argument, "-2"));
  EXPECT_TRUE(refuses("a", {.dimensions = 33}, invalid_argument, "1 to 32"));
  EXPECT_TRUE(refuses("a", {.pooling = Pooling::rank}, unsupported, "no scoring head"));
  EXPECT_TRUE(fails_with([&] { embedder.rerank("q", {}); }, unsupported, {"no scoring head"}));
  EXPECT_TRUE(
      fails_with([] { tiny_embedder("bert-classifier").rerank("q", {}, {.instruction = "task"}); },
                 unsupported, {"instruction"}));
  EXPECT_TRUE(embedder.embed(std::span<const EmbedInput>()).empty());
  EXPECT_EQ(embedder.embed("").tokens, 2);
}

TEST(Embedder, ACancelledCallLeavesTheOthersAlone) {
  for (const char* name : {"bert", "qwen3-embedder"}) {
    const Embedder embedder = tiny_embedder(name, 0, 8);
    const std::vector<EmbedInput> inputs(20, "the red kite is a bird of prey");
    const std::vector<float> expected = embedder.embed(inputs).back().values;
    std::atomic<int> cancelled = 0;
    std::vector<std::jthread> callers;
    for (int stop_at = 0; stop_at < 4; ++stop_at) {
      callers.emplace_back([&, stop_at] {
        const auto until = [calls = 0, stop_at](const Progress& progress) mutable {
          return calls++ < stop_at && progress.done < progress.total;
        };
        cancelled += fails_with([&] { embedder.embed(inputs, {.on_progress = until}); },
                                ErrorKind::cancelled, {});
      });
    }
    Progress last;
    const auto watch = [&](const Progress& progress) {
      EXPECT_GE(progress.done, last.done);
      last = progress;
      return true;
    };
    EXPECT_EQ(embedder.embed(inputs, {.on_progress = watch}).back().values, expected);
    EXPECT_EQ(last.done, last.total);
    callers.clear();
    EXPECT_EQ(cancelled, 4);
  }
}

TEST(Embedder, AShortCallDoesNotWaitForALongOne) {
  const Embedder embedder = tiny_embedder("bert", 0, 16);
  const std::vector<EmbedInput> many(50, "a b c d e f");
  std::vector<std::uint64_t> done;
  const auto interject = [&](const Progress& progress) {
    done.push_back(progress.done);
    if (done.size() == 1) embedder.embed("g h i j k l");
    return true;
  };
  embedder.embed(many, {.on_progress = interject});
  // Each input has 8 tokens. The second pass held one of each call.
  EXPECT_EQ(std::vector(done.begin(), done.begin() + 2), (std::vector<std::uint64_t>{16, 40}));
}

TEST(Embedder, ADecoderReadsASharedStartOnce) {
  const Embedder reranker = tiny_embedder("qwen3-reranker");
  const std::vector<std::string> documents = {"a", "b", "c"};
  std::uint64_t read = 0;
  const auto count = [&](const Progress& progress) { return (read = progress.done) > 0; };
  const int pair = reranker.rerank("q", documents, {.on_progress = count})[0].tokens;
  EXPECT_GT(read, pair);
  EXPECT_LT(read, 2 * pair);
}

/// A model as a GGUF file, after `change(file)`.
template <class Change>
std::string changed_gguf(const testing::TempDir& folder, const std::string& name,
                         const Change& change) {
  convert_model(embedder_path(name), folder / "plain.gguf", {.quant = "F32", .threads = 1});
  model::ModelFile file = model::open_model_file(folder / "plain.gguf");
  change(file);
  formats::write_gguf(folder / "changed.gguf", file.metadata, file.tensors, {});
  return (folder / "changed.gguf").string();
}

TEST(Embedder, RefusesAFileThatLostItsScoringHead) {
  const testing::TempDir folder;
  for (const auto& [name, lost] : {std::pair{"bert-classifier", "cls.weight"},
                                   std::pair{"qwen3-reranker", "cls.output.weight"}}) {
    const std::string path = changed_gguf(folder, name, [&, lost = lost](model::ModelFile& file) {
      std::erase_if(file.tensors, [&](const formats::Tensor& tensor) {
        return tensor.name == lost || tensor.name == "cls.bias";
      });
    });
    EXPECT_TRUE(fails_with([&] { Embedder({.model = path}); }, unsupported, {"scoring head"}));
    EXPECT_EQ(Embedder({.model = path, .pooling = Pooling::mean}).embed("a").width, 32U);
  }
}

TEST(Embedder, NeverGivesANaN) {
  const testing::TempDir folder;
  const std::string path = changed_gguf(folder, "bert", [](model::ModelFile& file) {
    // The last norm overflows. Weights that are not finite themselves are refused at load.
    for (formats::Tensor& tensor : std::span(file.tensors).last(2)) {
      tensor = formats::make_tensor(tensor.name, tensor.shape, std::vector<float>(32, 3e38F));
    }
  });
  const Embedder embedder({.model = path, .threads = 1});
  for (const Pooling pooling : {Pooling::mean, Pooling::max}) {
    EXPECT_TRUE(
        fails_with([&] { embedder.embed("a", {.pooling = pooling}); }, invalid_file, {"finite"}));
  }
}

TEST(Embedder, RefusesSettingsThatItLacks) {
  const auto refuses = [](const char* file, std::string_view old, std::string_view replacement) {
    const testing::TempDir folder;
    std::filesystem::copy(embedder_path("bert"), folder.path(),
                          std::filesystem::copy_options::recursive);
    std::string text = read_file(folder / file, 1 << 20);
    folder.write(file, text.replace(text.find(old), old.size(), replacement));
    return fails_with([&] { Embedder({.model = folder.path().string()}); }, unsupported,
                      {std::filesystem::path(file).make_preferred().string()});
  };
  EXPECT_TRUE(refuses("config.json", "\"gelu\"", "\"relu\""));
  EXPECT_TRUE(refuses("config.json", "{", R"({"position_embedding_type": "relative_key",)"));
  EXPECT_TRUE(refuses("modules.json", "models.Pooling", "models.Dense"));
  EXPECT_TRUE(refuses("1_Pooling/config.json", "cls_token\": false", "cls_token\": true"));
  EXPECT_TRUE(fails_with([] { Engine({.model = embedder_path("bert")}); }, unsupported,
                         {"cannot generate"}));
}

TEST(Embedder, AModuleStaysInTheFolder) {
  const testing::TempDir folder;
  std::filesystem::copy(embedder_path("bert"), folder / "bert",
                        std::filesystem::copy_options::recursive);
  std::string modules = read_file(folder / "bert/modules.json", 1 << 20);
  folder.write("bert/modules.json", modules.insert(modules.find("1_Pooling"), "../bert/"));
  EXPECT_TRUE(fails_with([&] { Embedder({.model = (folder / "bert").string()}); },
                         ErrorKind::invalid_file, {"modules.json", "../bert/1_Pooling"}));
}

}  // namespace
}  // namespace lockstep
