// Never computing a prefix twice: in memory, in the cache folder and in sessions.

#include "engine/cache/prefix_cache.h"
#include "engine/rig.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/system.h"

namespace lockstep::testing {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> files_in(const fs::path& folder) {
  return {fs::directory_iterator(folder), fs::directory_iterator()};
}

std::string bytes_of(const fs::path& path) { return read_file(path, 1 << 24); }

/// An engine with a cache, each of whose answers is held to a cold one's.
struct Checked {
  Checked(Subject& model, const engine::Options& options = {})
      : subject(model), runner(model.make_runner()), rig(*runner, model.tokenizer, options) {}

  Completion ask(const Tokens& prompt, int count = 4) {
    const Completion found = rig.complete(prompt, exactly(count));
    EXPECT_TRUE(
        same_answer(found, cold_answer(*runner, subject.tokenizer, prompt, exactly(count))));
    return found;
  }

  Subject& subject;
  std::unique_ptr<model::Runner> runner;
  Rig rig;
};

TEST_P(EachState, AChatTurnReadsOnlyTheLastReplyAndTheNewMessage) {
  constexpr int kReply = 24;
  constexpr int kMessage = 30;
  Subject subject(1, GetParam());
  subject.set_context(4000);
  const auto runner = subject.make_runner();
  const Tokens opening = subject.draw_message(2);
  for (const auto& [history, kept_of_reply] : {std::pair(20, kReply), {20, 9}, {2000, 9}}) {
    Rig rig(*runner, subject.tokenizer);
    Tokens chat = subject.draw_message(history);
    Completion reply;
    for (int turn = 0; turn < (history < 100 ? 20 : 3); ++turn) {
      // A template may take the thinking out of earlier replies.
      if (turn > 0) chat = chat + std::span(reply.tokens).last(kept_of_reply);
      chat = chat + subject.draw_message(kMessage - 1) + opening;
      reply = rig.complete(chat, exactly(kReply));
      EXPECT_TRUE(turn == 0 || reply.timings.prompt_n <= kReply + kMessage + 8)
          << reply.timings.prompt_n << " tokens in turn " << turn;
      rig.complete(subject.draw_message(5), exactly(1));  // somebody else's
    }
    if (history > 100) continue;
    EXPECT_TRUE(same_answer(reply, cold_answer(*runner, subject.tokenizer, chat, exactly(kReply))));
    EXPECT_LE(rig.complete(chat, exactly(1, 2)).timings.prompt_n, 3) << "regenerating";
    chat[chat.size() - 10] ^= 1;
    EXPECT_LE(rig.complete(chat, exactly(1)).timings.prompt_n, kMessage + 3) << "editing";
  }
}

TEST_P(EachState, AlternatingAndCancelledPromptsNeverSeeAnothersTokens) {
  Subject subject(2, GetParam());
  subject.options.max_step_tokens = 8;
  const auto runner = subject.make_runner();
  const Tokens shared = subject.draw_text(70);
  const Tokens with_a = shared + subject.draw_text(10);
  const Tokens prompts[] = {with_a, shared + subject.draw_text(10), with_a, shared, shared};
  std::vector<Completion> expected;
  for (const Tokens& prompt : prompts) {
    expected.push_back(cold_answer(*runner, subject.tokenizer, prompt, exactly(3)));
  }
  Rig rig(*runner, subject.tokenizer);
  for (int i = 0; i < 250; ++i) {
    Stream stream = rig.submit({prompts[i % 5], exactly(3)});
    rig.step(subject.draws.between(0, 3));
    if (subject.draws.between(0, 3) == 0) stream.cancel();
    rig.finish();
    if (stream.completion(0).stop_reason == StopReason::cancelled) continue;
    ASSERT_TRUE(same_answer(stream.completion(0), expected[i % 5])) << i;
    EXPECT_TRUE(i < 50 || stream.completion(0).timings.prompt_n <= 12) << i;
  }
}

TEST_P(EachState, APromptMayPartFromACachedOneAnywhere) {
  Subject subject(4, GetParam());
  subject.set_windows(GetParam() == StateKind::window ? 16 : 0, 0);
  const Tokens cached = subject.draw_text(100);
  for (const int shared : {15, 16, 17, 40, 99}) {
    Checked engine(subject);
    engine.rig.complete(cached, exactly(1));
    const Completion found = engine.ask(first(cached, shared) + subject.draw_message(5));
    EXPECT_TRUE(GetParam() != StateKind::attention || found.timings.cache_n == shared);
  }
}

TEST_P(EachState, ReuseAfterARestartIsAsGoodAsBefore) {
  Subject subject(5, GetParam());
  subject.set_windows(GetParam() == StateKind::window ? 16 : 0, 0);
  Tokens chat;
  for (int i = 0; i < 5; ++i) chat = chat + subject.draw_message(98);
  chat = chat + subject.draw_message(2);
  const Tokens edited = first(chat, 420) + subject.draw_message(9);
  const TempDir folder;
  const engine::Options with_folder = {.cache_dir = folder / "cache"};
  int reused = 0;
  std::size_t held_bytes = 0;
  {
    Checked before(subject, with_folder);
    const Tokens all = chat + before.ask(chat).tokens;
    held_bytes = before.runner->state_bytes();
    before.rig.store().save_session(folder / "session", all);
    fs::copy(folder / "cache", folder / "as saved");
    reused = before.ask(edited).timings.cache_n;
  }
  EXPECT_GE(reused, 397);
  EXPECT_EQ(Checked(subject, {.cache_dir = folder / "as saved"}).ask(edited).timings.cache_n,
            reused);

  Checked after(subject);
  EXPECT_TRUE(engine::starts_with(after.rig.store().load_session(folder / "session"), chat));
  EXPECT_LE(after.runner->state_bytes(), held_bytes);
  EXPECT_EQ(after.ask(edited).timings.cache_n, reused);

  Subject other(6, GetParam());
  Checked stranger(other, with_folder);
  EXPECT_TRUE(fails_with([&] { stranger.rig.store().load_session(folder / "session"); },
                         ErrorKind::invalid_file, {"another model"}));
  EXPECT_EQ(stranger.ask(counting(20)).timings.cache_n, 0);
}

// Nothing waits for the disk, so after a power cut any sector may be missing, zero or a stale one.
TEST_P(EachState, AFileThatAPowerCutToreIsAMissAndIsReplaced) {
  constexpr std::size_t kSector = 512;
  Subject subject(7, GetParam());
  const auto runner = subject.make_runner();
  const Tokens prompt = subject.draw_message(12) + subject.draw_message(2);
  const TempDir folder;
  const auto ask = [&](const Tokens& tokens, std::string_view cache) {
    return Rig(*runner, subject.tokenizer, {.cache_dir = folder / cache})
        .complete(tokens, exactly(1));
  };
  const Completion expected = ask(prompt, "cache");
  ask(subject.draw_message(12) + subject.draw_message(2), "other");
  const fs::path name = "cache" / files_in(folder / "cache").at(0).filename();
  const std::string whole = bytes_of(folder.path() / name);
  const std::string stale = bytes_of(files_in(folder / "other").at(0));
  ASSERT_EQ(stale.size(), whole.size());

  // A page's unused positions are zero in both files, so it takes sectors that differ.
  std::vector<std::size_t> places;
  for (std::size_t at = 0; at + kSector <= whole.size(); at += kSector) {
    const std::string sector = whole.substr(at, kSector);
    if (sector != stale.substr(at, kSector) && sector != std::string(kSector, '\0')) {
      places.push_back(at);
    }
  }
  ASSERT_GT(places.size(), 2U);
  for (const std::size_t at : {places.front(), places[places.size() / 2], places.back()}) {
    for (const std::string& torn :
         {whole.substr(0, at), std::string(whole).replace(at, kSector, kSector, '\0'),
          std::string(whole).replace(at, kSector, stale, at, kSector)}) {
      folder.write(name.string(), torn);
      const Completion found = ask(prompt, "cache");
      EXPECT_EQ(found.timings.cache_n, 0) << at;
      EXPECT_TRUE(same_answer(found, expected)) << at;
      EXPECT_GT(ask(prompt, "cache").timings.cache_n, 0) << at;
    }
  }
}

class Caching : public ToyTest {
 protected:
  /// What a new engine reuses of these tokens.
  int reused(const Tokens& tokens, const engine::Options& options) {
    return Rig(runner, tokenizer, options).complete(tokens, exactly(1)).timings.cache_n;
  }

