#include <cmath>
#include <optional>

#include "kernels/every_isa.h"
#include "kernels/hadamard.h"

namespace lockstep::kernels {
namespace {

struct Head {
  HeadLayout layout;
  std::vector<float> keys;    // [position][key_size]
  std::vector<float> values;  // [position][value_size]
  std::optional<float> sink;

  // The query sees positions `begin` to `end`, which may lie in several segments.
  std::vector<float> attend(const Kernels& kernels, const float* query, int begin, int end) const {
    const std::size_t size = layout.value_size;
    const std::size_t page_bytes = layout.page_bytes();
    const std::size_t positions = values.size() / size;
    std::vector<std::byte> pages(round_up(positions, kSegmentPositions) / kPagePositions *
                                 page_bytes);
    for (std::size_t p = 0; p < positions; ++p) {
      kernels.store_key_value(layout, &keys[p * layout.key_size], &values[p * size],
                              p % kPagePositions, &pages[p / kPagePositions * page_bytes]);
    }
    std::vector<float> partial(partial_floats(size));
    std::vector<std::byte> room(kSegmentPages * layout.value_bytes);
    constexpr int length = kSegmentPositions;
    for (int start = 0; start < end; start += length) {
      const Visible visible{std::clamp(begin - start, 0, length), std::min(end - start, length)};
      Segment segment{.layout = &layout, .query_count = 1, .queries = &query, .visible = &visible};
      segment.value_room = room.data();
      for (std::size_t i = 0; i < kSegmentPages; ++i) {
        segment.pages[i] = &pages[(start / kPagePositions + i) * page_bytes];
      }
      kernels.attend(segment, start > 0, partial.data());
    }
    if (sink) kernels.merge_sink(*sink, size, partial.data());
    std::vector<float> out(size);
    kernels.finish_partial(partial.data(), size, out.data());
    return out;
  }

