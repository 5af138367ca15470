// What model/runner.h promises, for each runner and each kind of state.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "model/state.h"
#include "runners/cpu/native_runner.h"
#include "runners/llama/backend.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

using model::Feed;
using model::State;

constexpr int kPositions = 250;
constexpr int kStepTokens = 48;
// Of the largest value in a row. libllama sums attention in 16 bits, in an order that depends on
// the batch. A state that is wrong by one token is off by several times this.
constexpr float kInexactTolerance = 0.01F;

struct Subject {
  std::string runner;
  std::string model;
};

void PrintTo(const Subject& subject, std::ostream* out) {
  *out << subject.runner << '_' << std::filesystem::path(subject.model).stem().string();
}

/// A sequence, and the tokens that it should hold.
struct Tracked {
  State state;
  std::vector<Token> tokens;

  Tracked fork() const { return {state.fork(), tokens}; }
  int size() const { return std::ssize(tokens); }
};

class Contract : public ::testing::TestWithParam<Subject> {
 protected:
  void SetUp() override {
    try {
      if (GetParam().runner == "llama") llama::require_library();
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
    runner_ = make();
    reference_ = make();
  }

  static std::unique_ptr<model::Runner> make(bool hidden_states = false,
                                             formats::TensorType keys = formats::TensorType::f16) {
    const std::filesystem::path path = fixture(GetParam().model);
    const char* quant = is_directory(path) ? "F32" : "";
    if (GetParam().runner == "native") {
      return cpu::make_native_runner(runners::Source(path.string(), quant, {}).blueprint,
                                     {kPositions, kStepTokens, kStepTokens, keys},
                                     std::make_shared<ThreadPool>(1));
    }
    return llama::Source(path.string(), quant, {})
        .file
        ->load({.context_length = kPositions,
                .max_step_tokens = kStepTokens,
                .max_step_outputs = kStepTokens,
                .key_type = keys,
                .hidden_states = hidden_states})
        .runner;
  }

  int draw(int least, int most) { return least + random_() % (most - least + 1); }

  std::vector<Token> draw_tokens(int count) {
    std::vector<Token> tokens(count);
    for (Token& token : tokens) token = draw(0, runner_->caps().vocabulary_size - 1);
    return tokens;
  }

  static model::StepOutput read(model::Runner& runner, const State& state,
                                std::span<const Token> tokens, int outputs) {
    for (; std::ssize(tokens) > outputs;) {
      const Feed feed{state.id(), tokens.first(std::min<int>(kStepTokens, tokens.size() - outputs)),
                      0, 0};
      runner.step({&feed, 1});
      tokens = tokens.subspan(feed.tokens.size());
    }
    const Feed feed{state.id(), tokens, 0, outputs};
    return outputs > 0 ? runner.step({&feed, 1}) : model::StepOutput();
  }

  Tracked start(int length) {
    Tracked tracked{State(*runner_), draw_tokens(length)};
    read(*runner_, tracked.state, tracked.tokens, 0);
    return tracked;
  }

  ::testing::AssertionResult agree(std::span<const float> got,
                                   std::span<const float> wanted) const {
    float largest = 0;
    for (const float value : wanted) largest = std::max(largest, std::abs(value));
    const float tolerance = runner_->caps().exact ? 0 : kInexactTolerance * largest;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      if (std::abs(got[i] - wanted[i]) <= tolerance) continue;
      return ::testing::AssertionFailure() << got[i] << " is not " << wanted[i] << " at " << i;
    }
    return ::testing::AssertionResult(largest > 0);
  }

  /// Feeds new tokens to each, and holds every row to a sequence that only ever read those tokens.
  void step(const std::vector<Tracked*>& group, int count, int tentative = 0) {
    std::vector<Feed> feeds;
    std::size_t most_bytes = runner_->state_bytes();
    for (Tracked* tracked : group) {
      for (const Token token : draw_tokens(count)) tracked->tokens.push_back(token);
      feeds.push_back(
          {tracked->state.id(), std::span(tracked->tokens).last(count), tentative, draw(1, count)});
      most_bytes += runner_->growth_bytes(feeds.back());
    }
    const model::StepOutput output = runner_->step(feeds);
    ASSERT_LE(runner_->state_bytes(), most_bytes);
    std::size_t row = 0;
    for (std::size_t i = 0; i < group.size(); ++i) {
      ASSERT_EQ(group[i]->state.length(), group[i]->size());
      const auto wanted = read(*reference_, State(*reference_), group[i]->tokens, feeds[i].outputs);
      for (int j = 0; j < feeds[i].outputs; ++j) {
        ASSERT_TRUE(agree(output.logits(row++), wanted.logits(j)))
            << "row " << j << " of feed " << i << ", which ends at " << group[i]->size();
      }
    }
  }

