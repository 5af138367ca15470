#include "formats/gguf.h"
#include "helpers.h"

namespace lockstep::formats {
namespace {

TEST(Metadata, ReadsWhatTheGgufPackageWrote) {
  const Metadata metadata = read_gguf_metadata(fixture("formats/metadata.gguf"));
  EXPECT_EQ(metadata.get<int>("u8"), 200);
  EXPECT_EQ(metadata.get<int>("i8"), -100);
  EXPECT_EQ(metadata.get<int>("u16"), 60000);
  EXPECT_EQ(metadata.get<int>("i16"), -30000);
  EXPECT_EQ(metadata.get<std::int64_t>("u32"), 4'000'000'000);
  EXPECT_EQ(metadata.get<float>("i32"), -2e9F);
  EXPECT_EQ(metadata.get<std::uint64_t>("u64"), (1ULL << 63) + 1);
  EXPECT_EQ(metadata.get<std::int64_t>("i64"), -(1LL << 62));
  EXPECT_EQ(metadata.get<double>("f32"), 0.25);
  EXPECT_EQ(metadata.get<double>("f64"), 0.1);
  EXPECT_TRUE(metadata.get<bool>("bool"));
  EXPECT_EQ(metadata.get<std::string_view>("string"), "моделі");
  EXPECT_EQ(metadata.get_array<std::string>("strings"),
            (std::vector<std::string>{"a", "", {"b\0c", 3}}));
  EXPECT_EQ(metadata.get_array<int>("integers"), (std::vector{3, -4, 5}));
  EXPECT_EQ(metadata.get_array<int>("u8"), std::vector{200});
  EXPECT_EQ(metadata.find<int>("absent"), std::nullopt);
}

TEST(Metadata, ErrorsNameTheKeyAndTheFile) {
  const Metadata metadata = read_gguf_metadata(fixture("formats/metadata.gguf"));
  const auto refuses = [](auto action, std::string_view key, std::string_view reason) {
    return fails_with(action, ErrorKind::invalid_file, {"metadata.gguf", key, reason});
  };
  EXPECT_TRUE(refuses([&] { metadata.get<int>("absent"); }, "absent", "lacks"));
  EXPECT_TRUE(refuses([&] { metadata.get<int>("u32"); }, "u32", "4000000000"));
  EXPECT_TRUE(refuses([&] { metadata.get<std::uint64_t>("i8"); }, "i8", "-100"));
  EXPECT_TRUE(refuses([&] { metadata.find<int>("f32"); }, "f32", "an integer"));
  EXPECT_TRUE(refuses([&] { metadata.get<std::string>("u8"); }, "u8", "a string"));
  EXPECT_TRUE(refuses([&] { metadata.get<int>("integers"); }, "integers", "a single value"));
  EXPECT_TRUE(refuses([&] { metadata.get_array<std::string>("nested"); }, "nested", "a string"));
}

TEST(Metadata, KeysKeepTheirOrderAndType) {
  Metadata metadata;
  metadata.set("c", 1);
  metadata.set("a", "text");
  metadata.set_array("b", std::vector{true, false});
  metadata.set<std::uint32_t>("a", 2);
  metadata.erase("c");
  ASSERT_EQ(metadata.entries().size(), 2U);
  EXPECT_EQ(metadata.entries()[0].first, "a");
  EXPECT_EQ(metadata.value("a")->type, ValueType::u32);
  EXPECT_EQ(metadata.get_array<bool>("b"), (std::vector{true, false}));
}

}  // namespace
}  // namespace lockstep::formats
