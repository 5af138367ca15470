// Models share threads and memory, and take nothing from the host's floating-point mode.

#include <gtest/gtest.h>

#include <cfenv>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "formats/transform.h"
#include "lockstep/lockstep.h"
#include "os/file.h"
#include "runners/llama/backend.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/system.h"

namespace lockstep::testing {
namespace {

std::vector<Token> sampled_tokens(Engine& engine) {
  const Params params{.n_predict = 24, .ignore_eos = true, .seed = 1};
  return engine.generate("the cat sat on the mat", params).result().choices[0].tokens;
}

TEST(Runtime, ThreeModelsTakeTurnsOnOnePool) {
  const EngineOptions generating{.model = fixture("models/qwen35").string(), .threads = 1};
  const EmbedderOptions embedding{.model = fixture("embedders/bert").string(), .threads = 1};
  const EmbedderOptions ranking{.model = fixture("embedders/qwen3-reranker").string(),
                                .threads = 1};
  const std::vector<std::string> documents = {"a red kite", "a bird of prey"};
  Engine alone(generating);
  const std::vector<Token> tokens = sampled_tokens(alone);
  const std::vector<float> vector = Embedder(embedding).embed(documents[1]).values;
  const float score = Embedder(ranking).rerank("kite", documents)[0].score;

  const auto runtime = std::make_shared<Runtime>(RuntimeOptions{.threads = 5});
  const auto shared = [&](auto options) {
    options.threads = 0;
    options.runtime = runtime;
    return options;
  };
  const std::size_t before = count_threads();
  Engine engine(shared(generating));
  const Embedder embedder(shared(embedding));
  const Embedder reranker(shared(ranking));
  EXPECT_EQ(count_threads(), before + 4 + 1) << "four workers, and the engine's step loop";
  const std::jthread embeds([&] {
    for (int i = 0; i < 20; ++i) EXPECT_EQ(embedder.embed(documents[1]).values, vector);
  });
  const std::jthread ranks([&] {
    for (int i = 0; i < 5; ++i) EXPECT_EQ(reranker.rerank("kite", documents)[0].score, score);
  });
  for (int i = 0; i < 3; ++i) EXPECT_EQ(sampled_tokens(engine), tokens);

  EXPECT_TRUE(
      fails_with([&] { Engine({.model = generating.model, .threads = 2, .runtime = runtime}); },
                 ErrorKind::invalid_argument, {"threads is 2", "has 5"}));
  EXPECT_TRUE(fails_with([] { Runtime({.threads = -1}); }, ErrorKind::invalid_argument, {"-1"}));
}

TEST(Runtime, ModelsThatUseEveryCoreShareAPoolUnasked) {
  const Embedder first({.model = fixture("embedders/bert").string()});
  const std::size_t before = count_threads();
  // A handler may use another model while this one loads.
  const auto embeds = [&](const Progress&) { return first.embed("a b c d e f g h").tokens > 0; };
  const Embedder second({.model = fixture("embedders/distilbert").string(), .on_progress = embeds});
  EXPECT_LE(count_threads(), before);
}

TEST(Runtime, FittingCountsWhatOtherModelsHold) {
  EngineOptions options{
      .model = fixture("models/llama").string(), .fit_margin_bytes = 0, .fit_min_context = 1};
  const MemoryPlan whole = inspect_model(options).memory;
  const std::uint64_t limit = 2 * whole.total_bytes() - 1;
  options.runtime = std::make_shared<Runtime>(RuntimeOptions{.threads = 1, .memory_bytes = limit});
  {
    const Engine first(options);
    EXPECT_EQ(first.info().memory.context_length, whole.context_length);
    EXPECT_EQ(options.runtime->reserved_bytes(), whole.total_bytes());
    const Engine second(options);
    EXPECT_EQ(second.info().memory.available_bytes, limit - whole.total_bytes());
    EXPECT_LT(second.info().memory.context_length, whole.context_length);
    EXPECT_TRUE(fails_with([&] { Engine{options}; }, ErrorKind::out_of_memory, {"available"}));
  }
  EXPECT_EQ(options.runtime->reserved_bytes(), 0U);
}

TEST(MemoryBudget, AnotherModelsEmptyContextSendsNoExpertsToTheDisk) {
  EngineOptions options = {.model = fixture("models/qwen35-moe").string(), .context_length = 256};
  const std::uint64_t limit = 3 * inspect_model(options).memory.total_bytes();
  options.runtime = std::make_shared<Runtime>(RuntimeOptions{.threads = 1, .memory_bytes = limit});
  const auto promise = options.runtime->implementation()->memory().reserve(
      {.context_bytes = limit, .available_bytes = limit},
      runners::MemoryBudget::Context::taken_as_used);
  const Engine engine(options);
  EXPECT_EQ(engine.info().memory.available_bytes, 0U);
  EXPECT_EQ(engine.info().memory.expert_bytes, 0U);
}

// The supposed machine gains nothing from a release, so what the budget holds back shows as a fall.
TEST(MemoryBudget, KeepsAReleasedCacheOfExpertsFromLaterModels) {
  const auto runtime =
      std::make_shared<Runtime>(RuntimeOptions{.threads = 1, .memory_bytes = 4096 * kMiB});
  runners::MemoryBudget& budget = runtime->implementation()->memory();
  budget.suppose_available(2048 * kMiB);
  EngineOptions options{.model = fixture("models/qwen3-moe").string(), .runtime = runtime};
  options.expert_cache_bytes = 0;
  const std::uint64_t cache_bytes = inspect_model(options).memory.expert_cache_bytes;
  ASSERT_GT(cache_bytes, 0U);
  Engine engine(options);
  const std::uint64_t untaken = budget.untaken_bytes();
  const std::uint64_t available = budget.available_bytes();
  EXPECT_GE(engine.release_memory(), cache_bytes);
  EXPECT_EQ(budget.untaken_bytes(), untaken - cache_bytes);
  EXPECT_EQ(budget.available_bytes(), available - cache_bytes);
  sampled_tokens(engine);
  EXPECT_EQ(budget.untaken_bytes(), untaken);
}

TEST(MemoryBudget, ModelsDrawOnOneSpareAndKeepTheirOwnContexts) {
  const auto budget = std::make_shared<runners::MemoryBudget>(1000);
  const auto reserve = [&] {
    return budget->reserve({.model_bytes = 100,
                            .context_bytes = 200,
                            .available_bytes = budget->available_bytes(),
                            .margin_bytes = 50},
                           runners::MemoryBudget::Context::taken_as_used);
  };
  const auto first = reserve();
  EXPECT_EQ(first->state_limit(0), 200U + 650);
  auto second = reserve();
  EXPECT_EQ(first->state_limit(300), 200U + 350);
  EXPECT_EQ(second->state_limit(0), 200U + 250);
  EXPECT_EQ(budget->available_bytes(), 300U);
  first->state_limit(900);
  EXPECT_EQ(second->state_limit(0), 200U);
  second.reset();
  EXPECT_EQ(first->state_limit(0), 200U + 650);
}

TEST(MemoryBudget, HoldsBackNoEmbeddersContextAndGivesBackOnlyWhatExists) {
  using Context = runners::MemoryBudget::Context;
  const auto budget = std::make_shared<runners::MemoryBudget>(1000);
  const auto reserve = [&](std::uint64_t context_bytes, Context context) {
    return budget->reserve({.model_bytes = 100,
                            .context_bytes = context_bytes,
                            .available_bytes = budget->available_bytes()},
                           context);
  };
  const auto embedder = reserve(500, Context::dropped_after_each_call);
  EXPECT_EQ(budget->available_bytes(), 900U);
  auto too_large = reserve(5000, Context::taken_as_used);
  const auto small = reserve(200, Context::taken_as_used);
  too_large.reset();
  EXPECT_EQ(small->state_limit(0), 200U + 600);
}

TEST(EmbedderDigest, ChangesWithEveryTensorOnEveryRunner) {
  for (const char* runner : {"native", "llama"}) {
    try {
      if (runner == std::string("llama")) llama::require_library();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
    const TempDir folder;
    convert_model(fixture("embedders/bert").string(), folder / "plain.gguf", {.quant = "F32"});
    const auto digest = [&](const char* name) {
      return Embedder({.model = (folder / name).string(), .runner = runner, .threads = 1}).digest();
    };
    const model::ModelFile plain = model::open_model_file(folder / "plain.gguf");
    formats::write_gguf(folder / "same.gguf", plain.metadata, plain.tensors);
    const std::uint64_t unchanged = digest("same.gguf");
    EXPECT_EQ(digest("plain.gguf"), unchanged);
    for (std::size_t i = 0; i < plain.tensors.size(); ++i) {
      std::vector<formats::Tensor> tensors = plain.tensors;
      std::vector<float> values = formats::to_floats(tensors[i]);
      values.back() += 1;
      tensors[i] = formats::make_tensor(tensors[i].name, tensors[i].shape, std::move(values));
      formats::write_gguf(folder / "changed.gguf", plain.metadata, tensors);
      EXPECT_NE(digest("changed.gguf"), unchanged) << runner << ' ' << tensors[i].name;
    }
  }
}

TEST(HostFloatMode, ChangesNoResultOfAnyEntryPoint) {
  const auto results = [] {
    const TempDir folder;
    convert_model(fixture("models/qwen35").string(), folder / "model.gguf", {.quant = "Q4_0"});
    Engine engine({.model = (folder / "model.gguf").string(), .threads = 1});
    const Embedder embedder({.model = fixture("embedders/bert").string(), .threads = 1});
    const Embedder reranker({.model = fixture("embedders/qwen3-reranker").string(), .threads = 1});
    const std::vector<std::string> documents = {"a bird of prey"};
    const std::vector<Token> tokens = sampled_tokens(engine);
    Branches branches = engine.branches();
    const Branch branch = branches.create();
    branches.decode(branch, tokens);
    const std::span<const float> logits = branches.logits(branch);
    return std::tuple(
        hash_file(folder / "model.gguf"), tokens, std::vector(logits.begin(), logits.end()),
        engine.perplexity("the cat sat on the mat", {.chunk_tokens = 8}).perplexity.value,
        embedder.embed("a red kite").values, reranker.rerank("kite", documents)[0].score);
  };
  const auto expected = results();
  std::fesetround(FE_UPWARD);
  const auto got = results();
  const int mode = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(mode, FE_UPWARD);
  EXPECT_EQ(got, expected);
}

}  // namespace
}  // namespace lockstep::testing