  static void cut(Tracked& tracked, int length) {
    const int keepable = tracked.state.keepable(length);
    ASSERT_EQ(tracked.state.truncate(length), keepable);
    ASSERT_LE(keepable, length);
    tracked.tokens.resize(keepable);
  }

  std::vector<std::byte> save(const State& state, const State* longer = nullptr) const {
    std::vector<std::byte> bytes;
    runner_->save(
        state.id(), [&](auto part) { bytes.insert(bytes.end(), part.begin(), part.end()); },
        longer != nullptr ? std::optional(longer->id()) : std::nullopt);
    return bytes;
  }

  State load(std::span<const std::byte> bytes, const State* longer = nullptr) const {
    const auto take = [&](std::span<std::byte> out) {
      if (out.size() > bytes.size()) throw Error(ErrorKind::invalid_file, "cut short");
      std::ranges::copy(bytes.first(out.size()), out.begin());
      bytes = bytes.subspan(out.size());
    };
    State state(*runner_, runner_->load(take, longer != nullptr ? std::optional(longer->id())
                                                                : std::nullopt));
    EXPECT_TRUE(bytes.empty());
    return state;
  }

  std::mt19937 random_{1};
  std::unique_ptr<model::Runner> runner_;
  std::unique_ptr<model::Runner> reference_;
};

TEST_P(Contract, TheToleranceTellsAWrongStateFromTheRightOne) {
  std::vector<Token> tokens = draw_tokens(12);
  const auto right = read(*runner_, State(*runner_), tokens, 1);
  tokens[6] = tokens[6] == 0 ? 1 : 0;
  EXPECT_FALSE(agree(read(*reference_, State(*reference_), tokens, 1).logits(0), right.logits(0)));
}

TEST_P(Contract, RefusesWrongFeedsBeforeChangingAnything) {
  Tracked a = start(kPositions - 40);
  const State b(*runner_);
  const std::vector<Token> many = draw_tokens(41);
  const std::span<const Token> nine = std::span(many).first(9);
  const std::vector<Token> outside{5000};
  const auto with = [&](Feed second) {
    return [&, second] { runner_->step(std::array{Feed{a.state.id(), nine}, second}); };
  };
  EXPECT_TRUE(fails_with(with({b.id(), outside}), ErrorKind::invalid_argument, {"5000"}));
  EXPECT_TRUE(fails_with(with({b.id(), {}}), ErrorKind::invalid_argument, {"0 tokens"}));
  EXPECT_TRUE(fails_with(with({b.id(), nine, 10}), ErrorKind::invalid_argument, {"10 tentative"}));
  EXPECT_TRUE(fails_with(with({a.state.id(), nine}), ErrorKind::invalid_argument, {"twice"}));
  EXPECT_TRUE(fails_with(with({7, nine}), ErrorKind::not_found, {"7"}));
  EXPECT_TRUE(fails_with(with({a.state.id(), many}), ErrorKind::limit_exceeded, {"41", "250"}));
  EXPECT_TRUE(fails_with(with({b.id(), many}), ErrorKind::limit_exceeded, {"48", "50"}));
  step({&a}, 40);
}

TEST_P(Contract, TakesBackAnyNumberOfTentativeTokens) {
  Tracked tracked = start(5);
  for (int round = 0; round < 40; ++round) {
    const int tentative = draw(0, 6);
    ASSERT_NO_FATAL_FAILURE(step({&tracked}, tentative + (round % 13 == 0 ? 12 : 1), tentative));
    const int length = tracked.size() - draw(0, tentative);
    cut(tracked, length);
    ASSERT_EQ(tracked.size(), length);
  }
}

TEST_P(Contract, ACheckpointStaysAsItWasWhileItsSourceGoesOn) {
  Tracked source = start(80);
  const Tracked checkpoint = source.fork();
  EXPECT_EQ(checkpoint.state.exclusive_bytes(), 0U);
  for (int i = 0; i < 3; ++i) step({&source}, kStepTokens);
  EXPECT_EQ(source.state.keepable(100) == 100, runner_->caps().cuts_anywhere);
  Tracked first = checkpoint.fork();
  step({&first, &source}, 4);
  source = {};
  Tracked second = checkpoint.fork();
  step({&second}, 4);
}

