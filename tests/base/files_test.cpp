// Files, folders, links and locks, which must behave alike on every system.

#include <gtest/gtest.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "os/entry.h"
#include "os/file.h"
#include "os/folder_watcher.h"
#include "os/shared_file.h"
#include "os/temporary_folder.h"
#include "support/errors.h"
#include "support/files.h"
#include "support/system.h"

namespace lockstep {
namespace {

using testing::fails_with;
using testing::is_private;

class Files : public ::testing::Test {
 protected:
  using Path = std::filesystem::path;
  using Paths = std::vector<Path>;

  // No code page has all its letters, and the last takes two units of UTF-16.
  static constexpr const char* kName = "моделі 模型 🦙";

  static std::span<const std::byte> as_bytes(std::string_view text) {
    return std::as_bytes(std::span(text));
  }

  static void save(const Path& path, std::string_view text,
                   AtomicFile::Access access = AtomicFile::Access::everyone) {
    AtomicFile file(path, access);
    file.write(as_bytes(text));
    file.commit();
  }

  const testing::TempDir dir_;
};

TEST_F(Files, AnyLettersServeAsAName) {
  const Path folder = dir_ / kName;
  create_private_folder(folder);
  const Path path = folder / kName;
  save(path, "a\r\nb\n\x1A.");
  EXPECT_EQ(read_file(path, 9), "a\r\nb\n\x1A.");
  EXPECT_EQ(File(path).size(), 7U);
  ASSERT_EQ(list_folder(folder), Paths{path});
  EXPECT_EQ(list_folder(folder)[0].filename().string(), kName);
  EXPECT_EQ(real_entry(folder / ".." / kName / kName), real_path(dir_.path()) / kName / kName);
  EXPECT_EQ(real_path(folder / "no" / "such"), real_path(folder) / "no" / "such");
  remove_entry(path);
  remove_entry(path);
  EXPECT_TRUE(fails_with([&] { File{path}; }, ErrorKind::not_found, {kName}));
}

TEST_F(Files, AFolderIsNoFileAndAFileIsNoFolder) {
  const Path file = dir_.write("file", "text");
  EXPECT_TRUE(fails_with([&] { File{dir_.path()}; }, ErrorKind::invalid_file, {"not a regular"}));
  EXPECT_TRUE(fails_with([&] { read_file(dir_.path(), 9); }, ErrorKind::io, {"directory"}));
  EXPECT_TRUE(fails_with([&] { save(dir_.path(), ""); }, ErrorKind::invalid_argument, {"folder"}));
  EXPECT_TRUE(fails_with([&] { save(dir_ / "no/file", ""); }, ErrorKind::not_found, {"file"}));
  EXPECT_TRUE(fails_with([&] { create_private_folder(file); }, ErrorKind::io, {"file"}));
  EXPECT_TRUE(fails_with([&] { remove_entry(dir_.path()); }, ErrorKind::io, {"remove"}));
  for (const Path& unusable : {file, dir_ / "no", Path()})
    EXPECT_EQ(list_folder(unusable), Paths());
  EXPECT_FALSE(find_facts(dir_.path()).value().is_regular);
  EXPECT_FALSE(find_facts(dir_ / "no"));
  EXPECT_THROW(find_size(dir_ / "no"), Error);
}

TEST_F(Files, AReaderKeepsTheFileThatIsReplacedOrRemoved) {
  const Path path = dir_.write(kName, "old");
  const auto text_of = [](const File& file) {
    std::string text(file.size(), '\0');
    file.read_at(0, std::as_writable_bytes(std::span(text)));
    return text;
  };
  {
    const File reader(path);
    save(path, "newer");
    EXPECT_EQ(text_of(reader), "old");
    EXPECT_EQ(read_file(path, 9), "newer");
  }
  EXPECT_EQ(list_folder(dir_.path()), Paths{path});
  {
    const File reader(path);
    remove_entry(path);
    EXPECT_EQ(text_of(reader), "newer");
  }
  EXPECT_EQ(list_folder(dir_.path()), Paths());
}

TEST_F(Files, AKilledWriterLeavesTheOldFile) {
  const Path folder = testing::share_with_death_tests(dir_.path());
  save(folder / "state", "old");
  const auto write_and_die = [&] {
    AtomicFile file(folder / "state");
    file.write(as_bytes("new"));
    testing::kill_process();
  };
  EXPECT_EXIT(write_and_die(), testing::was_killed, "");
  EXPECT_EQ(read_file(folder / "state", 9), "old");
  if (!testing::cleans_up_after_a_kill()) GTEST_SKIP() << "this system leaves a temporary file";
  EXPECT_EQ(list_folder(folder), Paths{folder / "state"});
}

TEST_F(Files, WhatIsPrivateStaysPrivate) {
  create_private_folder(dir_ / "above/cache/");
  EXPECT_TRUE(is_private(dir_ / "above/cache"));
  save(dir_ / "state", "secret", AtomicFile::Access::owner_only);
  EXPECT_TRUE(is_private(dir_ / "state"));
  save(dir_ / "state", "another");
  EXPECT_TRUE(is_private(dir_ / "state"));

  Path temporary;
  {
    TemporaryFolder folder;
    temporary = folder.file(kName);
    save(temporary, "text");
    EXPECT_TRUE(is_private(temporary.parent_path()));
  }
  EXPECT_FALSE(exists(temporary.parent_path()));
}

TEST_F(Files, AChangeWithinOneSecondIsNoticed) {
  using namespace std::chrono_literals;
  const Path path = dir_.write("model", "weights");
  const auto second = std::chrono::floor<std::chrono::seconds>(find_facts(path).value().written);
  EXPECT_LT(std::chrono::abs(std::filesystem::file_time_type::clock::now() - second), 1h);
  try_set_written(path, second + 1ms);
  EXPECT_TRUE(find_facts(path).value().written == second + 1ms);
  const FileStamps stamps({path});
  stamps.check_unchanged();
  try_set_written(path, second + 2ms);
  EXPECT_TRUE(fails_with([&] { stamps.check_unchanged(); }, ErrorKind::io, {"model changed"}));
}

TEST_F(Files, LocksExcludeEachOtherAndNothingElse) {
  for (const Path& path : {dir_ / "blob.lock", dir_ / kName}) {
    std::optional<FileLock> one(path);
    std::optional<FileLock> other(path);
    EXPECT_TRUE(one->try_lock_shared() && other->try_lock_shared());
    EXPECT_FALSE(FileLock(path).try_lock());
    other.reset();
    EXPECT_FALSE(FileLock(path).try_lock());
    one.reset();
    EXPECT_TRUE(one.emplace(path).try_lock());
    EXPECT_FALSE(FileLock(path).try_lock() || FileLock(path).try_lock_shared());
  }
  FileLock lock(dir_ / kName);
  ASSERT_TRUE(lock.try_lock());
  ResumableFile(dir_ / kName).append(as_bytes("a line"));
  EXPECT_EQ(read_file(dir_ / kName, 9), "a line");
}

TEST_F(Files, AResumedFileGrowsAtItsEndAndTakesItsFinalName) {
  const Path whole = dir_.write(kName, "stale");
  ResumableFile(dir_ / "part").append(as_bytes("one two"));
  ResumableFile resumed(dir_ / "part");
  EXPECT_EQ(resumed.size(), 7U);
  resumed.truncate(4);
  resumed.append(as_bytes("three"));
  resumed.finish_as(whole);
  EXPECT_EQ(read_file(whole, 9), "one three");
  EXPECT_EQ(list_folder(dir_.path()), Paths{whole});
}

TEST_F(Files, ASharedFileOutlivesItsFirstName) {
  const Path first = dir_.write("first", "bytes");
  share_or_copy(first, dir_ / kName);
  EXPECT_TRUE(is_same_file(first, dir_ / kName));
  EXPECT_FALSE(is_same_file(first, dir_.write("equal", "bytes")));
  EXPECT_FALSE(is_same_file(dir_ / "no", dir_ / "no"));
  permissions(first, std::filesystem::perms::owner_read);
  remove_entry(first);
  EXPECT_FALSE(exists(first));
  EXPECT_EQ(read_file(dir_ / kName, 9), "bytes");
}

TEST_F(Files, ALinkToAFileIsWrittenThroughAndRemovedAlone) {
  const Path real = dir_.write("blobs/real", "old");
  const Path link = dir_ / kName;
  if (!try_make_link("blobs/real", link)) GTEST_SKIP() << "no symbolic link can be made here";
  EXPECT_TRUE(is_link(link) && !is_link(real) && is_same_file(link, real));
  EXPECT_EQ(link_target(link), real_path(real));
  EXPECT_EQ(real_entry(link), real_path(dir_.path()) / kName);
  save(link, "newer");
  EXPECT_EQ(read_file(real, 9), "newer");
  EXPECT_EQ(find_facts(link).value().bytes, 5U);
  EXPECT_EQ(find_size(link), 5U);
  remove_entry(link);
  EXPECT_TRUE(exists(real) && !is_link(link));
}

TEST_F(Files, ALinkToAFolderIsRemovedAlone) {
  const Path file = dir_.write("real/file", "text");
  const Path link = dir_ / kName;
  if (!testing::try_link_folder(dir_ / "real", link)) GTEST_SKIP() << "no link can be made here";
  EXPECT_TRUE(is_link(link));
  EXPECT_EQ(link_target(link), real_path(dir_ / "real"));
  EXPECT_EQ(real_entry(link / "file"), real_path(file));
  remove_entry(link);
  EXPECT_TRUE(exists(file) && !exists(link));
}

TEST_F(Files, ANameThatMeansSomethingElseIsRefused) {
  for (const char* name : {"", ".", "..", "a/b"}) EXPECT_FALSE(is_entry_name(name)) << name;
  for (const char* name : {".a", "a b", "console", "com10.gguf", "nul-x.txt", kName}) {
    EXPECT_TRUE(is_entry_name(name)) << name;
  }
  for (const char* name : {"a\\b", "C:a", "model:Q4_0.gguf", "nul", "Aux .tar.gz", "COM1.gguf",
                           "lpt²", "CONOUT$", "a.", ".. ", "a*", "a?"}) {
    EXPECT_EQ(is_entry_name(name), !testing::reserves_file_names()) << name;
  }
  if (!testing::reserves_file_names()) return;
  for (const char* name : {"model:Q4_0.gguf", "nul", "a."}) {
    EXPECT_TRUE(fails_with([&] { save(dir_ / name, ""); }, ErrorKind::invalid_argument, {name}));
  }
  EXPECT_EQ(list_folder(dir_.path()), Paths());
}

TEST_F(Files, TheWatcherReportsEachKindOfChange) {
  if (!testing::reports_folder_changes()) GTEST_SKIP() << "this system reports no changes";
  FolderWatcher watcher(dir_.path());
  EXPECT_TRUE(watcher.poll().is_fresh_start);
  // Windows may report a change a moment after it.
  const auto expect_report_of = [&](const std::string& name) {
    for (int polls = 0; polls < 10'000; ++polls) {
      const FolderWatcher::News news = watcher.poll();
      EXPECT_FALSE(news.is_fresh_start);
      if (std::ranges::count(news.changed, name) > 0) return;
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
    ADD_FAILURE() << name << " is not reported";
  };
  const Path old = dir_.write("old", "");
  expect_report_of("old");
  save(dir_ / kName, "text");
  expect_report_of(kName);
  remove_entry(old);
  expect_report_of("old");
}

TEST_F(Files, TheWatcherFollowsTheNameAndNotTheFolder) {
  if (!testing::reports_folder_changes()) GTEST_SKIP() << "this system reports no changes";
  dir_.write("cache/old", "");
  FolderWatcher watcher(dir_ / "cache");
  watcher.poll();
  rename(dir_ / "cache", dir_ / "aside");
  dir_.write("cache/new", "");
  const FolderWatcher::News news = watcher.poll();
  EXPECT_TRUE(news.is_fresh_start);
  EXPECT_EQ(news.listed, std::vector<std::string>{"new"});
}

}  // namespace
}  // namespace lockstep
