// Tenants share no state: not in memory, not with a running request, and not on disk.
// speculation_test.cpp shows the same for the drafters.

#include "engine/rig.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

TestRequest as_tenant(std::string tenant, Tokens prompt, int count = 1) {
  return {.prompt = std::move(prompt), .params = exactly(count), .tenant = std::move(tenant)};
}

int reused_by(Rig& rig, const std::string& tenant, const Tokens& prompt) {
  return rig.run(as_tenant(tenant, prompt)).choices.front().timings.cache_n;
}

TEST_P(EachState, ATenantFindsItsOwnPrefixesAndNoOthersAlsoAfterARestart) {
  Subject subject(5, GetParam());
  const auto runner = subject.make_runner();
  const Tokens chat = subject.draw_message(98) + subject.draw_message(40) + subject.draw_message(2);
  const Tokens edited = first(chat, 120) + subject.draw_message(9);
  const TempDir folder;
  const engine::Options options = {.cache_dir = folder.path()};
  {
    Rig rig(*runner, subject.tokenizer, options);
    for (const char* tenant : {"secret one", "", "secret two"}) {
      EXPECT_EQ(reused_by(rig, tenant, chat), 0) << tenant;
      EXPECT_GT(reused_by(rig, tenant, chat), 130) << tenant;
    }
  }
  Rig rig(*runner, subject.tokenizer, options);
  EXPECT_EQ(reused_by(rig, "secret three", edited), 0);
  // This one's new file must not replace the others' files, although it has all their tokens.
  EXPECT_GT(reused_by(rig, "secret two", chat + edited), 130);
  for (const char* tenant : {"secret one", ""}) EXPECT_GT(reused_by(rig, tenant, edited), 97);

  for (const std::filesystem::path& file : list_folder(folder.path())) {
    const std::string stored = file.filename().string() + read_file(file, 1 << 24);
    EXPECT_EQ(stored.find("secret"), std::string::npos) << file;
  }
}

class Tenants : public ToyTest {};

TEST_F(Tenants, ARequestNeitherForksNorWaitsForAnotherTenants) {
  Rig rig(runner, tokenizer);
  const Stream running = rig.submit(as_tenant("one", counting(100), 50));
  rig.step(6);
  EXPECT_EQ(reused_by(rig, "two", counting(100)), 0);

  const std::uint64_t before = rig.status().evaluated_tokens;
  std::vector<Stream> together;
  for (const char* tenant : {"one", "two", "one", "two"}) {
    together.push_back(rig.submit(as_tenant(tenant, counting(100, 1))));
  }
  rig.finish();
  EXPECT_EQ(together[1].completion(0).timings.cache_n, 0);
  // Each tenant reads the prompt once. Its second request may repeat the last few tokens.
  EXPECT_GE(rig.status().evaluated_tokens - before, 2U * 100);
  EXPECT_LT(rig.status().evaluated_tokens - before, 2U * 120);
}

TEST_F(Tenants, AllShareOneBudget) {
  // Each entry is 50 bytes of state and 200 of tokens.
  Rig rig(runner, tokenizer, {.cache_bytes = 600});
  for (int tenant = 0; tenant < 20; ++tenant) reused_by(rig, std::to_string(tenant), counting(50));
  EXPECT_EQ(rig.status().cache_entries, 2U);
}

TEST_F(Tenants, SessionsAreTheDefaultTenants) {
  const TempDir folder;
  Rig rig(runner, tokenizer, {.cache_dir = folder / "cache"});
  reused_by(rig, "one", counting(50));
  const std::filesystem::path tenants_file = list_folder(folder / "cache").at(0);
  EXPECT_TRUE(fails_with([&] { rig.store().load_session(tenants_file); }, ErrorKind::invalid_file,
                         {"tenant"}));
  rig.store().save_session(folder / "session", counting(50));
  EXPECT_TRUE(engine::StateFileReader(folder / "session").header().lengths.empty());

  reused_by(rig, "", counting(50));
  rig.store().save_session(folder / "session", counting(50));
  Rig later(runner, tokenizer);
  later.store().load_session(folder / "session");
  EXPECT_EQ(reused_by(later, "one", counting(50)), 0);
  EXPECT_EQ(reused_by(later, "", counting(50)), 49);
}

}  // namespace
}  // namespace lockstep::testing
