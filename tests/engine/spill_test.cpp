// An engine that is never idle moves old prefixes to the cache folder.

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "engine/rig.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

/// An engine in which one request never ends.
class BusyEngine {
 public:
  BusyEngine(model::Runner& runner, const tokenizer::Tokenizer& tokenizer,
             const engine::Options& options)
      : rig(runner, tokenizer, options), endless_(rig.submit(endless_request())) {}

  Completion ask(const Tokens& prompt, const std::string& tenant = "") {
    const Stream stream = rig.submit({.prompt = prompt, .params = exactly(2), .tenant = tenant});
    do {
      const std::uint64_t before = rig.store().written_bytes();
      rig.step();
      largest_write = std::max(largest_write, rig.store().written_bytes() - before);
      peak_state = std::max(peak_state, rig.status().state_bytes);
    } while (rig.status().running > 1);
    EXPECT_EQ(rig.status().running, 1);
    return stream.completion(0);
  }

  int reused(const Tokens& prompt, const std::string& tenant = "") {
    return ask(prompt, tenant).timings.cache_n;
  }

  Rig rig;
  std::uint64_t largest_write = 0;  // of one step
  std::size_t peak_state = 0;

 private:
  static TestRequest endless_request() {
    TestRequest request = {.prompt = {7, 7}, .params = exactly(1'000'000), .tenant = "endless"};
    request.params.n_ctx = 16;
    request.params.ctx_shift = true;
    return request;
  }

  Stream endless_;
};

/// Chats that share nothing, on one kind of state.
struct OldChats {
  static constexpr int kLength = 103;
  static constexpr int kLastMessage = 70;  // where it starts

  OldChats(StateKind kind, int count) : subject(5, kind) {
    subject.set_windows(kind == StateKind::window ? 16 : 0, 0);
    subject.options.max_step_tokens = 32;
    runner = subject.make_runner();
    for (int i = 0; i < count; ++i) {
      Tokens chat = subject.draw_message(kLastMessage - 2) + subject.draw_message(30);
      chat[0] = 2 + i;
      all.push_back(chat + subject.draw_message(2));
    }
    Rig rig(*runner, subject.tokenizer);
    rig.complete(all[0], exactly(2));
    bytes_each = runner->state_bytes();
  }

  Tokens edited(int i) { return first(all[i], kLastMessage + 5) + subject.draw_message(5); }

  Subject subject;
  std::unique_ptr<model::Runner> runner;
  std::vector<Tokens> all;
  std::size_t bytes_each = 0;
};

TEST_P(EachState, WhatABusyEngineEvictsIsFoundAgainWithItsCheckpoints) {
  OldChats chats(GetParam(), 5);
  const std::size_t two = 2 * chats.bytes_each;
  // The last cache cannot hold even one chat, but for the checkpoints of a running request.
  for (engine::Options options :
       {engine::Options{.cache_bytes = two}, engine::Options{.state_bytes = two},
        engine::Options{.cache_bytes = two, .write_ahead_bytes = 1},
        engine::Options{.cache_bytes = chats.bytes_each - 1}}) {
    const TempDir folder;
    options.cache_dir = folder.path();
    BusyEngine busy(*chats.runner, chats.subject.tokenizer, options);
    for (const Tokens& chat : chats.all) EXPECT_EQ(busy.reused(chat), 0);
    EXPECT_EQ(busy.reused(chats.all[0], "another tenant"), 0);
    for (int i = 0; i < 3; ++i) EXPECT_GE(busy.reused(chats.all[i]), OldChats::kLength - 2) << i;
    const Tokens edited = chats.edited(3);
    const Completion found = busy.ask(edited);
    EXPECT_GE(found.timings.cache_n, OldChats::kLastMessage);
    EXPECT_EQ(busy.rig.status().disk_loads, 4U);
    EXPECT_LE(busy.peak_state, options.state_bytes);
    EXPECT_TRUE(same_answer(
        found, cold_answer(*chats.runner, chats.subject.tokenizer, edited, exactly(2))));
  }
}

TEST_P(EachState, ABusyEngineWritesInPiecesAndOnlyWhatItWillSoonEvict) {
  OldChats chats(GetParam(), 9);
  const TempDir folder;
  const engine::Options options = {.cache_bytes = 6 * chats.bytes_each,
                                   .cache_dir = folder / "busy",
                                   .write_ahead_bytes = chats.bytes_each / 101};
  BusyEngine busy(*chats.runner, chats.subject.tokenizer, options);
  busy.ask(chats.all[0]);
  busy.rig.step(5);
  EXPECT_EQ(busy.rig.store().written_bytes(), 0U);
  for (int i = 1; i < 9; ++i) busy.ask(chats.all[i]);
  EXPECT_GT(busy.rig.status().evictions, 0U);
  EXPECT_LE(busy.largest_write, (8 + 32) * options.write_ahead_bytes);

  // The pieces make up the file that one write would.
  Rig(*chats.runner, chats.subject.tokenizer, {.cache_dir = folder / "idle"})
      .complete(chats.all[0], exactly(2));
  const std::filesystem::path whole = list_folder(folder / "idle").at(0);
  EXPECT_TRUE(read_file(whole, 1 << 24) == read_file(folder / "busy" / whole.filename(), 1 << 24));
}

