// Experts that stay in the model's file: the cache, its failures, and the hashes that guard it.

#include <gtest/gtest.h>

#include <atomic>
#include <cstring>
#include <thread>
#include <utility>

#include "base/error.h"
#include "formats/transform.h"
#include "model/fingerprint.h"
#include "native/random_model.h"
#include "os/file.h"
#include "runners/cpu/experts/expert_cache.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

using cpu::ExpertCache;
using Home = cpu::Weights::Home;

/// Counts the reads of some tensors, and fails as many as it is told to.
struct FlakyDisk {
  formats::Tensor serve(formats::Tensor tensor) {
    tensor.read = [this, read = tensor.read](std::size_t first, std::size_t count, std::byte* out) {
      const bool fails = failures.fetch_sub(1) > 0;
      ++reads;
      if (fails) fail(ErrorKind::io, "the disk is gone");
      read(first, count, out);
    };
    return tensor;
  }

  std::atomic<int> reads = 0;
  std::atomic<int> failures = 0;
};

/// Groups of 16 experts of one F32 panel each, whose values are their numbers. The experts of odd
/// groups have `odd_columns`.
class ShelvedExperts {
 public:
  static constexpr std::size_t kCount = 16;
  static constexpr std::size_t kBytes = 32 * sizeof(float);

  ShelvedExperts(std::size_t groups, std::size_t bytes, std::size_t odd_columns = 1) {
    const cpu::Matrix* absent = &weights_.add(model::Linear());
    for (std::size_t group = 0; group < groups; ++group) {
      const std::size_t columns = group % 2 == 1 ? odd_columns : 1;
      std::vector<cpu::StoredExpert> experts;
      for (std::size_t i = 0; i < kCount; ++i) {
        model::Linear up;
        up.weight = disk.serve(formats::make_tensor(
            "up", {32, columns}, std::vector<float>(32 * columns, value_of(group, i))));
        experts.push_back({{absent, &weights_.add(up, Home::file), absent}});
      }
      list_.add_group(experts, 2);
    }
    cache_.emplace(list_, kernels::find_kernels(""), bytes, false);
  }

  ExpertCache& cache() { return *cache_; }

  /// Each of `rows` rows chooses all of these experts.
  void visit(std::size_t group, const std::vector<std::size_t>& experts, std::size_t rows = 1) {
    std::vector<std::size_t> choices(kCount);
    for (const std::size_t expert : experts) choices[expert] = rows;
    const ExpertCache::Visit current(cache(), group, choices, rows);
    for (auto arrivals = current.next(); !arrivals.empty(); arrivals = current.next()) {
      for (const ExpertCache::Arrival& arrival : arrivals) {
        float value = 0;
        std::memcpy(&value, arrival.data, sizeof value);
        EXPECT_EQ(value, value_of(group, arrival.expert));
        EXPECT_EQ(std::exchange(choices[arrival.expert], 0), rows);
      }
    }
    EXPECT_EQ(choices, std::vector<std::size_t>(kCount));
  }

  /// Visits every expert as a prompt does, and returns how many it read.
  int sweep() {
    const int before = disk.reads;
    for (std::size_t group = 0; group < list_.groups().size(); ++group) {
      visit(group, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}, 100);
    }
    return disk.reads - before;
  }

  void wait_for_reads(int count) const {
    while (disk.reads < count) std::this_thread::yield();
  }

  FlakyDisk disk;

 private:
  static float value_of(std::size_t group, std::size_t expert) {
    return static_cast<float>(group * kCount + expert);
  }

  cpu::Weights weights_;
  cpu::StoredExperts list_;
  std::optional<ExpertCache> cache_;
};

TEST(ExpertCache, TheSmallestReadsEachExpertOnceForAChunk) {
  ShelvedExperts experts(3, 0);
  EXPECT_EQ(experts.sweep(), 48);
  EXPECT_EQ(experts.cache().held_bytes(), ShelvedExperts::kBytes);
  EXPECT_EQ(experts.cache().reads().misses, 48U);
  EXPECT_EQ(experts.cache().reads().bytes, 48 * ShelvedExperts::kBytes);
}

// Evicting the least recently used would give no hit at all.
TEST(ExpertCache, KeepsMostOfItsContentsThroughSweeps) {
  ShelvedExperts experts(12, 96 * ShelvedExperts::kBytes);
  EXPECT_EQ(experts.sweep(), 192);
  for (int i = 0; i < 3; ++i) EXPECT_LE(experts.sweep(), 96 + 16);
}

