#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/utf8.h"
#include "os/file.h"
#include "os/machine.h"
#include "os/thread_pool.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep {
namespace {

using testing::fails_with;
using testing::TempDir;

TEST(TextFile, DropsByteOrderMarkAndCarriageReturns) {
  const TempDir dir;
  const auto path = dir.write("моделі 2/a.txt", "\xEF\xBB\xBFone\r\n\r\ntwo\rthree\r\n");
  EXPECT_EQ(read_text_file(path, 100), "one\n\ntwo\nthree\n");
  EXPECT_EQ(clean_text("\ra\r\r\nb\r", "text"), "\na\n\nb\n");
  EXPECT_EQ(clean_text("\ra\r\r\nb\r", "text", LoneCr::is_text), "\ra\r\nb\r");
}

TEST(TextFile, NamesWhatIsWrong) {
  const TempDir dir;
  const auto path = dir.write("latin.txt", "caf\xE9");
  EXPECT_TRUE(fails_with([&] { read_text_file(path, 9); }, ErrorKind::invalid_file,
                         {"latin.txt", "not UTF-8"}));
  EXPECT_TRUE(fails_with([&] { read_file(path, 3); }, ErrorKind::limit_exceeded, {"3 bytes"}));
  EXPECT_TRUE(
      fails_with([&] { read_file(dir / "no", 3); }, ErrorKind::not_found, {(dir / "no").string()}));
}

TEST(AtomicFile, KeepsTheOldFileUntilCommitted) {
  const TempDir dir;
  const auto path = dir.write("state", "old");
  const auto bytes = std::as_bytes(std::span("new", 3));
  AtomicFile(path).write(bytes);
  EXPECT_EQ(read_file(path, 9), "old");
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
  EXPECT_EQ(read_file(path, 9), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(dir.path()), {}), 1);
}

TEST(Json, KeepsKeyOrderAndTheLastDuplicate) {
  EXPECT_EQ(dump_json(parse_json(R"({"z":1,"a":[1.0,null,{}],"z":[]})", "text")),
            R"({"z":[],"a":[1.0,null,{}]})");
}

TEST(Json, RefusesBadSyntaxAndDeepNesting) {
  EXPECT_TRUE(fails_with([] { parse_json("{\n]", "body"); }, ErrorKind::invalid_argument,
                         {"body", "line 2"}));
  EXPECT_TRUE(fails_with([] { parse_json(std::string(100000, '['), "body"); },
                         ErrorKind::limit_exceeded, {"256"}));
}

TEST(Machine, HasCoresAndMemory) {
  EXPECT_GE(available_cores(), 1);
  EXPECT_GE(available_processors(), available_cores());
  EXPECT_LE(available_processors(), static_cast<int>(std::thread::hardware_concurrency()));
  EXPECT_GT(available_memory(), 1U << 20);
  EXPECT_EQ(ThreadPool().size(), available_cores());
}

}  // namespace
}  // namespace lockstep
