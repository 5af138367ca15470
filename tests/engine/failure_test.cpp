// Whatever fails, a call gives the right answer or a typed error, and the next one is served.
// The sweeps here fail each allocation in turn, and can see the runner's sequences. tests/faults
// does the same through the public API, and also fails file calls and thread starts.

#include "base/error.h"
#include "drafting/auto_drafter.h"
#include "engine/allocations.h"
#include "engine/generator.h"
#include "engine/rig.h"
#include "lockstep/branches.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

/// Runs an action with one allocation failing, and says whether it returned.
using Attempt = std::function<bool(const std::function<void()>&)>;

/// Calls `scenario` until each allocation of its one attempt has failed: on this thread and on the
/// engine's, once alone and once with all that follow. The action itself must not allocate.
void fail_each_allocation(const std::function<void(const Attempt&)>& scenario) {
  if (!FailingAllocation::is_possible()) GTEST_SKIP() << "a sanitizer has replaced operator new";
  using enum FailingAllocation::Thread;
  int errors = 0;
  for (const auto thread : {this_one, others}) {
    for (const bool lasts : {false, true}) {
      std::size_t index = 0;
      do {
        SCOPED_TRACE(fmt::format("allocation {} of {}{}", index,
                                 thread == others ? "the engine" : "the caller",
                                 lasts ? " and all after it" : ""));
        scenario([&](const std::function<void()>& action) {
          try {
            const FailingAllocation failing(thread, index, lasts);
            action();
            return true;
          } catch (const Error& error) {
            EXPECT_EQ(error.kind(), ErrorKind::out_of_memory) << error.what();
            ++errors;
            return false;
          }
        });
        ++index;
      } while (FailingAllocation::has_struck() && !::testing::Test::HasFailure());
    }
  }
  EXPECT_GT(errors, 0);
}

/// Reads the stream to its end. Returns how many tokens its events held.
std::size_t drain(Stream& stream) {
  std::size_t tokens = 0;
  while (const std::optional<Event> event = stream.next()) tokens += event->tokens.size();
  return tokens;
}

void expect_same_choices(const Result& found, const Result& expected) {
  for (std::size_t i = 0; i < expected.choices.size(); ++i) {
    EXPECT_TRUE(same_answer(found.choices.at(i), expected.choices[i]));
  }
}

/// Waits until the engine has dropped its requests and written its files, and empties its cache.
void settle(engine::Generator& generator) {
  for (bool busy = true; busy;) {
    const engine::Generator::Lock turn(generator);
    const Status status = generator.status();
    busy = status.running + status.waiting > 0 || turn.store().has_unsaved();
  }
  generator.clear_cache();
}

/// Fails each allocation of one request. The same request must then be served in full.
void sweep_request(engine::Generator& generator, const TestRequest& request,
                   const std::function<void()>& between_trials) {
  const Result expected = submit(generator, request).result();
  fail_each_allocation([&](const Attempt& attempt) {
    settle(generator);
    between_trials();
    TestRequest copy = request;
    std::optional<Stream> stream;
    std::size_t streamed = 0;
    const bool succeeded = attempt([&] {
      stream = submit(generator, std::move(copy));
      streamed = drain(*stream);
      while (engine::Generator::Lock(generator).store().has_unsaved()) continue;
    });
    if (succeeded) {
      expect_same_choices(stream->result(), expected);
      EXPECT_EQ(streamed, expected.choices.size() * expected.choices[0].tokens.size());
    }
    stream.reset();
    expect_same_choices(submit(generator, request).result(), expected);
  });
}

class Failures : public ToyTest {
 protected:
  std::unique_ptr<ToyRunner> make_runner() const {
    return std::make_unique<ToyRunner>(runner.caps().vocabulary_size);
  }

  const TempDir folder;
  const engine::Options with_folder = {.cache_dir = folder / "cache"};
};

TEST_F(Failures, EachAllocationOfARequestWithDraftsAndACacheFolder) {
  Rig(runner, tokenizer, with_folder).complete(counting(20), exactly(1));
  const std::filesystem::path earlier = list_folder(with_folder.cache_dir).at(0);
  std::filesystem::copy(earlier, folder / "earlier");

  auto target = make_runner();
  auto draft = make_runner();
  const ToyRunner* runners[] = {target.get(), draft.get()};
  auto drafter = drafting::make_drafter(*target, tokenizer, {.draft_model = std::move(draft)});
  engine::Generator generator(std::move(target), tokenizer, with_folder, std::move(drafter));
  Params params = exactly(4);
  params.draft = DraftMode::model;
  params.speculative_n_min = 1;
  params.temperature = 0;  // Both choices then say the same, and leave one file.
  params.n_choices = 2;
  sweep_request(generator, {counting(30), params}, [&] {
    EXPECT_EQ(runners[0]->sequence_count(), 0U);
    EXPECT_LE(runners[1]->sequence_count(), 1U) << "the draft model keeps its last state";
    for (const auto& file : list_folder(with_folder.cache_dir)) {
      EXPECT_NO_THROW(engine::StateFileReader(file).read_states(runner)) << file;
      std::filesystem::remove(file);
    }
    std::filesystem::create_hard_link(folder / "earlier", earlier);
  });
  EXPECT_GT(generator.status().disk_loads, 0U);
  EXPECT_GT(generator.status().accepted_tokens, 0U);
}