TEST(ExpertCache, KeepsTheFavouritesWhenATokenNeedsMoreThanItHolds) {
  ShelvedExperts experts(8, 11 * ShelvedExperts::kBytes);
  const auto decode = [&](std::size_t tokens) {
    for (std::size_t token = 0; token < tokens; ++token) {
      for (std::size_t group = 0; group < 8; ++group) experts.visit(group, {0, 1 + token % 15});
    }
    return experts.cache().reads().hits;
  };
  const std::uint64_t before = decode(15);
  EXPECT_EQ(decode(15) - before, 8U * 15);
}

TEST(ExpertCache, GivesEachSizeOfExpertSlotsOfItsOwn) {
  constexpr std::size_t kHalf = (16 + 16 * 3) * ShelvedExperts::kBytes;
  ShelvedExperts experts(4, kHalf, 3);
  experts.sweep();
  EXPECT_EQ(experts.cache().held_bytes(), kHalf);
  experts.cache().release_memory();
  EXPECT_EQ(experts.cache().held_bytes(), 0U);
  EXPECT_EQ(experts.sweep(), 64);
}

TEST(ExpertCache, HoldsItsSlotsFromTheStartAndTakesThemAgainAfterARelease) {
  constexpr std::size_t kAll = 8 * ShelvedExperts::kBytes;
  ShelvedExperts experts(2, kAll);
  EXPECT_EQ(experts.cache().held_bytes(), kAll);
  experts.cache().release_memory();
  experts.visit(0, {1, 2, 3});
  EXPECT_EQ(experts.cache().held_bytes(), 3 * ShelvedExperts::kBytes);
  for (int i = 0; i < 2; ++i) experts.visit(1, {0, 1, 2, 3, 4, 5, 6, 7});
  EXPECT_EQ(experts.cache().held_bytes(), kAll);
  EXPECT_EQ(experts.cache().reads().hits, 8U);
}

TEST(ExpertCache, PlansForTheHashesOfItsExperts) {
  const auto working_bytes = [](std::size_t rows) {
    model::Linear up;
    up.weight = {"up", formats::TensorType::f32, {rows, 1024}, {}};
    up.weight.read = [](std::size_t, std::size_t, std::byte*) { ADD_FAILURE(); };
    cpu::Weights weights;
    const cpu::Matrix* absent = &weights.add(model::Linear());
    const cpu::StoredExpert expert{{absent, &weights.add(up, Home::file), absent}};
    cpu::StoredExperts list;
    list.add_group({&expert, 1}, 1);
    return ExpertCache::working_bytes(list);
  };
  EXPECT_EQ(working_bytes(2048) - working_bytes(1024), 1024 / 32 * sizeof(std::uint64_t));
  EXPECT_EQ(working_bytes(1025) - working_bytes(1024), (1025 - 32) * sizeof(std::uint64_t));
}

// A gate is half of a fused matrix, and a guess may be read in part. A source that stayed in memory
// after such a read would serve the next one.
TEST(StoredExperts, LeaveNoSourceOfATransposedMatrixInMemory) {
  FlakyDisk disk;
  const formats::Tensor fused =
      disk.serve(formats::make_tensor("fused", {2, 640}, std::vector<float>(1280, 1)));
  model::Linear up;
  up.weight = formats::slice_rows(formats::transpose(fused), 0, 64);
  cpu::Weights weights;
  const cpu::Matrix* absent = &weights.add(model::Linear());
  const cpu::StoredExpert expert{{absent, &weights.add(up, Home::file), absent}};
  cpu::StoredExperts list;
  list.add_group({&expert, 1}, 1);
  ThreadPool pool(1);
  const kernels::Kernels& kernels = kernels::find_kernels("");
  weights.load(kernels, pool, {});

  model::ModelFile file;
  file.tensors.push_back(up.weight);
  model::Fingerprint(file).seal(pool);
  EXPECT_EQ(disk.reads, 1);
  weights.hash(kernels, pool, false);
  EXPECT_EQ(disk.reads, 2);
  ExpertCache cache(list, kernels, 0, false);
  const std::vector<std::size_t> choices = {1};
  for (const int reads : {3, 4}) {
    EXPECT_EQ(ExpertCache::Visit(cache, 0, choices, 1).next().size(), 1U);
    cache.release_memory();
    EXPECT_EQ(disk.reads, reads);
  }
}

