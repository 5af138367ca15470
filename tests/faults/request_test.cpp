// Faults during a request through the C++ API. Afterwards the same request must give its answer,
// which also shows that nothing half-made was left in a cache.

#include <optional>
#include <thread>

#include "faults/tiny.h"

namespace lockstep::testing {
namespace {

enum class EngineUse {
  shared,
  /// For a request whose work an engine does only once, such as compiling its grammar.
  one_for_each_trial,
};

void sweep_request(const EngineOptions& options, const Prompt& prompt, const Params& params,
                   EngineUse use = EngineUse::shared) {
  const std::string expected = answer_of(Engine(options).generate(prompt, params).result());
  std::optional<Engine> engine;
  sweep({Resource::memory, Resource::files}, [&](Trial& trial) {
    if (!engine || use == EngineUse::one_for_each_trial) engine.emplace(options);
    std::optional<Generation> generation;
    std::size_t streamed = 0;
    const bool succeeded = trial.attempt([&] {
      generation = engine->generate(prompt, params);
      while (const std::optional<Chunk> chunk = generation->next()) streamed += chunk->text.size();
      generation->result();
    });
    if (succeeded) {
      EXPECT_EQ(answer_of(generation->result()), expected);
      for (const Completion& choice : generation->result().choices) streamed -= choice.text.size();
      EXPECT_EQ(streamed, 0U);
    }
    generation.reset();
    // A lasting fault can fail the caller while the engine's thread is still failing too. A request
    // that started then would share a lexer with that one, and rightly fail with it.
    for (Status now = engine->status(); now.running + now.waiting > 0; now = engine->status()) {
      std::this_thread::yield();
    }
    EXPECT_EQ(answer_of(engine->generate(prompt, params).result()), expected);
    engine->clear_cache();
  });
}

TEST(RequestFaults, SeveralChoicesWithStopsAndBans) {
  const TinyGguf model("models/llama");
  Params params = few_tokens();
  params.n_choices = 2;
  params.stop = std::vector<std::string>{"never"};
  params.banned_regex = std::vector<std::string>{"x+y"};
  params.repeat_penalty = 1.5F;
  params.prompt_logprobs = 1;
  sweep_request(small_engine(model.path()), "Once upon", params);
}

TEST(RequestFaults, RecurrentModelWithDrafts) {
  const TinyGguf model("models/qwen35");
  const EngineOptions options = small_engine(model.path());
  Params params = few_tokens(6);
  // A draft that is right at first and then wrong has to be taken back in part.
  std::vector<Token> draft = Engine(options).generate("Once", params).completion().tokens;
  draft[3] = draft[3] == 7 ? 8 : 7;
  params.prediction = TextOrTokens(draft);
  params.draft = DraftMode::automatic;
  sweep_request(options, "Once", params);
}

TEST(RequestFaults, ChoicesThatThePoolSamplesAndDraftsFor) {
  const TinyGguf model("models/llama");
  EngineOptions options = small_engine(model.path());
  options.threads = 2;
  Params params = few_tokens();
  params.n_choices = 2;
  params.prediction = TextOrTokens(Engine(options).generate("Once", params).completion().tokens);
  params.draft = DraftMode::automatic;
  sweep_request(options, "Once", params);
}

TEST(RequestFaults, Schema) {
  const TinyGguf model("models/llama");
  Params params = few_tokens();
  params.ignore_eos = false;
  params.json_schema = R"({"type": "array", "items": {"enum": [1, "a"]}, "minItems": 3})";
  sweep_request(small_engine(model.path()), "List", params, EngineUse::one_for_each_trial);
}

TEST(RequestFaults, FirstChat) {
  const TinyGguf model("models/llama");
  const Conversation chat{{{.role = "user", .content = "Hi"}}, {.template_time = 0}};
  sweep_request(small_engine(model.path()), chat, few_tokens(1), EngineUse::one_for_each_trial);
}

TEST(RequestFaults, Verifying) {
  const TinyGguf model("models/llama");
  const EngineOptions options = small_engine(model.path());
  Params params = few_tokens(2);
  params.return_tokens = true;
  const std::string saved = Engine(options).generate("Hi", params).to_json();
  std::optional<Engine> engine;
  sweep({Resource::memory}, [&](Trial& trial) {
    if (!engine) engine.emplace(options);
    bool matches = true;
    trial.attempt([&] { matches = engine->verify(Record::from_json(saved)).matches(); });
    EXPECT_TRUE(matches);
    engine->clear_cache();
  });
}

TEST(RequestFaults, Branches) {
  const TinyGguf model("models/qwen35");
  const std::vector<Token> prompt = {5, 6, 7};
  const Params params = few_tokens();
  const auto search = [&](Engine& engine) {
    Branches branches = engine.branches();
    const Branch root = branches.create();
    branches.decode(root, prompt);
    branches.start_sampling(root, params);
    const Branch child = branches.fork(root);
    branches.decode(child, branches.sample(child));
    branches.prune(branches.fork(child));
    const int layers[] = {0, 1};
    branches.decode_states(branches.fork(child), prompt, layers);
    return branches.logprob(child, 5);
  };
  std::optional<Engine> engine(small_engine(model.path()));
  const float expected = search(*engine);
  engine.reset();
  sweep({Resource::memory, Resource::files}, [&](Trial& trial) {
    if (!engine) engine.emplace(small_engine(model.path()));
    float found = expected;
    trial.attempt([&] { found = search(*engine); });
    EXPECT_EQ(found, expected);
    EXPECT_EQ(search(*engine), expected);
    engine->clear_cache();
    EXPECT_EQ(engine->status().state_bytes, 0U);
  });
}

/// The model has recurrent layers and a draft head, whose state a step changes in place.
TEST(RequestFaults, AFailedStepCanBeRepeated) {
  const TinyGguf model("models/qwen35");
  const auto logits_after = [](Engine& engine, Trial& trial) {
    Branches branches = engine.branches();
    const Branch branch = branches.create();
    branches.decode(branch, 5);
    if (!trial.attempt([&] { branches.decode(branch, 6); })) branches.decode(branch, 6);
    branches.decode(branch, 7);
    return std::vector(branches.logits(branch).begin(), branches.logits(branch).end());
  };
  std::optional<Engine> engine(small_engine(model.path()));
  Trial faultless({});
  const std::vector<float> expected = logits_after(*engine, faultless);
  engine.reset();
  sweep({Resource::files}, [&](Trial& trial) {
    if (!engine) engine.emplace(small_engine(model.path()));
    EXPECT_EQ(logits_after(*engine, trial), expected);
  });
}

TEST(RequestFaults, Embedding) {
  const EmbedderOptions options = small_embedder(fixture("embedders/bert"));
  const std::vector<EmbedInput> inputs = {"Thé water", "a b"};
  const std::vector<Embedding> expected = Embedder(options).embed(inputs);
  const auto check = [&](const std::vector<Embedding>& found) {
    EXPECT_TRUE(std::ranges::equal(found, expected, {}, &Embedding::values, &Embedding::values));
  };
  std::optional<Embedder> embedder;
  sweep({Resource::memory, Resource::files}, [&](Trial& trial) {
    if (!embedder) embedder.emplace(options);
    std::vector<Embedding> found;
    if (trial.attempt([&] { found = embedder->embed(inputs); })) check(found);
    check(embedder->embed(inputs));
  });
}

}  // namespace
}  // namespace lockstep::testing