TEST_P(Contract, HoldsAnyNumberOfFullSequences) {
  std::vector<Tracked> all;
  std::vector<Tracked*> group;
  for (int i = 0; i < 40; ++i)
    all.push_back(i % 4 == 0 ? start(kPositions - 2) : all.back().fork());
  for (Tracked& tracked : all) group.push_back(&tracked);
  step(group, 1);
  step({&all.front(), &all.back()}, 1);
  all.clear();
  EXPECT_EQ(runner_->state_bytes(), 0U);
}

TEST_P(Contract, AnyHistoryOfStepsForksCutsAndSavesGivesTheSameLogits) {
  std::vector<Tracked> all;
  for (int round = 0; round < 250; ++round) {
    SCOPED_TRACE(round);
    if (all.empty() || draw(0, 20) == 0) all.push_back(start(draw(0, 90)));
    std::ranges::shuffle(all, random_);
    Tracked& one = all.back();
    const int action = draw(0, 9);
    if (action < 2) {
      all.push_back(one.fork());
    } else if (action == 2) {
      cut(one, one.size() - draw(0, std::min(one.size(), 20)));
    } else if (action == 3) {
      one.state = load(save(one.state));
    } else if (action == 4 && all.size() > 5) {
      const std::size_t left = runner_->state_bytes() - one.state.exclusive_bytes();
      all.pop_back();
      ASSERT_EQ(runner_->state_bytes(), left);
    } else {
      const int count = draw(1, 8);
      std::vector<Tracked*> group;
      for (Tracked& tracked : std::span(all).first(std::min<int>(draw(1, 6), all.size()))) {
        if (tracked.size() + count <= kPositions) group.push_back(&tracked);
      }
      ASSERT_NO_FATAL_FAILURE(step(group, count, draw(0, count)));
    }
  }
}

TEST_P(Contract, AnotherRunnerOfTheSameIdentityTakesSavedStates) {
  std::vector<Token> tokens;
  std::vector<std::byte> longer_bytes;
  std::vector<std::byte> shorter_bytes;
  {
    Tracked longer = start(100);
    const Tracked shorter = longer.fork();
    step({&longer}, 40);
    tokens = longer.tokens;
    longer_bytes = save(longer.state);
    shorter_bytes = save(shorter.state, &longer.state);
    EXPECT_LE(shorter_bytes.size(), save(shorter.state).size() + 16);
  }
  const std::uint64_t identity = runner_->identity();
  runner_ = make();
  EXPECT_EQ(runner_->identity(), identity);
  EXPECT_NE(make(false, formats::TensorType::q8_0)->identity(), identity);

  Tracked longer{load(longer_bytes), tokens};
  Tracked shorter{load(shorter_bytes, &longer.state), {tokens.begin(), tokens.begin() + 100}};
  step({&shorter, &longer}, 3);
}

TEST_P(Contract, RefusesBytesThatAreNoState) {
  Tracked tracked = start(30);
  std::vector<std::byte> bytes = save(tracked.state);
  const std::size_t held = runner_->state_bytes();
  EXPECT_TRUE(fails_with([&] { load(std::span(bytes).first(bytes.size() / 2)); },
                         ErrorKind::invalid_file, {}));
  std::ranges::fill(bytes, std::byte{0x7F});
  EXPECT_TRUE(fails_with([&] { load(bytes); }, ErrorKind::invalid_file, {}));
  EXPECT_EQ(runner_->state_bytes(), held);
  step({&tracked}, 2);
}

TEST_P(Contract, HiddenStatesDependOnNeitherChunksNorBatchMates) {
  runner_ = make(/*hidden_states=*/true);
  reference_ = make(/*hidden_states=*/true);
  const std::vector<Token> tokens = draw_tokens(20);
  const std::vector<Token> others = draw_tokens(9);
  const State a(*runner_);
  const State b(*runner_);
  const auto got =
      runner_->step(std::array{Feed{b.id(), others, 0, 2}, Feed{a.id(), tokens, 0, 3}});
  const auto wanted = read(*reference_, State(*reference_), tokens, 3);
  ASSERT_EQ(got.width, static_cast<std::size_t>(runner_->caps().width));
  for (int row = 0; row < 3; ++row) EXPECT_TRUE(agree(got.hidden(2 + row), wanted.hidden(row)));
}

std::vector<Subject> subjects() {
  std::vector<Subject> all = {{"llama", "libllama/mamba.gguf"}};
  for (const char* runner : {"native", "llama"}) {
    // Attention, a window, and a delta rule beside attention.
    for (const char* model : {"models/llama", "models/gemma3", "models/qwen35"}) {
      all.push_back({runner, model});
    }
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Runners, Contract, ::testing::ValuesIn(subjects()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace lockstep::testing

// The OpenMP runtime under libllama never frees one block.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:__kmp_allocate";
}