TEST(ExpertCache, ReadsAGuessAheadAndFailsNothingIfThatFails) {
  for (const int failures : {0, 1}) {
    ShelvedExperts experts(2, 8 * ShelvedExperts::kBytes);
    experts.visit(0, {3});
    experts.disk.failures = failures;
    experts.cache().expect(1, std::vector<std::size_t>{5});
    experts.visit(0, {3});
    experts.wait_for_reads(2);
    experts.visit(1, {5});
    EXPECT_EQ(experts.disk.reads, 2 + failures);
  }
}

TEST(ExpertCache, AFailedReadFailsItsVisitAlone) {
  ShelvedExperts experts(2, 4 * ShelvedExperts::kBytes);
  for (int i = 0; i < 20; ++i) {
    experts.cache().release_memory();
    experts.disk.failures = 1 + i % 3;
    EXPECT_TRUE(fails_with([&] { experts.sweep(); }, ErrorKind::io, {"the disk is gone"}));
    experts.disk.failures = 0;
    experts.sweep();
  }
}

std::vector<model::FeedForward*> experts_of(model::Blueprint& blueprint) {
  std::vector<model::FeedForward*> all;
  for (model::Block& block : blueprint.blocks) {
    if (auto* mixture = std::get_if<model::Experts>(&block.body)) {
      for (model::FeedForward& expert : mixture->experts) all.push_back(&expert);
    }
  }
  return all;
}

TEST(StoredExperts, AFailedStepLeavesRecurrentStateAsItWas) {
  FlakyDisk disk;
  RandomModel model(2, StateKind::recurrent);
  model.add_rare_fields();
  const std::vector<Token> tokens = model.draw_tokens(12);
  const auto expected = plain_logit_bits(*model.make_runner(), tokens);
  for (model::FeedForward* expert : experts_of(model.blueprint)) {
    expert->down.weight = disk.serve(expert->down.weight);
  }
  model.options.expert_cache_bytes = 0;
  const auto runner = model.make_runner("", 2);
  const model::SequenceId sequence = runner->create();
  for (std::size_t at = 0; at < tokens.size(); at += 3) {
    const model::Feed feed{
        .sequence = sequence, .tokens = std::span(tokens).subspan(at, 3), .tentative = 1};
    const std::size_t bytes = runner->state_bytes();
    runner->release_memory();
    disk.failures = 1 << 20;
    EXPECT_TRUE(fails_with([&] { runner->step({&feed, 1}); }, ErrorKind::io, {"disk"}));
    runner->release_memory();
    disk.failures = 0;
    EXPECT_EQ(runner->state_bytes(), bytes);
    EXPECT_EQ(bits_of(runner->step({&feed, 1}).logits(0)), expected[at + 2]);
  }
}

TEST(StoredExperts, AStepsGrowthCountsTheCopyOfRecurrentState) {
  RandomModel model(2, StateKind::recurrent);
  model.add_rare_fields();
  model.options.expert_cache_bytes = 0;
  // A step reads its embeddings once it has taken all its room.
  std::unique_ptr<model::Runner> runner;
  std::size_t peak = 0;
  formats::Tensor& table = model.blueprint.token_embedding;
  table.read = [&, read = table.read](std::size_t first, std::size_t count, std::byte* out) {
    if (runner) peak = runner->state_bytes();
    read(first, count, out);
  };
  runner = model.make_runner();
  const model::SequenceId sequence = runner->create();
  for (const Token& token : model.draw_tokens(3)) {
    const model::Feed feed{.sequence = sequence, .tokens = std::span(&token, 1)};
    const std::size_t expected = runner->state_bytes() + runner->growth_bytes(feed);
    runner->step({&feed, 1});
    EXPECT_EQ(peak, expected);
  }
  EXPECT_GT(peak, runner->state_bytes());
}

