// The library as an application sees it, through the public headers alone.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <thread>

#include "lockstep/lockstep.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep {
namespace {

using testing::fails_with;

EngineOptions tiny() { return {.model = testing::fixture("models/llama").string(), .threads = 2}; }

Params sixteen_tokens(std::int64_t seed) {
  return {.n_predict = 16, .ignore_eos = true, .seed = seed, .return_tokens = true};
}

std::vector<Token> tokens_of(const Generation& generation) {
  return generation.result().choices.front().tokens;
}

TEST(Selftest, PassesOnEveryInstructionSet) {
  Selftest result = selftest();
  ASSERT_FALSE(result.instruction_sets.empty());
  EXPECT_EQ(result.instruction_sets.front().isa, "portable");
  EXPECT_EQ(result.instruction_sets.back().isa, Engine(tiny()).options().isa);
  for (const IsaSelftest& isa : result.instruction_sets) {
    EXPECT_EQ(isa.failures, std::vector<std::string>()) << isa.isa;
  }
  EXPECT_TRUE(result.passed());
  result.instruction_sets.back().failures.emplace_back("a check");
  EXPECT_FALSE(result.passed());
}

TEST(Engine, ReleasingMemoryFromAnotherThreadChangesNoToken) {
  Engine engine(tiny());
  Params params = sixteen_tokens(1);
  params.ignore_eos = false;
  params.grammar = "root ::= [a-z ]{200}";
  const auto start = [&] { return engine.chat({{"user", std::string(80, 'a')}}, params); };
  const std::vector<Token> expected = tokens_of(start());
  EXPECT_GT(engine.release_memory(), 0U);
  EXPECT_EQ(engine.status().cache_entries, 0U);
  EXPECT_EQ(engine.release_memory(), 0U);

  std::atomic<bool> done = false;
  std::thread system([&] {
    while (!done) engine.release_memory();
  });
  const Generation first = start();
  const Generation second = start();
  EXPECT_EQ(tokens_of(first), expected);
  EXPECT_EQ(tokens_of(second), expected);
  done = true;
  system.join();
}

TEST(Engine, ChunksAddUpToTheResult) {
  Engine engine(tiny());
  Generation generation = engine.chat({{"user", "hi"}}, sixteen_tokens(1));
  std::string content;
  std::vector<Token> tokens;
  while (const auto chunk = generation.next()) {
    content += chunk->delta.content;
    tokens.insert(tokens.end(), chunk->tokens.begin(), chunk->tokens.end());
  }
  EXPECT_EQ(tokens.size(), 16U);
  EXPECT_EQ(tokens, tokens_of(generation));
  EXPECT_EQ(content, generation.reply().content);
}

TEST(Engine, EveryFormOfAPromptGivesTheSameTokens) {
  Engine engine(tiny());
  const Conversation conversation{{{"user", "hi"}}};
  const PinnedRequest pinned = engine.pin(conversation, {.n_predict = 16, .ignore_eos = true});
  const std::vector<Token> expected = tokens_of(engine.generate(conversation, pinned.params));
  EXPECT_EQ(tokens_of(engine.generate(pinned.prompt, pinned.params)), expected);
  const std::string text = engine.tokenizer().detokenize(pinned.prompt);
  EXPECT_EQ(tokens_of(engine.generate(text, pinned.params)), expected);
}

TEST(Engine, ThreadsThatShareItGetTheTokensOfALoneRequest) {
  Engine engine(tiny());
  std::vector<std::vector<Token>> together(4);
  std::vector<std::jthread> threads;
  for (int seed = 0; seed < 4; ++seed) {
    threads.emplace_back([&, seed] {
      together[seed] = tokens_of(engine.chat({{"user", "hi"}}, sixteen_tokens(seed)));
    });
  }
  threads.clear();
  for (int seed = 0; seed < 4; ++seed) {
    engine.clear_cache();
    EXPECT_EQ(together[seed], tokens_of(engine.chat({{"user", "hi"}}, sixteen_tokens(seed))));
  }
}

TEST(Engine, GoesOnAfterABadRequest) {
  EngineOptions options = tiny();
  options.context_length = 64;
  Engine engine(options);
  EXPECT_TRUE(fails_with([&] { engine.generate("hi", {.top_p = -0.5F}); },
                         ErrorKind::invalid_argument, {"top_p", "-0.5"}));
  EXPECT_TRUE(fails_with([&] { engine.generate(std::vector<Token>{9999}); },
                         ErrorKind::invalid_argument, {"9999"}));
  EXPECT_TRUE(fails_with([&] { engine.generate(std::string(100, 'q')); }, ErrorKind::limit_exceeded,
                         {"100", "64"}));
  EXPECT_EQ(tokens_of(engine.generate("hi", sixteen_tokens(1))).size(), 16U);
}

TEST(Engine, AGenerationOutlivesIt) {
  const Params endless{.ignore_eos = true, .n_ctx = 64, .ctx_shift = true};
  const Generation generation = Engine(tiny()).generate("hi", endless);
  EXPECT_EQ(generation.result().choices.front().stop_reason, StopReason::cancelled);
  EXPECT_NE(generation.to_json().find(R"("stop_type":"none")"), std::string::npos);
}

TEST(Engine, AProgressHandlerStopsTheLoad) {
  EngineOptions options = tiny();
  options.on_progress = [](const Progress&) { return false; };
  EXPECT_TRUE(fails_with([&] { Engine{options}; }, ErrorKind::cancelled, {}));
}

TEST(Engine, NamesAnOptionOutOfRange) {
  EngineOptions options = tiny();
  options.batch_size = 0;
  EXPECT_TRUE(fails_with([&] { Engine{options}; }, ErrorKind::invalid_argument, {"batch_size"}));
}

TEST(Engine, ASavedResultReplaysInAnotherEngine) {
  Engine engine(tiny());
  Params params = sixteen_tokens(-1);
  params.temperature = 1.3F;
  const Generation first = engine.chat({{"user", "hi"}}, params);
  Record record = Record::from_json(first.to_json());
  EXPECT_EQ(record.tokens.front(), tokens_of(first));

  EngineOptions other = tiny();
  other.defaults.top_k = 1;
  record.tokens.front()[5] ^= 1;
  EXPECT_EQ(tokens_of(Engine(other).replay(record)), tokens_of(first));
}

TEST(Engine, ASessionCarriesAPrefixToAnotherEngine) {
  const testing::TempDir folder;
  const std::vector<Token> prompt(100, 40);
  Engine engine(tiny());
  const std::vector<Token> expected = tokens_of(engine.generate(prompt, sixteen_tokens(1)));
  engine.save_session(folder / "session", prompt);

  Engine other(tiny());
  EXPECT_EQ(other.load_session(folder / "session"), prompt);
  const Generation resumed = other.generate(prompt, sixteen_tokens(1));
  EXPECT_EQ(tokens_of(resumed), expected);
  EXPECT_EQ(resumed.result().choices.front().timings.cache_n, 99);
}

TEST(Engine, MeasuringLeavesTheCacheAsItWas) {
  Engine engine(tiny());
  engine.generate("hello there", sixteen_tokens(1)).result();
  const BenchTest test{.prompt_tokens = 8, .steps = 2, .parallel = 3};
  EXPECT_EQ(engine.bench({&test, 1}).front().both.tokens, 30);
  EXPECT_EQ(engine.perplexity(std::string(40, 'q'), {.chunk_tokens = 16}).chunks, 2);
  EXPECT_EQ(engine.generate("hello there", sixteen_tokens(1)).result().choices[0].timings.prompt_n,
            1);
}

TEST(Engine, AnInterruptedBenchReportsTheRepeatsThatFinished) {
  const BenchTest test{.steps = 2};
  int steps = 0;  // one to warm up, and then two for each repeat
  const auto results =
      Engine(tiny()).bench({&test, 1}, {.repeats = 9, .should_stop = [&] { return ++steps > 6; }});
  EXPECT_EQ(results.front().repeats, 2);
}

TEST(Engine, ItsSamplerAndBranchesGiveTheTokensOfARequest) {
  Engine engine(tiny());
  const std::vector<Token> prompt{40, 41, 42};
  Sampler sampler = engine.sampler(prompt, sixteen_tokens(1));
  Branches branches = engine.branches();
  const Branch branch = branches.create();
  branches.decode(branch, prompt);
  while (sampler.position() < 16) {
    const Token token = sampler.sample(branches.logits(branch));
    sampler.accept(token);
    branches.decode(branch, token);
  }
  EXPECT_EQ(sampler.recent_tokens(), tokens_of(engine.generate(prompt, sixteen_tokens(1))));
}

class OnlyToken : public Constraint {
 public:
  explicit OnlyToken(Token token) : token_(token) {}
  std::unique_ptr<Constraint> clone() const override { return std::make_unique<OnlyToken>(*this); }
  void fill_mask(std::span<std::uint64_t> mask) const override {
    std::fill(mask.begin(), mask.end(), 0);
    mask[token_ / 64] = std::uint64_t{1} << token_ % 64;
  }
  bool allows(Token token) const override { return token == token_; }
  void accept(Token) override {}
  bool can_end() const override { return false; }

