// A trained drafter's state: what it costs a sequence, and how it is cut, saved and loaded.

#include "engine/cache/state_file.h"
#include "engine/rig.h"
#include "native/random_drafter.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

constexpr auto kTrained = model::DraftPath::Kind::drafter;

class DrafterState : public ::testing::Test {
 protected:
  std::unique_ptr<model::Runner> runner_with(DrafterKind kind, std::uint64_t seed = 1) const {
    RandomModel model = subject;
    add_drafter(model, kind, seed);
    return model.make_runner();
  }

  engine::State read(model::Runner& runner, std::size_t count) const {
    engine::State state(runner);
    const model::Feed feed{.sequence = state.id(), .tokens = std::span(prompt).first(count)};
    runner.step({&feed, 1});
    return state;
  }

  void save(model::Runner& runner, const std::filesystem::path& path) const {
    Rig rig(runner, subject.tokenizer);
    rig.complete(prompt, exactly(1));
    rig.store().save_session(path, prompt);
  }

  Subject subject{0, StateKind::attention};
  const Tokens prompt = counting(40);
  const TempDir folder;
};

TEST_F(DrafterState, LeavesTheModelsIdentityAndCutsAsTheyWere) {
  const auto plain = subject.make_runner();
  for (const DrafterKind kind : kDrafterKinds) {
    const auto runner = runner_with(kind);
    EXPECT_EQ(runner->identity(), plain->identity());
    EXPECT_TRUE(runner->caps().cuts_anywhere);
    engine::State state = read(*runner, 40);
    EXPECT_EQ(state.truncate(7), 7);
    EXPECT_FALSE(drafted_bits(*runner, state.id(), kTrained).empty());
  }
}

TEST_F(DrafterState, ADraftCopiesNoPageOfTheModels) {
  const auto plain = subject.make_runner();
  const engine::State alone = read(*plain, 20);
  for (const DrafterKind kind : kDrafterKinds) {
    const auto runner = runner_with(kind);
    const engine::State state = read(*runner, 20);
    const std::size_t drafters = runner->state_bytes() - plain->state_bytes();
    const engine::State fork = state.fork();
    const model::Feed feed{.sequence = fork.id(), .tokens = std::span(prompt).first(1)};
    runner->draft_step({&feed, 1}, {kTrained});
    EXPECT_EQ(fork.exclusive_bytes(), drafters);
  }
}

TEST_F(DrafterState, ADetachedHeadGivesTheLogitsOfTheModelsOwn) {
  subject.options.key_type = subject.options.value_type = formats::TensorType::f16;
  subject.add_draft_head();
  subject.blueprint.drafter = model::detach_draft_head(subject.blueprint);
  const auto runner = subject.make_runner();
  const engine::State state = read(*runner, 40);
  EXPECT_EQ(drafted_bits(*runner, state.id(), kTrained),
            drafted_bits(*runner, state.id(), model::DraftPath::Kind::mtp_head));
}

TEST_F(DrafterState, ASessionOpensWithAnyDrafterOrNone) {
  const auto plain = subject.make_runner();
  const auto eagle = runner_with(DrafterKind::eagle3);
  const auto other = runner_with(DrafterKind::eagle3, 2);
  const auto dflash = runner_with(DrafterKind::dflash);
  const Tokens longer = counting(41);
  const Completion expected = cold_answer(*plain, subject.tokenizer, longer, exactly(5));
  for (model::Runner* writer : {plain.get(), eagle.get(), dflash.get()}) {
    save(*writer, folder / "session");
    for (model::Runner* reader : {plain.get(), eagle.get(), other.get(), dflash.get()}) {
      Rig rig(*reader, subject.tokenizer);
      rig.store().load_session(folder / "session");
      const Completion found = rig.complete(longer, exactly(5));
      EXPECT_TRUE(same_answer(found, expected));
      EXPECT_EQ(found.timings.cache_n, 40);
    }
  }
}

TEST_F(DrafterState, TheCommittedSessionRestoresItsDrafter) {
  const auto draft_after_loading = [](model::Runner& runner) {
    engine::StateFileReader file(fixture("engine/session-v2.lockstep-state"));
    EXPECT_EQ(file.header().identity, runner.identity());
    return drafted_bits(runner, file.read_states(runner).front().id(), kTrained);
  };
  const auto same = runner_with(DrafterKind::eagle3);
  EXPECT_EQ(draft_after_loading(*same), drafted_bits(*same, read(*same, 40).id(), kTrained));
  const auto other = runner_with(DrafterKind::eagle3, 2);
  EXPECT_NE(draft_after_loading(*other), drafted_bits(*other, read(*other, 40).id(), kTrained));
}

TEST_F(DrafterState, TheModelGoesOnIfTheDraftersTableCannotBeRead) {
  const auto plain = subject.make_runner();
  model::TrainedDrafter broken = *RandomDrafter(subject.blueprint, 1).draw(DrafterKind::eagle3);
  broken.network.token_embedding.read = [](std::size_t, std::size_t, std::byte*) {
    throw Error(ErrorKind::invalid_file, "the drafter is cut short");
  };
  subject.blueprint.drafter = std::make_shared<model::TrainedDrafter>(broken);
  const auto runner = subject.make_runner();
  EXPECT_TRUE(same_answer(cold_answer(*runner, subject.tokenizer, prompt, exactly(5)),
                          cold_answer(*plain, subject.tokenizer, prompt, exactly(5))));
  EXPECT_TRUE(fails_with([&] { drafted_bits(*runner, read(*runner, 9).id(), kTrained); },
                         ErrorKind::invalid_file, {"cut short"}));
}

}  // namespace
}  // namespace lockstep::testing
