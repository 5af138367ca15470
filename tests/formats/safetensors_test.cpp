#include "formats/safetensors.h"

#include <fmt/format.h>

#include "formats/scaled_floats.h"
#include "helpers.h"
#include "support/system.h"

namespace lockstep::formats {
namespace {

std::string with_header(std::string_view header, std::string_view data) {
  return raw<std::uint64_t>(header.size()).append(header).append(data);
}

// Tensors of one value each.
std::string safetensors_of(std::initializer_list<std::pair<std::string_view, float>> tensors) {
  std::string header;
  std::string data;
  for (const auto& [name, value] : tensors) {
    header += fmt::format(R"({}"{}":{{"dtype":"F32","shape":[1],"data_offsets":[{},{}]}})",
                          header.empty() ? "{" : ",", name, data.size(), data.size() + 4);
    data += raw(value);
  }
  return with_header(header + "}", data);
}

::testing::AssertionResult safetensors_refused(std::string_view bytes, std::string_view reason,
                                               ErrorKind kind = ErrorKind::invalid_file) {
  const TempDir folder;
  folder.write("model.safetensors", bytes);
  return fails_with([&] { read_safetensors(folder.path()); }, kind, {"model.safetensors", reason});
}

class IndexedFolder : public ::testing::Test {
 protected:
  IndexedFolder() {
    write("one.safetensors", safetensors_of({{"a", 1}, {"b", -1}, {"unlisted", -1}}));
    write("two.safetensors", safetensors_of({{"b", 2}}));
    write("model-old.safetensors", safetensors_of({{"a", -1}, {"c", -1}}));
  }
  void write(std::string_view name, std::string_view bytes) const {
    folder_.write("моделі 2/" + std::string(name), bytes);
  }
  Safetensors load(std::string_view index) const {
    write(kSafetensorsIndex, index);
    return read_safetensors(folder_ / "моделі 2");
  }
  ::testing::AssertionResult refuses(std::string_view map, ErrorKind kind,
                                     std::initializer_list<std::string_view> parts) const {
    return fails_with([&] { load(fmt::format(R"({{"weight_map": {}}})", map)); }, kind, parts);
  }

