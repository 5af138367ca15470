// Many choices, many requests and many files must not make a request's own work grow. These tests
// count comparisons, allocations and steps; bench/growth_engine.py measures the time.

#include "drafting/auto_drafter.h"
#include "engine/allocations.h"
#include "engine/rig.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

constexpr int kLongPrompt = 2000;

Params with_choices(int choices, int tokens) {
  return Params{.n_choices = choices}.over(exactly(tokens));
}

TEST_P(EachState, AThousandChoicesReadAndCompareTheirPromptNoMoreThanTwenty) {
  Subject subject(1, GetParam());
  subject.set_context(kLongPrompt + 100);
  const auto runner = subject.make_runner();
  const Tokens prompt = subject.draw_text(kLongPrompt);
  const auto compared_for = [&](int choices) {
    Rig rig(*runner, subject.tokenizer);
    const Stream one = rig.submit({prompt, with_choices(choices, 1)});
    const Stream other = rig.submit({prompt, with_choices(choices, 1)});
    rig.finish();
    EXPECT_LT(rig.status().evaluated_tokens, kLongPrompt + 2U * choices + 64);
    EXPECT_EQ(other.completion(choices - 1).timings.cache_n, kLongPrompt - 1);
    return rig.compared_tokens();
  };
  EXPECT_LT(compared_for(1000), compared_for(20) * 3 / 2);
}

TEST(ManyChoices, ShareThePromptUntilTheyStartAndTheDraftersIndexOfItAfterwards) {
  constexpr std::size_t kChoices = 200;
  Subject subject(1, StateKind::attention);
  subject.set_context(kLongPrompt * 2 + 100);
  subject.options.max_step_outputs = 64;
  const auto runner = subject.make_runner();
  struct Bytes {
    std::size_t to_submit;
    std::size_t to_run;
  };
  const auto bytes_for = [&](int prompt_length) {
    const auto drafter = drafting::make_drafter(*runner, subject.tokenizer);
    Rig rig(*runner, subject.tokenizer, {}, drafter.get());
    const TestRequest request = {subject.draw_text(prompt_length), with_choices(kChoices, 3)};
    std::optional<Stream> stream;
    return Bytes{count_allocated_bytes([&] { stream = rig.submit(request); }),
                 count_allocated_bytes([&] { rig.finish(); })};
  };
  const Bytes few = bytes_for(10);
  const Bytes many = bytes_for(10 + 2 * kLongPrompt);
  constexpr std::size_t kPromptBytes = 2 * kLongPrompt * sizeof(Token);
  EXPECT_LT(many.to_submit, few.to_submit + 8 * kPromptBytes);
  // A running choice and its drafter have a copy each. An index would take six more.
  EXPECT_LT(many.to_run, few.to_run + 3 * kChoices * kPromptBytes);
}

class Growth : public ToyTest {};

TEST_F(Growth, BesideManyChoicesAStreamGetsATokenInEveryStepAndANewRequestStartsAtOnce) {
  ToyRunner narrow(runner.caps().vocabulary_size, 256, 16);
  Rig rig(narrow, tokenizer);
  const Stream crowd = rig.submit({counting(20), with_choices(500, 10)});
  rig.step(5);
  Stream neighbour = rig.submit({prompt, exactly(40)});
  for (int step = 0; step < 40; ++step) {
    const std::uint64_t before = rig.status().evaluated_tokens;
    rig.step();
    ASSERT_TRUE(neighbour.ready()) << step;
    EXPECT_EQ(neighbour.next()->tokens.size(), 1U);
    EXPECT_EQ(rig.status().evaluated_tokens - before, 16U) << "every step is full";
  }
  rig.finish();
  const Params last = Params{.choice_index = 499}.over(exactly(10));
  EXPECT_TRUE(
      same_answer(crowd.completion(499), cold_answer(runner, tokenizer, counting(20), last)));
}

TEST_F(Growth, ManyChoicesLeaveOthersPrefixesInTheCache) {
  Rig rig(runner, tokenizer);
  rig.complete(counting(50, 1), exactly(1));
  rig.run({counting(20), with_choices(1000, 4)});
  EXPECT_EQ(rig.complete(counting(50, 1), exactly(1)).timings.cache_n, 49);
  EXPECT_EQ(rig.complete(counting(20), exactly(1)).timings.cache_n, 19);
}

TEST_F(Growth, ADraftModelReadsThePromptOnceForAllChoices) {
  auto draft = std::make_unique<ToyRunner>(runner.caps().vocabulary_size, 512);
  int read = 0;
  draft->before_step = [&](std::span<const model::Feed> feeds) {
    if (feeds[0].outputs == 0) read += engine::count(feeds[0].tokens);
  };
  const auto drafter = drafting::make_drafter(runner, tokenizer, {.draft_model = std::move(draft)});
  const Params params =
      Params{.draft = DraftMode::model, .speculative_n_min = 1}.over(with_choices(4, 9));
  const Result result = Rig(runner, tokenizer, {}, drafter.get()).run({counting(200), params});
  for (const Completion& choice : result.choices) EXPECT_GT(choice.draft.accepted, 0);
  EXPECT_LE(read, 200);
}

TEST_F(Growth, ARequestIsComparedWithFewOfTheCachedOnesThatHaveItsPrompt) {
  ToyRunner roomy(runner.caps().vocabulary_size, kLongPrompt + 100, 512);
  Rig rig(roomy, tokenizer);
  const auto compared_by = [&](int number) {
    const std::uint64_t before = rig.compared_tokens();
    rig.complete(counting(kLongPrompt) + Tokens{number / 100, number % 100}, exactly(1));
    return rig.compared_tokens() - before;
  };
  for (int number = 0; number < 500; ++number) compared_by(number);
  EXPECT_EQ(rig.status().cache_entries, 500U);
  EXPECT_LT(compared_by(500), 30U * kLongPrompt);
}

TEST_F(Growth, TheSortedCacheFindsWhatComparingWithEveryEntryWould) {
  Draws draws(1);
  engine::PrefixCache cache({}, /*cuts_anywhere=*/true);
  std::vector<std::pair<model::Salt, Tokens>> inserted;
  for (int round = 0; round < 400; ++round) {
    const model::Salt salt = draws.between(0, 2);
    Tokens tokens = counting(draws.one_of(std::array{0, 255, 600}));
    for (int i = draws.between(1, 9); i > 0; --i) tokens.push_back(draws.between(0, 1));
    int longest = 0;
    for (const auto& [other_salt, other] : inserted) {
      const int common = std::ranges::mismatch(tokens, other).in1 - tokens.begin();
      if (other_salt == salt) longest = std::max(longest, common);
    }
    ASSERT_EQ(cache.find({salt, tokens}).length, longest) << round;

    engine::State state(runner);
    const model::Feed feed = {.sequence = state.id(), .tokens = tokens, .outputs = 0};
    runner.step({&feed, 1});
    cache.insert({salt, tokens, std::move(state)});
    inserted.emplace_back(salt, tokens);
  }
}

}  // namespace
}  // namespace lockstep::testing
