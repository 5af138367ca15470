// The cache folder when it is large, or shared by engines that run at the same time.

#include "engine/allocations.h"
#include "engine/rig.h"
#include "os/folder_watcher.h"
#include "support/files.h"
#include "support/system.h"

namespace lockstep::testing {
namespace {

class SharedFolder : public ToyTest {
 protected:
  /// A different text for each number, whose first token already differs from its neighbours'.
  static Tokens text_number(int number) {
    return Tokens{number % 100, number / 100} + counting(98);
  }

  static int cached_of(Rig& rig, const Tokens& tokens) {
    return rig.complete(tokens, exactly(1)).timings.cache_n;
  }

  std::uint64_t folder_bytes() const {
    std::uint64_t bytes = 0;
    for (const auto& file : list_folder(options.cache_dir))
      bytes += std::filesystem::file_size(file);
    return bytes;
  }

  /// Copies the folder's first file under many names, which is quicker than writing as many.
  void add_copies(int count) {
    const std::filesystem::path original = list_folder(options.cache_dir).at(0);
    for (int i = 0; i < count; ++i) {
      std::filesystem::path copy = original;
      copy.replace_extension(std::to_string(copies_++) + original.extension().string());
      std::filesystem::create_hard_link(original, copy);
    }
  }

  void make_all_older() const {
    for (const auto& file : list_folder(options.cache_dir)) {
      last_write_time(file, last_write_time(file) - std::chrono::seconds(5));
    }
  }

  const TempDir folder;
  engine::Options options = {.cache_dir = folder / "cache"};

 private:
  int copies_ = 0;
};

TEST_F(SharedFolder, ARequestDoesNoMoreWorkAmongTwentyTimesTheFiles) {
  if (!reports_folder_changes()) GTEST_SKIP() << "this system reports no changes";
  Rig writer(runner, tokenizer, options);
  cached_of(writer, text_number(0));
  // Looking at a file allocates its path, so allocations count the files that are looked at.
  const auto allocations_for = [&](int number) {
    Rig rig(runner, tokenizer, options);
    return count_allocations([&] {
      EXPECT_EQ(cached_of(rig, text_number(number)), 0);
      cached_of(writer, text_number(number + 1));
      EXPECT_EQ(cached_of(rig, text_number(number + 1)), 99);
    });
  };
  add_copies(100);
  cached_of(writer, text_number(1));
  const std::size_t among_few = allocations_for(10);
  add_copies(1900);
  cached_of(writer, text_number(2));
  EXPECT_LT(allocations_for(20), among_few * 3 / 2);
}

TEST_F(SharedFolder, RunningEnginesKeepToTheLimitTogetherAndDropTheLeastRecentlyUsed) {
  options.cache_dir_bytes = 3000;  // three files
  Rig one(runner, tokenizer, options);
  Rig other(runner, tokenizer, options);
  for (int number = 0; number < 9; ++number) {
    cached_of(number % 2 == 0 ? one : other, text_number(number));
    EXPECT_LE(folder_bytes(), options.cache_dir_bytes);
    make_all_older();
  }
  EXPECT_EQ(list_folder(options.cache_dir).size(), 3U);

  // One engine uses the oldest file, so the other must drop the next.
  EXPECT_EQ(cached_of(other, text_number(6)), 99);
  cached_of(one, text_number(9));
  Rig later(runner, tokenizer, options);
  EXPECT_EQ(cached_of(later, text_number(6)), 99);
  EXPECT_EQ(cached_of(later, text_number(7)), 0);
}

TEST_F(SharedFolder, AConversationKeepsOneFileWhicheverEngineTakesItsTurns) {
  Rig one(runner, tokenizer, options);
  Rig other(runner, tokenizer, options);
  for (int turn = 1; turn <= 6; ++turn) {
    EXPECT_EQ(cached_of(turn % 2 == 0 ? one : other, counting(30 * turn)), 30 * (turn - 1));
    EXPECT_EQ(list_folder(options.cache_dir).size(), 1U);
  }
}

TEST_F(SharedFolder, AFolderThatIsRemovedOrReplacedIsFollowed) {
  if (!reports_folder_changes()) GTEST_SKIP() << "this system reports no changes";
  Rig rig(runner, tokenizer, options);
  for (const bool renames : {false, true}) {
    cached_of(rig, text_number(0));
    if (renames) std::filesystem::rename(options.cache_dir, folder / "aside");
    std::filesystem::remove_all(options.cache_dir);
    Rig other(runner, tokenizer, options);
    cached_of(other, text_number(1));
    add_copies(200);
    cached_of(other, text_number(2));
    rig.store().memory().clear();
    EXPECT_EQ(cached_of(rig, text_number(0)), 0);
    EXPECT_EQ(cached_of(rig, text_number(2)), 99);
    EXPECT_EQ(list_folder(options.cache_dir).size(), 203U);
  }
}

TEST(FolderWatcher, ListsEveryNameInTurnAndAFewAtATime) {
  const TempDir folder;
  constexpr std::size_t kFiles = 3 * FolderWatcher::kListedNames - 1;
  for (std::size_t i = 0; i < kFiles; ++i) folder.write(std::to_string(i), "");
  FolderWatcher watcher(folder.path());
  const FolderWatcher::News start = watcher.poll();
  EXPECT_TRUE(start.is_fresh_start);
  EXPECT_EQ(start.listed.size(), kFiles);

  std::set<std::string> seen;
  for (int poll = 0; poll < 3; ++poll) {
    const FolderWatcher::News news = watcher.poll();
    EXPECT_TRUE(!news.is_fresh_start && news.changed.empty());
    EXPECT_LE(news.listed.size(), FolderWatcher::kListedNames);
    seen.insert(news.listed.begin(), news.listed.end());
  }
  EXPECT_EQ(seen.size(), kFiles);
  if (!reports_folder_changes()) return;
  std::filesystem::remove(folder / "7");
  EXPECT_EQ(watcher.poll().changed, std::vector<std::string>{"7"});
}

TEST(StateIndex, FindsWhatComparingWithEveryFileWould) {
  Draws draws(1);
  const auto draw_header = [&] {
    engine::StateHeader header = {.identity = static_cast<std::uint64_t>(draws.between(0, 1))};
    for (int i = draws.between(2, 12); i > 0; --i) header.tokens.push_back(draws.between(0, 1));
    header.lengths = {engine::count(header.tokens),
                      draws.between(1, engine::count(header.tokens) - 1)};
    return header;
  };
  for (const bool cuts_anywhere : {false, true}) {
    std::map<std::string, engine::StateHeader> files;
    engine::StateIndex index(cuts_anywhere);
    for (int round = 0; round < 300; ++round) {
      const engine::StateHeader query = draw_header();
      int longest = 0;
      for (const auto& [name, header] : files) {
        if (header.identity != query.identity) continue;
        const int common = engine::common_prefix(header.tokens, query.tokens);
        for (const int length : header.lengths) {
          if (cuts_anywhere || length <= common)
            longest = std::max(longest, std::min(length, common));
        }
      }
      int found = 0;
      for (const auto& match : index.best_matches({query.identity, query.tokens})) {
        found = std::max(found, match.length);
      }
      ASSERT_EQ(found, longest) << round;

      const auto [file, is_new] = files.emplace(std::to_string(draws.between(0, 200)), query);
      if (is_new) {
        index.add(file->first, file->second);
      } else {
        index.remove(file->first, file->second);
        files.erase(file);
      }
    }
  }
}

}  // namespace
}  // namespace lockstep::testing