  const TempDir folder;
  const engine::Options with_folder = {.cache_dir = folder / "cache"};
};

TEST_F(Caching, CheckpointsFollowMessagesOrElseAnInterval) {
  using Lengths = std::vector<int>;
  const auto plan = [&](const Tokens& tokens, int resume,
                        const engine::CheckpointOptions& options) {
    return engine::plan_checkpoints(tokenizer, {model::kNoSalt, tokens}, resume, resume, options);
  };
  const auto message = [&](int size) {
    return Tokens{id("<|turn|>"), id("\n")} + Tokens(size - 2, id("a"));
  };
  const Tokens chat =
      message(100) + message(100) + message(20) + message(80) + message(20) + message(3);
  EXPECT_EQ(engine::message_boundaries(tokenizer, chat), (Lengths{2, 102, 202, 222, 302, 322}));
  EXPECT_EQ(plan(chat, 0, {}), (Lengths{102, 202, 302, 322}));
  EXPECT_EQ(plan(chat, 0, {.max_count = 3}), (Lengths{102, 302, 322}));
  EXPECT_EQ(plan(chat, 250, {}), (Lengths{250, 302, 322}));
  EXPECT_EQ(plan(chat, 0, {.max_bytes = 0}), Lengths());
  EXPECT_EQ(plan(Tokens(600, id("a")), 0, {}), (Lengths{256, 512, 568}));
  EXPECT_EQ(plan(Tokens(600, id("a")), 0, {.fallback_interval = 0}), Lengths());
}

TEST_F(Caching, TheLeastRecentlyUsedPrefixGoesFirst) {
  // Each entry is 50 bytes of state and 200 of tokens.
  Rig rig(runner, tokenizer, {.cache_bytes = 600});
  const auto cached = [&](int start) {
    return rig.complete(counting(50, start), exactly(1)).timings.cache_n;
  };
  EXPECT_EQ((std::vector{cached(0), cached(1), cached(0), cached(2), cached(0), cached(1)}),
            (std::vector{0, 0, 49, 0, 49, 0}));
  const Params unshared = {.n_predict = 1, .cache_prompt = false};
  EXPECT_EQ(rig.complete(counting(50, 1), unshared).timings.cache_n, 0);
}

TEST_F(Caching, TheFolderIsPrivateAndKeepsToItsLimit) {
  engine::Options options = with_folder;
  options.cache_dir_bytes = 2000;  // two files of 100 tokens
  for (int start = 0; start < 3; ++start) {
    EXPECT_EQ(reused(counting(100, start), options), 0);
    if (start == 0) folder.write("cache/notes.txt", std::string(5000, 'x'));
    for (const fs::path& file : files_in(options.cache_dir)) {
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::seconds(5));
    }
  }
  EXPECT_TRUE(is_private(options.cache_dir));
  EXPECT_TRUE(fs::remove(folder / "cache/notes.txt"));
  ASSERT_EQ(files_in(options.cache_dir).size(), 2U);
  EXPECT_TRUE(is_private(files_in(options.cache_dir)[0]));
  EXPECT_EQ(reused(counting(100, 2), options), 99);
  EXPECT_EQ(reused(counting(100, 0), options), 0);
}