TEST(RecurrentFailures, EachAllocationOfARequestWithCheckpointsBansAndHistory) {
  Subject subject(2, StateKind::recurrent);
  auto runner = subject.make_runner();
  auto drafter =
      drafting::make_drafter(*runner, subject.tokenizer, {.shared_history_bytes = 1 << 20});
  engine::Generator generator(std::move(runner), subject.tokenizer, {}, std::move(drafter));
  TestRequest request = {subject.draw_message(3) + subject.draw_message(2), exactly(4)};
  request.params.banned_strings = {"pppp"};
  sweep_request(generator, request, [&] { EXPECT_EQ(generator.status().state_bytes, 0U); });
}

TEST_F(Failures, EachAllocationOfSavingAndLoadingASession) {
  engine::Generator generator(make_runner(), tokenizer);
  const Tokens tokens = counting(20);
  const Completion expected = cold_answer(runner, tokenizer, counting(25), exactly(2));
  const std::filesystem::path path = folder / "session";
  fail_each_allocation([&](const Attempt& attempt) {
    generator.save_session(path, counting(3));
    submit(generator, {tokens, exactly(1)}).result();
    bool saved = false;
    attempt([&] {
      generator.save_session(path, tokens);
      saved = true;
      generator.clear_cache();
      generator.load_session(path);
    });
    EXPECT_TRUE(same_answer(submit(generator, {counting(25), exactly(2)}).completion(0), expected));
    EXPECT_EQ(generator.load_session(path), saved ? tokens : counting(3));
    EXPECT_EQ(list_folder(folder.path()).size(), 1U);
    settle(generator);
    EXPECT_EQ(generator.status().state_bytes, 0U);
  });
}

TEST(BranchFailures, AfterEachAllocationABranchsStateStillMatchesItsTokens) {
  Subject subject(3, StateKind::recurrent);
  const auto generator =
      std::make_shared<engine::Generator>(subject.make_runner(), subject.tokenizer);
  const auto plain = subject.make_runner();
  const Tokens text(4, subject.id("a"));
  fail_each_allocation([&](const Attempt& attempt) {
    EXPECT_EQ(generator->status().state_bytes, 0U);
    Branches set(generator);
    const Branch root = set.create();
    set.decode(root, text);
    set.start_sampling(root, {.grammar = R"(root ::= "a"*)"});
    attempt([&] {
      const Branch child = set.fork(root);
      const BranchRun runs[] = {{child, text}, {root, text}};
      set.scatter(runs);
      set.rewind(root, 6);
      set.prune_subtree(child);
    });
    EXPECT_EQ(set.size(), 1 + set.children(root).size());
    set.decode(root, text[0]);
    EXPECT_EQ(bits_of(set.logits(root)), plain_logit_bits(*plain, set.tokens(root)).back());
  });
}

TEST_F(Failures, AChangedModelFailsTheRequestsThatReadItAndStoresNothingOfThem) {
  constexpr Token kChangedRow = 200;
  const Completion expected = cold_answer(runner, tokenizer, prompt, exactly(9));
  const auto report_change = [] { fail(ErrorKind::io, "the model has changed"); };
  const auto drafter = drafting::make_drafter(runner, tokenizer);
  Rig rig(runner, tokenizer, with_folder, drafter.get());
  runner.before_step = [&](std::span<const model::Feed> feeds) {
    for (const model::Feed& feed : feeds) {
      if (std::ranges::count(feed.tokens, kChangedRow) > 0) report_change();
    }
  };
  const Stream good = rig.submit({prompt, exactly(9)});
  const Stream bad = rig.submit({counting(50) + Tokens{kChangedRow, 1}, exactly(9)});
  rig.finish();
  EXPECT_TRUE(same_answer(good.completion(0), expected));
  EXPECT_TRUE(fails_with([&] { bad.result(); }, ErrorKind::io, {"has changed"}));
  EXPECT_EQ(rig.complete(counting(50), exactly(1)).timings.cache_n, 0) << "in memory or on disk";

  // Only its draft has the changed row, so this request is served without drafts.
  const Tokens known = {expected.tokens[0], kChangedRow};
  EXPECT_TRUE(same_answer(rig.run({prompt, exactly(9), false, {known}}).choices[0], expected));
}

TEST_F(Failures, AModelThatCannotNameItselfWritesNothingAndRemovesNothing) {
  Rig rig(runner, tokenizer, with_folder);
  rig.complete(counting(50), exactly(1));
  rig.store().save_session(folder / "session", counting(50));
  rig.store().memory().clear();
  const std::vector<std::filesystem::path> files = list_folder(with_folder.cache_dir);

  runner.before_identity = [] { fail(ErrorKind::invalid_file, "the model has changed"); };
  EXPECT_EQ(rig.complete(counting(60), exactly(1)).timings.cache_n, 50);
  EXPECT_EQ(list_folder(with_folder.cache_dir), files);
  EXPECT_TRUE(fails_with([&] { rig.store().save_session(folder / "session", counting(60)); },
                         ErrorKind::invalid_file, {"has changed"}));
  runner.before_identity = nullptr;
  EXPECT_EQ(rig.store().load_session(folder / "session"), counting(50));
}

}  // namespace
}  // namespace lockstep::testing
