#include <atomic>

#include "helpers.h"
#include "os/thread_pool.h"

namespace lockstep::formats {
namespace {

TEST(Transform, SlicesTheOutermostDimension) {
  EXPECT_EQ(to_floats(slice_rows(counting({4, 2}), 1, 2)), (Floats{2, 3, 4, 5}));
  EXPECT_EQ(to_floats(slice_rows(counting({6}), 4, 2)), (Floats{4, 5}));
  const Tensor expert = slice_rows(counting({3, 2, 2}), 2, 1);
  EXPECT_EQ(expert.shape, (Shape{1, 2, 2}));
  EXPECT_EQ(to_floats(expert), (Floats{8, 9, 10, 11}));
  EXPECT_TRUE(fails_with(
      [] {
        slice_rows(counting({4, 2}), 3, 2);
      },
      ErrorKind::invalid_file, {"counting", "4 rows"}));
  EXPECT_TRUE(
      fails_with([] { slice_rows(counting({}), 0, 1); }, ErrorKind::invalid_file, {"scalar"}));
}

TEST(Transform, PermutesTheOutermostDimension) {
  EXPECT_EQ(to_floats(permute_rows(counting({4, 2}), {2, 3, 0, 0})),
            (Floats{4, 5, 6, 7, 0, 1, 0, 1}));
  EXPECT_EQ(to_floats(permute_rows(counting({3}), {2, 0, 1})), (Floats{2, 0, 1}));
  EXPECT_EQ(to_floats(permute_rows(counting({2, 2, 1}), {1, 0})), (Floats{2, 3, 0, 1}));
  EXPECT_TRUE(fails_with(
      [] {
        permute_rows(counting({2, 2}), {2});
      },
      ErrorKind::invalid_file, {"no row 2"}));
}

TEST(Transform, TransposesEachFloatType) {
  for (const TensorType type : {TensorType::f32, TensorType::f16, TensorType::bf16}) {
    const Tensor result = transpose(retype(counting({2, 3}), type));
    EXPECT_EQ(result.shape, (Shape{3, 2}));
    EXPECT_EQ(result.type, type);
    EXPECT_EQ(to_floats(result), (Floats{0, 3, 1, 4, 2, 5}));
  }
  EXPECT_TRUE(
      fails_with([] { transpose(counting({2})); }, ErrorKind::invalid_file, {"1 dimensions"}));
}

TEST(Transform, TransposeReadsItsSourceOnceAPass) {
  const Tensor plain = counting({37, 96});
  Tensor watched = plain;
  std::atomic<int> reads = 0;
  watched.read = [&](std::size_t first, std::size_t count, std::byte* out) {
    ++reads;
    plain.read(first, count, out);
  };
  const Tensor result = transpose(watched);
  ThreadPool pool(3);
  Floats values(96 * 37);
  for (int pass = 1; pass <= 2; ++pass) {
    pool.for_each(12, [&](std::size_t task, int) {
      result.read(task * 8, 8, reinterpret_cast<std::byte*>(&values[task * 8 * 37]));
    });
    EXPECT_EQ(reads, pass);
  }
  EXPECT_EQ(to_floats(transpose(make_tensor("back", {96, 37}, values))), to_floats(plain));
}

TEST(Transform, RowsOfAChainDoNotDependOnHowTheyAreRead) {
  const Tensor chain = retype(
      slice_rows(retype(retype(counting({60, 1056}), TensorType::bf16), TensorType::f32), 5, 50),
      TensorType::q8_0);
  std::vector<std::byte> whole(chain.bytes());
  std::vector<std::byte> by_row(chain.bytes());
  chain.read(0, chain.rows(), whole.data());
  for (std::size_t row = 0; row < chain.rows(); ++row) {
    chain.read(row, 1, &by_row[row * row_bytes(chain.type, chain.columns())]);
  }
  EXPECT_EQ(whole, by_row);
  EXPECT_NEAR(to_floats(chain).back(), 55 * 1056, 256);
}

TEST(Transform, RetypeNamesTheTensorThatItRefuses) {
  EXPECT_TRUE(fails_with(
      [] {
        retype(counting({2, 48}), TensorType::q8_0);
      },
      ErrorKind::invalid_argument, {"counting", "48", "32"}));
  EXPECT_TRUE(fails_with(
      [] {
        retype(counting({1, 256}), TensorType::q2_k);
      },
      ErrorKind::unsupported, {"counting", "Q2_K"}));
  EXPECT_TRUE(
      fails_with([] { to_floats(retype(make_tensor("large", {1}, {1e6}), TensorType::f16)); },
                 ErrorKind::invalid_file, {"large", "1000000", "F16"}));
}

}  // namespace
}  // namespace lockstep::formats