TEST_F(Caching, ADamagedEntryIsAMissAndIsReplaced) {
  reused(counting(100), with_folder);
  const fs::path file = files_in(with_folder.cache_dir).at(0);
  const std::string whole = bytes_of(file);
  for (const std::size_t size : {std::size_t{0}, std::size_t{40}, whole.size() - 1}) {
    fs::resize_file(file, size);
    EXPECT_EQ(reused(counting(100), with_folder), 0);
    EXPECT_EQ(bytes_of(file), whole);
  }
  Rig rig(runner, tokenizer, with_folder);
  fs::remove_all(with_folder.cache_dir);
  EXPECT_EQ(rig.complete(counting(100), exactly(2)).tokens.size(), 2U);
}

TEST_F(Caching, TheCommittedSessionIsStillRead) {
  const fs::path committed = fixture("engine/session-v1.lockstep-state");
  engine::StateFileReader file(committed);
  EXPECT_EQ(file.header().lengths, (std::vector{12, 5}));
  EXPECT_EQ(file.read_states(runner).size(), 2U);

  // Its arithmetic is that of no release, so its tokens are evaluated again.
  Rig rig(runner, tokenizer);
  EXPECT_EQ(rig.store().load_session(committed), counting(13));
  EXPECT_EQ(rig.complete(counting(13), exactly(1)).timings.cache_n, 0);
}

