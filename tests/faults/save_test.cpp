// Faults while a file is written or read back. The file is then whole, as it was or as it should
// be, and nothing lies beside it.

#include <fcntl.h>

#include <optional>

#include "faults/tiny.h"
#include "os/file.h"

namespace lockstep::testing {
namespace {

std::string bytes_in(const std::filesystem::path& path) { return read_file(path, 1 << 24); }

/// Sweeps `write`, which replaces the file `name` in `folder`.
void sweep_replacement(std::initializer_list<Resource> resources, const TempDir& folder,
                       const std::string& name, const std::string& before, const std::string& after,
                       const std::function<void()>& prepare, const std::function<void()>& write) {
  sweep(resources, [&](Trial& trial) {
    prepare();
    const std::filesystem::path path = folder.write(name, before);
    const bool succeeded = trial.attempt(write);
    EXPECT_TRUE(bytes_in(path) == (succeeded ? after : before));
    EXPECT_EQ(list_folder(folder.path()), std::vector{path});
  });
}

bool has_name(const char* /*path*/, int flags) { return (flags & O_TMPFILE) != O_TMPFILE; }

TEST(SaveFaults, Convert) {
  const TinyGguf source("models/llama");
  const std::string model = source.path();
  const TempDir folder;
  const std::filesystem::path path = folder / "out.gguf";
  const ConvertOptions options{.quant = "Q4_0", .threads = 2};
  const auto convert = [&] { convert_model(model, path, options); };
  convert();
  sweep_replacement(
      {Resource::memory, Resource::files, Resource::threads}, folder, "out.gguf",
      std::string("GGUF\3\0\0\0 of old", 15), bytes_in(path), [] {}, convert);
}

/// A session of a recurrent model, which has both kinds of state.
class SessionFaults : public ::testing::Test {
 protected:
  SessionFaults() {
    start();
    engine_->save_session(path_, {});
    empty_ = bytes_in(path_);
    save();
    saved_ = bytes_in(path_);
    engine_.reset();
  }

  void start() {
    engine_.emplace(small_engine(model_.path()));
    expected_ = answer();
  }
  std::string answer() { return answer_of(engine_->generate(tokens_, few_tokens(1)).result()); }
  void save() { engine_->save_session(path_, tokens_); }

  void sweep_save() {
    const auto prepare = [&] {
      if (!engine_) start();
    };
    sweep_replacement({Resource::memory, Resource::files}, folder_, "session", empty_, saved_,
                      prepare, [&] { save(); });
  }

  const TinyGguf model_{"models/qwen35"};
  const TempDir folder_;
  const std::filesystem::path path_ = folder_ / "session";
  const std::vector<Token> tokens_ = {5, 6, 7, 8, 9};
  std::optional<Engine> engine_;
  std::string expected_;
  std::string empty_;
  std::string saved_;
};

TEST_F(SessionFaults, Save) { sweep_save(); }

TEST_F(SessionFaults, SaveWhereEveryFileNeedsAName) {
  injector_hooks().on_open = has_name;
  sweep_save();
  injector_hooks().on_open = nullptr;
}

TEST_F(SessionFaults, Load) {
  sweep({Resource::memory, Resource::files}, [&](Trial& trial) {
    if (!engine_) start();
    engine_->clear_cache();
    std::vector<Token> loaded = tokens_;
    trial.attempt([&] { loaded = engine_->load_session(path_); });
    EXPECT_EQ(loaded, tokens_);
    EXPECT_EQ(answer(), expected_);
  });
}

/// The folder is only a cache, so a fault in it may cost time and nothing else.
TEST(SaveFaults, CacheFolder) {
  const TinyGguf model("models/llama");
  const TempDir folder;
  EngineOptions options = small_engine(model.path());
  options.cache_dir = folder.path();
  const Prompt first = std::vector<Token>(40, 5);
  const Prompt longer = std::vector<Token>(80, 5);
  const Params params = few_tokens(1);
  Engine(options).generate(first, params).result();
  const std::filesystem::path stored = list_folder(folder.path()).at(0);
  const std::string stored_bytes = bytes_in(stored);
  const std::string expected = answer_of(Engine(options).generate(longer, params).result());

  sweep({Resource::memory, Resource::files}, [&](Trial& trial) {
    for (const std::filesystem::path& file : list_folder(folder.path())) remove(file);
    folder.write(stored.filename().string(), stored_bytes);
    std::optional<Engine> engine(options);
    std::optional<Generation> generation;
    // The request reads the stored prefix, and the engine writes the longer one before it ends.
    const bool succeeded = trial.attempt([&] {
      generation = engine->generate(longer, params);
      generation->result();
      engine.reset();
    });
    if (succeeded) {
      EXPECT_EQ(answer_of(generation->result()), expected);
    }
    engine.reset();
    engine.emplace(options);
    const Generation next = engine->generate(longer, params);
    EXPECT_EQ(answer_of(next.result()), expected);
    EXPECT_GE(next.completion().timings.cache_n, 40) << "a sound file was removed";
  });
}

}  // namespace
}  // namespace lockstep::testing