TEST_P(EachState, AnIdleEngineGoesOnWithAFileAndClearingGivesItUp) {
  OldChats chats(GetParam(), 2);
  const TempDir folder;
  BusyEngine busy(*chats.runner, chats.subject.tokenizer,
                  {.cache_bytes = chats.bytes_each * 3 / 2 + 4096,
                   .cache_dir = folder.path(),
                   .write_ahead_bytes = 1});
  engine::StateStore& store = busy.rig.store();
  busy.ask(chats.all[0]);
  busy.rig.step(2);
  EXPECT_GT(store.written_bytes(), 0U);
  store.save_one();
  EXPECT_FALSE(store.has_unsaved());
  const std::uint64_t one_file = store.written_bytes();
  EXPECT_LT(one_file, std::filesystem::file_size(list_folder(folder.path()).at(0)));

  store.clear();
  const std::size_t running_bytes = chats.runner->state_bytes();
  busy.ask(chats.all[1]);
  busy.rig.step(2);
  EXPECT_GT(store.written_bytes(), one_file);
  store.clear();
  EXPECT_EQ(chats.runner->state_bytes(), running_bytes);
  EXPECT_EQ(list_folder(folder.path()).size(), 1U);
}

class Spilling : public ToyTest {
 protected:
  std::size_t files() const { return list_folder(options.cache_dir).size(); }

  const TempDir folder;
  engine::Options options = {.cache_bytes = 1, .cache_dir = folder / "cache"};
};

TEST_F(Spilling, AFewTokensAreNotWorthAFile) {
  runner.script = counting(200);  // so that each text goes on from the answer before it
  BusyEngine busy(runner, tokenizer, options);
  busy.ask(counting(20));
  EXPECT_EQ(files(), 0U);
  busy.ask(counting(100));
  const std::uint64_t written = busy.rig.store().written_bytes();
  for (const int length : {100, 60, 120}) {
    EXPECT_EQ(busy.reused(counting(length)), std::min(length - 1, 101));
  }
  EXPECT_EQ(busy.rig.store().written_bytes(), written);
  busy.ask(counting(140));
  EXPECT_EQ(busy.reused(counting(141)), 140);
  EXPECT_EQ(files(), 1U);
}

TEST_F(Spilling, TheLimitOnEntriesSpillsToo) {
  options.cache_bytes = 1 << 20;
  BusyEngine busy(runner, tokenizer, options);
  busy.ask(counting(40));
  for (Token i = 0; i < Token{engine::PrefixCache::kMaxEntries}; ++i) {
    const Tokens tokens = {100 + i / 100, i % 100};
    engine::State state(runner);
    const model::Feed feed = {.sequence = state.id(), .tokens = tokens, .outputs = 0};
    runner.step({&feed, 1});
    busy.rig.store().keep_finished({model::kNoSalt, tokens}, std::move(state));
  }
  EXPECT_EQ(busy.rig.status().cache_entries, engine::PrefixCache::kMaxEntries);
  EXPECT_EQ(busy.reused(counting(40)), 39);
  EXPECT_EQ(files(), 1U);
}

TEST_F(Spilling, TheFolderKeepsToItsLimitAndAFailingDiskFailsNoRequest) {
  options.cache_dir_bytes = 1800;  // two files of 100 tokens, and none of 240
  BusyEngine busy(runner, tokenizer, options);
  const auto is_right = [&](const Tokens& tokens) {
    return same_answer(busy.ask(tokens), cold_answer(runner, tokenizer, tokens, exactly(2)));
  };
  for (int start = 0; start < 4; ++start) busy.ask(counting(100, start));
  const std::vector<std::filesystem::path> kept = list_folder(options.cache_dir);
  EXPECT_EQ(kept.size(), 2U);
  EXPECT_TRUE(is_right(counting(240, 9)));

  runner.before_save = [](const model::StateWriter&) { fail(ErrorKind::io, "the disk is full"); };
  EXPECT_TRUE(is_right(counting(100, 5)));
  EXPECT_EQ(list_folder(options.cache_dir), kept);
  runner.before_save = nullptr;
  std::filesystem::remove_all(options.cache_dir);
  EXPECT_TRUE(is_right(counting(100, 6)));
  EXPECT_EQ(busy.rig.status().cache_entries, 0U);
}

}  // namespace
}  // namespace lockstep::testing