TEST_F(Caching, AnyDamageToASessionIsAnErrorThatChangesNothing) {
  Rig rig(runner, tokenizer);
  rig.complete(counting(12), exactly(1));
  rig.store().save_session(folder / "good", counting(12));
  rig.store().memory().clear();
  const std::string whole = bytes_of(folder / "good");
  const auto load = [&](const std::string& bytes) {
    fs::remove(folder / "bad");
    rig.store().load_session(folder.write("bad", bytes));
  };
  for (std::size_t at = 0; at < whole.size(); ++at) {
    std::string flipped = whole;
    flipped[at] ^= 4;
    EXPECT_THROW(load(flipped), Error) << at;
    EXPECT_TRUE(fails_with([&] { load(whole.substr(0, at)); }, ErrorKind::invalid_file, {"bad"}));
  }
  EXPECT_THROW(load(whole + "x"), Error);
  EXPECT_EQ(runner.state_bytes(), 0U);
  load(whole);
  EXPECT_EQ(rig.complete(counting(13), exactly(1)).timings.cache_n, 12);
}

TEST_F(Caching, ASessionReplacesOnlyAStateFile) {
  Rig rig(runner, tokenizer);
  const fs::path notes = folder.write("notes.txt", "my notes");
  EXPECT_TRUE(fails_with([&] { rig.store().save_session(notes, counting(5)); },
                         ErrorKind::invalid_argument, {"notes.txt", "not a Lockstep state file"}));
  EXPECT_EQ(bytes_of(notes), "my notes");
  const fs::path lookalike = folder.write("lookalike.txt", "LOCKSTAT is how such a file starts");
  EXPECT_THROW(rig.store().save_session(lookalike, counting(5)), Error);
  for (const int length : {5, 6}) rig.store().save_session(folder / "session", counting(length));
  EXPECT_EQ(rig.store().load_session(folder / "session"), counting(6));
}

TEST_F(Caching, BeingKilledWhileSavingLeavesTheEarlierStateWhole) {
  const fs::path shared = share_with_death_tests(folder.path());
  const engine::Options options = {.cache_dir = shared / "cache"};
  Rig rig(runner, tokenizer, options);
  rig.complete(counting(50), exactly(1));
  rig.store().save_session(shared / "session", counting(50));
  runner.before_save = [](const model::StateWriter& write) {
    write(std::vector<std::byte>(3 << 20));  // enough to reach the file
    kill_process();
  };
  EXPECT_EXIT(rig.store().save_session(shared / "session", counting(60)), was_killed, "");
  EXPECT_EXIT(rig.complete(counting(60), exactly(1)), was_killed, "");
  runner.before_save = nullptr;
  EXPECT_EQ(Rig(runner, tokenizer).store().load_session(shared / "session"), counting(50));
  EXPECT_EQ(reused(counting(60), options), 50);
}

}  // namespace
}  // namespace lockstep::testing