  std::vector<double> plain(const float* query, int begin, int end) const {
    const std::size_t size = layout.value_size;
    std::vector<double> out(size);
    double total = sink ? std::exp(*sink) : 0;
    for (int p = begin; p < end; ++p) {
      double score = 0;
      for (std::size_t i = 0; i < layout.key_size; ++i) {
        score += query[i] * keys[p * layout.key_size + i];
      }
      total += std::exp(score);
      for (std::size_t i = 0; i < size; ++i) out[i] += std::exp(score) * values[p * size + i];
    }
    for (double& value : out) value /= total;
    return out;
  }
};

TEST(AttentionKernel, MatchesAPlainSoftmax) {
  using enum formats::TensorType;
  testing::Draws draws(1);
  for (const HeadLayout& layout : {HeadLayout(f16, f16, 6, 6), HeadLayout(f16, f16, 80, 80),
                                   HeadLayout(q8_0, f16, 32, 32), HeadLayout(q8_0, q8_0, 64, 64),
                                   HeadLayout(f16, f16, 48, 10), HeadLayout(q8_0, q8_0, 32, 96)}) {
    const std::size_t size = layout.value_size;
    Head head{layout, draws.floats(600 * layout.key_size), draws.floats(600 * size)};
    if (size != layout.key_size) head.sink = 2;
    const std::vector<float> query = draws.floats(layout.key_size);
    for (const Visible range : {Visible{0, 1}, {0, 33}, {0, 600}, {250, 259}, {300, 513}}) {
      const auto out = on_every_isa([&](const Kernels& kernels) {
        return head.attend(kernels, query.data(), range.begin, range.end);
      });
      const auto expected = head.plain(query.data(), range.begin, range.end);
      // The cache rounds to 11 or 8 bits.
      const double tolerance = layout.key_type == f16 ? 1e-3 : 2e-2;
      for (std::size_t i = 0; i < size; ++i) ASSERT_NEAR(out[i], expected[i], tolerance);
    }
  }
}

// What a Q4_0 cache holds of these numbers. Attending to one position alone gives its value.
std::vector<float> in_four_bits(const std::vector<float>& numbers) {
  const std::vector<float> zeros(32);
  std::vector<float> rounded;
  for (auto block = numbers.begin(); block != numbers.end(); block += 32) {
    const Head one{{TensorType::f16, TensorType::q4_0, 32, 32}, zeros, {block, block + 32}};
    const std::vector<float> value = one.attend(find_kernels(""), zeros.data(), 0, 1);
    rounded.insert(rounded.end(), value.begin(), value.end());
  }
  return rounded;
}

TEST(AttentionKernel, FourBitsLoseLessThanEvenLevelsWould) {
  testing::Draws draws(5);
  std::vector<float> numbers = draws.floats(8192);
  hadamard(numbers.data(), numbers.size());  // which makes a bell curve of them
  const std::vector<float> rounded = in_four_bits(numbers);
  double error = 0;
  double even_error = 0;
  for (std::size_t at = 0; at < numbers.size(); at += 32) {
    // The weight type Q4_0 has the levels -8 to 7, and gives the first to the largest magnitude.
    const auto block = std::span(numbers).subspan(at, 32);
    const double step = *std::ranges::max_element(block, {}, [](float x) { return x * x; }) / -8.0;
    for (std::size_t i = 0; i < 32; ++i) {
      error += std::pow(rounded[at + i] - block[i], 2);
      even_error += std::pow(std::min(std::round(block[i] / step), 7.0) * step - block[i], 2);
    }
  }
  EXPECT_LT(error, 0.8 * even_error);
}

TEST(AttentionKernel, InFourBitsMatchesAPlainSoftmaxOfWhatIsStored) {
  using enum formats::TensorType;
  testing::Draws draws(6);
  for (const HeadLayout& layout : {HeadLayout(q4_0, q4_0, 64, 96), HeadLayout(q4_0, f16, 32, 10),
                                   HeadLayout(f16, q4_0, 20, 32)}) {
    const Head head{layout, draws.floats(300 * layout.key_size),
                    draws.floats(300 * layout.value_size), /*sink=*/1};
    Head stored = head;
    if (layout.key_type == q4_0) stored.keys = in_four_bits(head.keys);
    if (layout.value_type == q4_0) stored.values = in_four_bits(head.values);
    const std::vector<float> query = draws.floats(layout.key_size);
    for (const Visible range : {Visible{0, 1}, {0, 33}, {0, 300}, {250, 259}}) {
      const auto out = on_every_isa([&](const Kernels& kernels) {
        return head.attend(kernels, query.data(), range.begin, range.end);
      });
      const auto expected = stored.plain(query.data(), range.begin, range.end);
      // The query and the weights are rounded to 8 bits.
      for (std::size_t i = 0; i < out.size(); ++i) ASSERT_NEAR(out[i], expected[i], 2e-2);
    }
  }
}

TEST(AttentionKernel, ValuesInTheKeysGiveTheBitsOfValuesStoredApart) {
  constexpr std::size_t kKeySize = 576;
  constexpr std::size_t kValueSize = 512;
  for (const formats::TensorType type : {TensorType::f16, TensorType::q8_0, TensorType::q4_0}) {
    testing::Draws draws(3);
    Head apart{{type, type, kKeySize, kValueSize}, draws.floats(270 * kKeySize)};
    for (auto key = apart.keys.begin(); key != apart.keys.end(); key += kKeySize) {
      apart.values.insert(apart.values.end(), key, key + kValueSize);
    }
    Head shared = apart;
    shared.layout = HeadLayout::with_values_in_keys(type, kKeySize, kValueSize);
    EXPECT_EQ(shared.layout.page_bytes(), kPagePositions * formats::row_bytes(type, kKeySize));
    const std::vector<float> query = draws.floats(kKeySize, 0.1F);
    const auto out =
        on_every_isa([&](const Kernels& k) { return shared.attend(k, query.data(), 40, 270); });
    EXPECT_EQ(out, apart.attend(find_kernels(""), query.data(), 40, 270));
  }
}

// Many queries that see the same positions take another route through the kernel than one does.
TEST(AttentionKernel, ManyQueriesGiveTheBitsOfEachAlone) {
  using enum formats::TensorType;
  struct Case {
    HeadLayout layout;
    std::size_t queries;
  };
  const Case cases[] = {
      {{f16, f16, 6, 6}, 97},     {{f16, f16, 150, 40}, 33},
      {{q8_0, f16, 32, 10}, 35},  {{f16, q8_0, 20, 32}, 17},
      {{q8_0, q8_0, 64, 64}, 22}, {HeadLayout::with_values_in_keys(f16, 64, 32), 32},
      {{q4_0, q4_0, 64, 64}, 71}, {{f16, q4_0, 20, 32}, 17},
      {{q4_0, q8_0, 32, 32}, 19}};
  constexpr Visible kSegments[] = {{0, 0}, {70, 256}, {0, 256}, {0, 0}, {0, 141}};
  testing::Draws draws(4);
  for (const Case& test : cases) {
    const HeadLayout& layout = test.layout;
    std::vector<std::byte> pages(kSegmentPages * layout.page_bytes());
    for (std::size_t p = 0; p < kSegmentPositions; ++p) {
      find_kernels("").store_key_value(layout, draws.floats(layout.key_size).data(),
                                       draws.floats(layout.value_size).data(), p % kPagePositions,
                                       &pages[p / kPagePositions * layout.page_bytes()]);
    }
    // Each query, and each query's biases, start one value after the last.
    const std::vector<float> numbers = draws.floats(test.queries + kSegmentPositions);
    std::vector<const float*> queries(test.queries);
    for (std::size_t i = 0; i < test.queries; ++i) queries[i] = &numbers[i];

    const auto attend = [&](const Kernels& kernels, std::size_t together) {
      const std::size_t stride = partial_floats(layout.value_size);
      std::vector<float> partials(test.queries * stride);
      std::vector<std::byte> room(kSegmentPages * layout.value_bytes);
      for (const Visible& seen : kSegments) {
        const std::vector<Visible> visible(together, seen);
        for (std::size_t first = 0; first < test.queries; first += together) {
          Segment segment{.layout = &layout,
                          .query_count = together,
                          .queries = &queries[first],
                          .visible = visible.data(),
                          .biases = seen.begin > 0 ? &queries[first] : nullptr,
                          .value_room = room.data()};
          for (std::size_t i = 0; i < kSegmentPages; ++i) {
            segment.pages[i] = &pages[i * layout.page_bytes()];
          }
          kernels.attend(segment, &seen != kSegments, &partials[first * stride]);
        }
      }
      std::vector<float> out(test.queries * layout.value_size);
      for (std::size_t i = 0; i < test.queries; ++i) {
        kernels.finish_partial(&partials[i * stride], layout.value_size,
                               &out[i * layout.value_size]);
      }
      return out;
    };
    const auto together = on_every_isa([&](const Kernels& k) { return attend(k, test.queries); });
    EXPECT_EQ(testing::bits_of(together), testing::bits_of(attend(find_kernels(""), 1)))
        << test.queries << " queries";
  }
}

TEST(AttentionKernel, AnOverflowAtAnUnseenPositionChangesNothing) {
  using enum formats::TensorType;
  for (const formats::TensorType type : {f16, q8_0, q4_0}) {
    testing::Draws draws(2);
    const Head head{{type, type, 32, 32}, draws.floats(320), draws.floats(320)};
    const std::vector<float> query = draws.floats(32);
    Head spoiled = head;
    spoiled.keys[0] = spoiled.values[0] = INFINITY;
    spoiled.keys[32] = spoiled.values[32] = NAN;
    const auto out =
        on_every_isa([&](const Kernels& k) { return spoiled.attend(k, query.data(), 2, 10); });
    EXPECT_EQ(out, head.attend(find_kernels(""), query.data(), 2, 10));
  }
}

}  // namespace
}  // namespace lockstep::kernels
