#include "formats/torch_checkpoint.h"

#include <gtest/gtest.h>

#include "formats/helpers.h"

namespace lockstep::formats {
namespace {

::testing::AssertionResult checkpoint_refused(const std::string& bytes, ErrorKind kind,
                                              std::string_view part) {
  const TempDir folder;
  return fails_with([&] { read_torch_checkpoint(folder.write("pytorch_model.bin", bytes)); }, kind,
                    {"pytorch_model.bin", part});
}

// The fixture, with the first `old` overwritten by as many bytes.
std::string edited_checkpoint(std::string_view old, std::string_view replacement) {
  std::string bytes = bytes_of(fixture("formats/torch.bin"));
  return bytes.replace(bytes.find(old), old.size(), replacement);
}

TEST(TorchCheckpoint, ReadsWhatPyTorchWrote) {
  const auto tensors = read_torch_checkpoint(fixture("formats/torch.bin")).tensors;
  EXPECT_EQ(tensors.size(), 5U);
  EXPECT_EQ(named(tensors, "matrix").shape, (Shape{2, 3}));
  EXPECT_EQ(to_floats(named(tensors, "matrix")), (Floats{4, 5, 6, 7, 8, 9}));
  EXPECT_EQ(to_floats(named(tensors, "start")), (Floats{0, 1, 2}));
  EXPECT_EQ(named(tensors, "parameter").type, TensorType::f16);
  EXPECT_EQ(to_floats(named(tensors, "parameter")), (Floats{0, 1}));
  EXPECT_EQ(to_floats(named(tensors, "d2t")), (Floats{-1, 70000}));
  EXPECT_TRUE(
      fails_with([&] { to_floats(named(tensors, "t2d")); }, ErrorKind::unsupported, {"t2d"}));
}

// A file of over 4 GB has only the long record. PyTorch writes that for a small file too.
TEST(TorchCheckpoint, FindsItsDirectoryByTheZip64Record) {
  std::string bytes = bytes_of(fixture("formats/torch.bin"));
  bytes.replace(bytes.size() - 10, 8, 8, '\xFF');
  const TempDir folder;
  EXPECT_EQ(read_torch_checkpoint(folder.write("large.bin", bytes)).tensors.size(), 5U);
}

TEST(TorchCheckpoint, RefusesAllButPlainTensorsWithTheWayOut) {
  EXPECT_TRUE(checkpoint_refused(edited_checkpoint("OrderedDict", "defaultdict"),
                                 ErrorKind::unsupported, "collections.defaultdict"));
  EXPECT_TRUE(checkpoint_refused("\x80\2\x8A\n", ErrorKind::unsupported, "save_file"));
  // These are the matrix's strides, and then its first value's index and its shape.
  EXPECT_TRUE(checkpoint_refused(edited_checkpoint("K\3K\1\x86", "K\1K\2\x86"),
                                 ErrorKind::unsupported, "strided"));
  EXPECT_TRUE(checkpoint_refused(edited_checkpoint("K\4K\2K\3", "K\5K\2K\3"),
                                 ErrorKind::invalid_file, "larger than its storage"));
}

TEST(TorchCheckpoint, RefusesAFailedDownload) {
  const std::string whole = bytes_of(fixture("formats/torch.bin"));
  for (const std::size_t size : {std::size_t{4}, whole.size() / 2, whole.size() - 1}) {
    EXPECT_TRUE(checkpoint_refused(whole.substr(0, size), ErrorKind::invalid_file, "damaged"));
  }
  EXPECT_TRUE(checkpoint_refused("", ErrorKind::invalid_file, "empty"));
  EXPECT_TRUE(checkpoint_refused("version https://git-lfs", ErrorKind::invalid_file, "Git LFS"));
}

}  // namespace
}  // namespace lockstep::formats