 private:
  TempDir folder_;
};

TEST(Safetensors, ReadsWhatTheReferenceWrote) {
  const auto tensors = read_safetensors(fixture("formats/plain.safetensors")).tensors;
  EXPECT_EQ(tensors.size(), 5U);
  EXPECT_EQ(named(tensors, "matrix").shape, (Shape{2, 3}));
  EXPECT_EQ(to_floats(named(tensors, "matrix")), (Floats{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(to_floats(named(tensors, "half")), (Floats{0.5, -2}));
  EXPECT_EQ(to_floats(named(tensors, "scalar")), Floats{7});
  EXPECT_EQ(to_floats(named(tensors, "empty")), Floats{});
  EXPECT_TRUE(fails_with([&] { to_floats(named(tensors, "positions")); }, ErrorKind::unsupported,
                         {"positions", "I64"}));
}

TEST_F(IndexedFolder, ScalesAnFp8MatrixFromAnotherShard) {
  write("fp8.safetensors",
        with_header(R"({"w.weight":{"dtype":"F8_E4M3","shape":[2,3],"data_offsets":[0,6]}})",
                    "\x01\x07\x08\x38\x7E\xFE"));
  write("scale.safetensors", safetensors_of({{"w.weight_scale", 2}}));
  Safetensors model = load(
      R"({"weight_map": {"w.weight": "fp8.safetensors", "w.weight_scale": "scale.safetensors"}})");
  EXPECT_TRUE(fails_with([&] { to_floats(named(model.tensors, "w.weight")); },
                         ErrorKind::unsupported, {"w.weight", "F8_E4M3"}));
  apply_fp8_scales(model, {});
  ASSERT_EQ(model.tensors.size(), 1U);
  // Twice the smallest and largest subnormals, the smallest normal, 1, and the largest values.
  EXPECT_EQ(to_floats(model.tensors[0]), (Floats{0x1p-8F, 0x7p-8F, 0x1p-5F, 2, 896, -896}));
}

TEST(Safetensors, RefusesAFileCutAnywhere) {
  const std::string whole = bytes_of(fixture("formats/plain.safetensors"));
  for (std::size_t size = 9; size < whole.size(); ++size) {
    ASSERT_TRUE(safetensors_refused(whole.substr(0, size), "cut short")) << size;
  }
  EXPECT_TRUE(safetensors_refused(whole + "x", "1 bytes follow"));
}

TEST(Safetensors, SaysWhatAnImpostorIs) {
  for (const auto& [bytes, reason] : kImpostors) EXPECT_TRUE(safetensors_refused(bytes, reason));
  EXPECT_TRUE(safetensors_refused(bytes_of(fixture("formats/metadata.gguf")), "a GGUF file"));
}

TEST(Safetensors, RefusesADamagedHeader) {
  const auto refused = [](std::string_view dtype, std::string_view shape, std::string_view offsets,
                          std::string_view reason) {
    const auto header = fmt::format(R"({{"w":{{"dtype":{},"shape":{},"data_offsets":{}}}}})", dtype,
                                    shape, offsets);
    return safetensors_refused(with_header(header, "12345678"), reason);
  };
  EXPECT_TRUE(refused("4", "[2]", "[0,8]", "dtype"));
  for (const char* shape : {"2", "[-2]", "[2.0]", "[[2]]", "[1,1,1,1,1,1,1,1,2]"}) {
    EXPECT_TRUE(refused("\"F32\"", shape, "[0,8]", "shape"));
  }
  for (const char* offsets : {"[8,0]", "[0]", "null", "[0,18446744073709551615]"}) {
    EXPECT_TRUE(refused("\"F32\"", "[2]", offsets, "data_offsets"));
  }
  EXPECT_TRUE(refused("\"F32\"", "[3]", "[0,8]", "needs 12"));
  EXPECT_TRUE(refused("\"F32\"", "[1]", "[4,8]", "gap"));
  EXPECT_TRUE(refused("\"F32\"", "[4611686018427387906]", "[0,8]", "2^48"));
  EXPECT_TRUE(refused("\"I8\"", "[1000000000000]", "[0,8]", "smaller than its shape"));
  EXPECT_TRUE(safetensors_refused(with_header(R"({"w":1})", ""), "shape"));
  EXPECT_TRUE(safetensors_refused(with_header(R"({"w":)", ""), "not valid JSON"));
  EXPECT_TRUE(safetensors_refused(safetensors_of({{"w", 1}, {"w", 2}}), "tensor w"));
  EXPECT_TRUE(
      safetensors_refused(raw(std::uint64_t{1} << 40) + "{}", "limit", ErrorKind::limit_exceeded));
}

TEST(Safetensors, AFolderWithoutWeightsSaysSo) {
  const TempDir folder;
  folder.write("pytorch_model.bin", "");
  EXPECT_TRUE(fails_with([&] { read_safetensors(folder.path()); }, ErrorKind::not_found,
                         {"model.safetensors", "pytorch_model.bin"}));
}

TEST_F(IndexedFolder, LoadsOnlyWhatTheIndexAssigns) {
  const Safetensors model = load(
      "\xEF\xBB\xBF{\"weight_map\": {\r\n\"a\": \"one.safetensors\",\r\n\"b\": "
      "\"two.safetensors\"}}\r\n");
  EXPECT_EQ(model.tensors.size(), 2U);
  EXPECT_EQ(model.files.size(), 2U);
  EXPECT_EQ(to_floats(named(model.tensors, "a")), Floats{1});
  EXPECT_EQ(to_floats(named(model.tensors, "b")), Floats{2});
}

TEST_F(IndexedFolder, NamesWhatIsMissing) {
  EXPECT_TRUE(
      refuses(R"({"a": "three.safetensors"})", ErrorKind::not_found, {"three.safetensors"}));
  EXPECT_TRUE(refuses(R"({"c": "one.safetensors"})", ErrorKind::invalid_file,
                      {"one.safetensors", "tensor c"}));
  EXPECT_TRUE(refuses("[]", ErrorKind::invalid_file, {"weight_map"}));
  EXPECT_TRUE(refuses("{\"\xFF\": 1}", ErrorKind::invalid_file, {"UTF-8"}));
}

TEST_F(IndexedFolder, ShardsStayInTheFolder) {
  for (const char* shard : {"../моделі 2/one.safetensors", "/one.safetensors", "", "a\\u0000b"}) {
    EXPECT_TRUE(refuses(fmt::format(R"({{"a": "{}"}})", shard), ErrorKind::invalid_file,
                        {"a file in its folder"}));
  }
}

TEST_F(IndexedFolder, AShardIsNoStreamOrDevice) {
  if (!testing::reserves_file_names()) GTEST_SKIP() << "these are plain names on this system";
  for (const char* shard : {"one.safetensors:x", "nul", "in/COM1.safetensors", "one.safetensors.",
                            ".. /one.safetensors", "in/C:/one.safetensors"}) {
    EXPECT_TRUE(refuses(fmt::format(R"({{"a": "{}"}})", shard), ErrorKind::invalid_file,
                        {"a file in its folder"}));
  }
}

}  // namespace
}  // namespace lockstep::formats