 private:
  Token token_;
};

TEST(Engine, TakesAHostsConstraintEngine) {
  Engine engine(tiny());
  engine.add_constraint_engine("only", [](std::string_view grammar) {
    return std::make_unique<OnlyToken>(std::stoi(std::string(grammar.substr(5))));
  });
  EXPECT_EQ(tokens_of(engine.generate("hi", {.n_predict = 3, .grammar = "%only 70"})),
            std::vector<Token>(3, 70));
}

TEST(Request, ReadsEachKindOfBody) {
  EXPECT_EQ(std::get<std::string>(Request::from_json(R"({"prompt": "a"})").prompt), "a");
  EXPECT_EQ(std::get<std::vector<Token>>(Request::from_json(R"({"prompt": [4]})").prompt).at(0), 4);
  EXPECT_EQ(std::get<Infill>(Request::from_json(R"({"input_suffix": "b"})").prompt).suffix, "b");
  const Request chat =
      Request::from_json(R"({"messages": [{"role": "user", "content": "c"}], "max_tokens": 5})");
  EXPECT_EQ(std::get<Conversation>(chat.prompt).messages.at(0).content, "c");
  EXPECT_EQ(*chat.params.n_predict, 5);
}

TEST(Request, RefusesABodyOfTheWrongShape) {
  for (const char* body :
       {"{}", R"({"prompt": 5})", R"({"prompt": [-1]})", R"({"prompt": "a", "messages": []})"}) {
    EXPECT_TRUE(
        fails_with([&] { Request::from_json(body); }, ErrorKind::invalid_argument, {"prompt"}))
        << body;
  }
}

}  // namespace
}  // namespace lockstep