TEST(StoredExperts, EveryKindOfBlockHasTheBitsAndTheIdentityOfMemory) {
  constexpr std::array additions = {
      &RandomModel::add_rare_fields, &RandomModel::add_rare_activations, &RandomModel::add_streams,
      &RandomModel::add_latent_experts, &RandomModel::add_per_layer_inputs};
  for (std::size_t seed = 0; seed < additions.size(); ++seed) {
    RandomModel model = RandomModel::with_adapters(seed);
    (model.*additions[seed])();
    const std::vector<Token> tokens = model.draw_tokens(9);
    const std::vector<LoraScale> mix = {{0, 1}, {2, -0.5F}};
    const auto whole = model.make_runner();
    model.options.expert_cache_bytes = seed % 2 * 100'000;
    const auto stored = model.make_runner("", 2);
    const model::Feed feed{.sequence = stored->create(), .tokens = tokens, .adapters = mix};
    EXPECT_EQ(bits_of(stored->step({&feed, 1}).logits(0)),
              plain_logit_bits(*whole, tokens, mix).back());
    EXPECT_GT(stored->expert_reads().misses, 0U) << seed;
    EXPECT_EQ(stored->identity(), whole->identity()) << seed;
  }
}

// The hash goes by pieces of 4 MiB, which end inside panels here.
TEST(StoredExperts, LargeMatricesHashAsInMemory) {
  const auto hash_with = [](Home even, Home odd) {
    cpu::Weights weights;
    for (std::size_t i = 0; i < 4; ++i) {
      model::Linear linear;
      linear.weight = {"w", formats::TensorType::f32, {1000, 701}, {}};
      linear.weight.read = [i](std::size_t first, std::size_t count, std::byte* out) {
        for (std::size_t row = 0; row < count; ++row) {
          std::memset(out + row * 701 * 4, static_cast<int>((i + first + row) % 61), 701 * 4);
        }
      };
      linear.bias = formats::make_tensor("b", {1000}, std::vector<float>(1000, 0.5F));
      weights.add(linear, i % 2 == 0 ? even : odd);
    }
    ThreadPool pool(2);
    weights.load(kernels::find_kernels(""), pool, {});
    return weights.hash(kernels::find_kernels(""), pool, false);
  };
  const std::uint64_t expected = hash_with(Home::memory, Home::memory);
  EXPECT_EQ(hash_with(Home::file, Home::memory), expected);
  EXPECT_EQ(hash_with(Home::file, Home::file), expected);
}

TEST(Fingerprint, ChecksAnyRowsOfAStackAfterItHasJoinedTheirHashes) {
  std::vector<float> values(3 * 48);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(i);
  model::ModelFile file;
  formats::Tensor& stack = file.tensors.emplace_back();
  stack.name = "stack";
  stack.shape = {3, 48, 1};
  stack.read = [&](std::size_t first, std::size_t count, std::byte* out) {
    std::memcpy(out, &values[first], count * sizeof(float));
  };
  model::Fingerprint fingerprint(file);
  ThreadPool pool(1);
  fingerprint.seal(pool);
  const auto rows = [&](std::size_t first, std::size_t count) {
    std::vector<float> read(count);
    stack.read(first, count, reinterpret_cast<std::byte*>(read.data()));
    return read;
  };
  EXPECT_EQ(rows(0, 144), values);
  EXPECT_EQ(rows(63, 3), (std::vector<float>{63, 64, 65}));
  values[65] = 0;
  EXPECT_EQ(rows(47, 2), (std::vector<float>{47, 48}));
  EXPECT_TRUE(fails_with([&] { rows(63, 3); }, ErrorKind::io, {"has changed", "stack"}));
  EXPECT_TRUE(fails_with([&] { fingerprint.check(); }, ErrorKind::io, {"has changed"}));
}

TEST(UncachedReads, GiveTheBytesAndErrorsOfOrdinaryOnes) {
  std::string bytes(300'001, '\0');
  for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = static_cast<char>(i % 251);
  const TempDir folder;
  const File file(folder.write("weights", bytes));
  const Memory room(100'000);
  const UncachedReads uncached({room.data(), room.size()});
  const auto read = [&](std::size_t offset, std::size_t size) {
    std::string part(size, '\0');
    file.read_at(offset, std::as_writable_bytes(std::span(part)));
    return part;
  };
  for (const std::size_t offset : {0, 1, 4096, 100'001}) {
    EXPECT_TRUE(read(offset, 200'000) == bytes.substr(offset, 200'000)) << offset;
    EXPECT_TRUE(read(offset, 70'000) == bytes.substr(offset, 70'000)) << offset;
  }
  EXPECT_TRUE(fails_with([&] { read(200'000, 100'002); }, ErrorKind::invalid_file, {"cut short"}));
}

}  // namespace
}  // namespace lockstep::testing
