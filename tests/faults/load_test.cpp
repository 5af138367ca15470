// Faults while a model is loaded. A load that succeeds must have read all of the model.

#include <optional>

#include "faults/tiny.h"

namespace lockstep::testing {
namespace {

std::string loaded_behaviour(Engine& engine) {
  const ModelSettings settings = engine.settings();
  return fmt::format("{} {} {} {} {}", settings.runner, settings.digest, settings.template_digest,
                     engine.options().defaults.to_json(), plain_answer(engine));
}

void sweep_engine_load(const EngineOptions& options) {
  const std::string expected = [&] {
    Engine engine(options);
    return loaded_behaviour(engine);
  }();
  sweep({Resource::memory, Resource::files, Resource::threads}, [&](Trial& trial) {
    std::optional<Engine> engine;
    if (trial.attempt([&] { engine.emplace(options); })) {
      EXPECT_EQ(loaded_behaviour(*engine), expected);
    }
  });
}

TEST(LoadFaults, GgufFile) {
  const TinyGguf model("models/llama");
  EngineOptions options = small_engine(model.path());
  options.threads = 3;
  sweep_engine_load(options);
}

TEST(LoadFaults, Folder) { sweep_engine_load(small_engine(fixture("models/qwen35"))); }

TEST(LoadFaults, ReadersOfExperts) {
  const TinyGguf model("models/qwen35-moe");
  EngineOptions options = small_engine(model.path());
  const std::string expected = [&] {
    Engine engine(options);
    return loaded_behaviour(engine);
  }();
  options.expert_cache_bytes = 0;
  sweep({Resource::threads}, [&](Trial& trial) {
    std::optional<Engine> engine;
    if (trial.attempt([&] { engine.emplace(options); })) {
      EXPECT_EQ(loaded_behaviour(*engine), expected);
    }
  });
}

TEST(LoadFaults, Embedder) {
  const EmbedderOptions options = small_embedder(fixture("embedders/bert"));
  const std::vector<float> expected = Embedder(options).embed("The Water").values;
  sweep({Resource::memory, Resource::files}, [&](Trial& trial) {
    std::optional<Embedder> embedder;
    if (trial.attempt([&] { embedder.emplace(options); })) {
      EXPECT_EQ(embedder->embed("The Water").values, expected);
    }
  });
}

}  // namespace
}  // namespace lockstep::testing
