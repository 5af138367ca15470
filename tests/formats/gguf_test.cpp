#include "formats/gguf.h"

#include <fmt/format.h>

#include <limits>

#include "helpers.h"
#include "os/entry.h"

namespace lockstep::formats {
namespace {

using U32 = std::uint32_t;
using U64 = std::uint64_t;

std::string gguf_text(std::string_view text) { return raw<U64>(text.size()) + std::string(text); }

std::string gguf_start(U64 tensors, U64 keys, U32 version = 3) {
  return "GGUF" + raw(version) + raw(tensors) + raw(keys);
}

std::string gguf_tensor(std::string_view name, const Shape& sizes, U32 type, U64 offset) {
  std::string bytes = gguf_text(name) + raw<U32>(sizes.size());
  for (const U64 size : sizes) bytes += raw(size);
  return bytes + raw(type) + raw(offset);
}

::testing::AssertionResult gguf_refused(const std::string& bytes, ErrorKind kind,
                                        std::string_view reason) {
  const TempDir folder;
  return fails_with([&] { read_gguf(folder.write("bad.gguf", bytes)); }, kind,
                    {"bad.gguf", reason});
}

std::string shard_name(int number) { return fmt::format("split-{:05}-of-00003.gguf", number); }

// The layout of the hub's cache, with links wherever they can be made.
void link_shards(const TempDir& folder) {
  create_directory(folder / "snapshot");
  for (int number = 1; number <= 3; ++number) {
    const std::string blob = fmt::format("blobs/{:040x}", number);
    folder.write(blob, bytes_of(fixture("formats/" + shard_name(number))));
    const auto pointer = folder / "snapshot" / shard_name(number);
    if (!try_make_link("../" + blob, pointer)) rename(folder / blob, pointer);
  }
}

TEST(Gguf, ReadsShapesOutermostFirst) {
  const Gguf file = read_gguf(fixture("formats/metadata.gguf"));
  EXPECT_EQ(named(file.tensors, "cube").shape, (Shape{2, 3, 4}));
  EXPECT_EQ(to_floats(named(file.tensors, "cube")), to_floats(counting({24})));
  EXPECT_EQ(to_floats(named(file.tensors, "vector")), (Floats{0, 1, 2}));
}

TEST(Gguf, WritesTheBytesThatTheGgufPackageWrites) {
  const TempDir folder;
  for (const char* name : {"formats/metadata.gguf", "formats/blocks.gguf"}) {
    const Gguf file = read_gguf(fixture(name));
    write_gguf(folder / "copy.gguf", file.metadata, file.tensors);
    EXPECT_TRUE(bytes_of(folder / "copy.gguf") == bytes_of(fixture(name))) << name;
  }
}

TEST(Gguf, StreamsLargeValuesAndTensorsWithProgress) {
  const TempDir folder;
  Metadata metadata;
  metadata.set_array("tokens", std::vector<std::string>(20000, "a token"));
  const Tensor large = counting({1100, 1024});
  std::vector<U64> done;
  write_gguf(folder / "large.gguf", metadata, {&large, 1},
             {.threads = 3, .progress = [&](U64 bytes, U64 total) {
                done.push_back(bytes);
                return total == large.bytes();
              }});
  EXPECT_EQ(done.size(), 2U);
  EXPECT_EQ(done.back(), large.bytes());
  const Gguf file = read_gguf(folder / "large.gguf");
  EXPECT_TRUE(file.metadata.entries() == metadata.entries());
  EXPECT_TRUE(to_floats(file.tensors.at(0)) == to_floats(large));
}

TEST(Gguf, AFailedWriteLeavesTheOldFile) {
  const TempDir folder;
  const auto path = folder.write("model.gguf", "old");
  const Tensor twins[] = {counting({2}), counting({2})};
  EXPECT_TRUE(fails_with(
      [&] {
        write_gguf(path, {}, {twins, 1}, {.progress = [](U64, U64) { return false; }});
      },
      ErrorKind::cancelled, {"counting"}));
  EXPECT_TRUE(
      fails_with([&] { write_gguf(path, {}, twins); }, ErrorKind::invalid_argument, {"same name"}));
  EXPECT_EQ(bytes_of(path), "old");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

TEST(Gguf, AnyLinkedShardLoadsTheSet) {
  const TempDir folder;
  link_shards(folder);
  for (int number = 1; number <= 3; ++number) {
    const auto path = folder / "snapshot" / shard_name(number);
    const Gguf model = read_gguf(path);
    ASSERT_EQ(model.tensors.size(), 5U);
    for (int i = 0; i < 5; ++i) EXPECT_EQ(to_floats(model.tensors[i]), Floats(16, i));
    EXPECT_EQ(model.files.front().filename(), shard_name(1));
    EXPECT_FALSE(model.metadata.contains("split.count"));
    EXPECT_EQ(read_gguf_metadata(path).get<std::string>("general.architecture"), "test");
  }
}

TEST(Gguf, NamesAShardThatIsAbsentMisplacedOrRenamed) {
  const TempDir folder;
  link_shards(folder);
  const auto shard = [&](int number) { return folder / "snapshot" / shard_name(number); };
  remove(shard(3));
  EXPECT_TRUE(fails_with([&] { read_gguf(shard(1)); }, ErrorKind::not_found, {shard_name(3)}));
  copy_file(shard(2), shard(3));
  EXPECT_TRUE(fails_with([&] { read_gguf(shard(1)); }, ErrorKind::invalid_file,
                         {shard_name(3), "shard 2 of 3"}));
  EXPECT_TRUE(gguf_refused(bytes_of(shard(1)), ErrorKind::invalid_file, "-00001-of-00003.gguf"));
}

TEST(Gguf, RefusesAFileCutAnywhere) {
  const std::string whole = bytes_of(fixture("formats/metadata.gguf"));
  const std::size_t unpadded = whole.size() - 64 + 6;  // which other writers produce
  for (std::size_t size = 4; size < whole.size(); ++size) {
    if (size == unpadded) continue;
    ASSERT_TRUE(gguf_refused(whole.substr(0, size), ErrorKind::invalid_file, "cut short")) << size;
  }
  const TempDir folder;
  EXPECT_EQ(read_gguf(folder.write("tight.gguf", whole.substr(0, unpadded))).tensors.size(), 2U);
}

TEST(Gguf, AFileCutAfterOpeningIsAnError) {
  const TempDir folder;
  const auto path = folder.write("model.gguf", bytes_of(fixture("formats/blocks.gguf")));
  const Gguf file = read_gguf(path);
  resize_file(path, 100);
  EXPECT_TRUE(
      fails_with([&] { to_floats(file.tensors.back()); }, ErrorKind::invalid_file, {"cut short"}));
}

TEST(Gguf, SaysWhatAnImpostorIs) {
  for (const auto& [bytes, reason] : kImpostors) {
    EXPECT_TRUE(gguf_refused(std::string(bytes), ErrorKind::invalid_file, reason));
  }
  EXPECT_TRUE(gguf_refused(bytes_of(fixture("formats/plain.safetensors")), ErrorKind::invalid_file,
                           "a safetensors file"));
  EXPECT_TRUE(gguf_refused(gguf_start(0, 0, 1), ErrorKind::unsupported, "version 1"));
  EXPECT_TRUE(gguf_refused(gguf_start(0, 0, 3 << 24), ErrorKind::unsupported, "big-endian"));
}

TEST(Gguf, RefusesDamagedMetadata) {
  using enum ErrorKind;
  const std::string key = gguf_text("key");
  const std::string array = raw(ValueType::array);
  const std::string byte = key + raw(ValueType::u8) + "x";
  EXPECT_TRUE(gguf_refused(gguf_start(1ULL << 40, 0), limit_exceeded, "tensors"));
  EXPECT_TRUE(gguf_refused(gguf_start(0, 1ULL << 40), limit_exceeded, "keys"));
  EXPECT_TRUE(gguf_refused(gguf_start(0, 1) + raw(~U64{0}), limit_exceeded, "name"));
  EXPECT_TRUE(gguf_refused(gguf_start(0, 1) + gguf_text("\x1B[2J"), invalid_file, "plain text"));
  EXPECT_TRUE(gguf_refused(gguf_start(0, 2) + byte + byte, invalid_file, "key appears twice"));
  EXPECT_TRUE(gguf_refused(gguf_start(0, 1) + key + raw<U32>(13), invalid_file, "type 13"));
  for (const ValueType type : {ValueType::u64, ValueType::string, ValueType::array}) {
    EXPECT_TRUE(gguf_refused(gguf_start(0, 1) + key + array + raw(type) + raw(U64{1} << 61),
                             invalid_file, "cut short"));
  }
  std::string nested = gguf_start(0, 1) + key + array;
  for (int i = 0; i < 1000; ++i) nested += array + raw<U64>(1);
  EXPECT_TRUE(gguf_refused(nested, limit_exceeded, "nests"));
  for (const U32 alignment : {0U, 48U, 1U << 31}) {
    EXPECT_TRUE(gguf_refused(
        gguf_start(0, 1) + gguf_text("general.alignment") + raw(ValueType::u32) + raw(alignment),
        invalid_file, "power of two"));
  }
}

TEST(Gguf, RefusesAHugeHeaderWithoutReadingIt) {
  const TempDir folder;
  const auto path = folder.write("huge.gguf", gguf_start(0, 1) + gguf_text("key") +
                                                  raw(ValueType::string) + raw(U64{300} << 20));
  resize_file(path, 400 << 20);
  EXPECT_TRUE(fails_with([&] { read_gguf_metadata(path); }, ErrorKind::limit_exceeded, {"header"}));
}

TEST(Gguf, RefusesDamagedTensors) {
  const auto refused = [](const std::string& second, std::string_view reason) {
    return gguf_refused(
        gguf_start(2, 0) + gguf_tensor("a", {16}, 0, 0) + second + std::string(512, '\0'),
        ErrorKind::invalid_file, reason);
  };
  EXPECT_TRUE(refused(gguf_tensor("a", {8}, 0, 64), "a appears twice"));
  EXPECT_TRUE(refused(gguf_tensor("b", {8}, 0, 32), "b overlaps"));
  EXPECT_TRUE(refused(gguf_tensor("b", {8}, 0, 65), "multiple of 32"));
  EXPECT_TRUE(refused(gguf_tensor("b", {8}, 0, ~U64{31}), "tensor b"));
  EXPECT_TRUE(refused(gguf_tensor("b", {1ULL << 32, 1ULL << 32}, 0, 64), "2^48"));
  EXPECT_TRUE(refused(gguf_tensor("b", {1, 1, 1, 1, 1}, 0, 64), "5 dimensions"));
  EXPECT_TRUE(refused(gguf_tensor("b", {48}, 8, 64), "48 columns"));
}

TEST(Gguf, NamesATypeThatItLacksButStillReadsTheMetadata) {
  const std::string start = gguf_start(1, 1) + gguf_text("key") + raw(ValueType::u8) + "\7";
  EXPECT_TRUE(gguf_refused(start + gguf_tensor("w", {256}, 999, 0), ErrorKind::unsupported, "999"));
  const TempDir folder;
  const auto path = folder.write("model.gguf", start + gguf_tensor("blk.0.w", {256}, 15, 0));
  EXPECT_TRUE(fails_with([&] { read_gguf(path); }, ErrorKind::unsupported, {"blk.0.w", "Q8_K"}));
  EXPECT_EQ(read_gguf_metadata(path).get<int>("key"), 7);
}

TEST(Gguf, NamesATensorThatIsNotFinite) {
  const TempDir folder;
  const Tensor bad = make_tensor("norm", {2}, {1, std::numeric_limits<float>::infinity()});
  write_gguf(folder / "inf.gguf", {}, {&bad, 1});
  EXPECT_TRUE(fails_with([&] { to_floats(read_gguf(folder / "inf.gguf").tensors.at(0)); },
                         ErrorKind::invalid_file, {"norm", "inf.gguf", "not finite"}));
}

}  // namespace
}  // namespace lockstep::formats
