// The drafter's parts. tests/engine/speculation_test.cpp has the whole of it in the step loop.

#include <gtest/gtest.h>

#include <cmath>
#include <functional>

#include "drafting/cheap_model.h"
#include "drafting/history/history.h"
#include "drafting/joint_record.h"
#include "drafting/pacing.h"
#include "drafting/sizing.h"
#include "drafting/track_record.h"
#include "sampling/candidates.h"
#include "support/errors.h"
#include "support/random_weights.h"
#include "support/tokenizers.h"

namespace lockstep::drafting {
namespace {

using testing::Draws;
using testing::make_tokenizer;
using testing::TokenizerPieces;

std::vector<Token> draw_tokens(Draws& draws, int count, int kinds) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = draws.between(0, kinds - 1);
  return tokens;
}

TEST(TextIndex, FindsTheLongestMatchAsTheTextGrowsAndIsCut) {
  Draws draws(1);
  TextIndex index;
  for (int round = 0; round < 300; ++round) {
    index.append(draw_tokens(draws, draws.between(1, 80), 40));
    if (round % 40 == 2) index = TextIndex(std::make_shared<TextIndex>(index));
    if (round % 7 == 3) index.truncate(index.size() - draws.between(0, 30));
    if (round % 100 == 99) index.drop_oldest(index.size() / 2);

    const std::span<const Token> text = index.tokens();
    const std::span<const Token> query =
        tail(text.first(draws.between(1, index.size() - 1)), draws.between(1, 40));
    int longest = 0;
    index.for_each_match(query, [&](const Match& match) {
      EXPECT_TRUE(std::ranges::equal(tail(text.first(match.position), match.length),
                                     tail(query, match.length)));
      longest = std::max(longest, match.length);
    });
    EXPECT_EQ(longest, std::min<int>(query.size(), TextIndex::kLongestMatch));
  }
  EXPECT_GT(index.size(), 2048);  // so its tables grew
}

TEST(SharedHistory, KeepsTheNewestTextsWithinItsBound) {
  Draws draws(2);
  SharedHistory shared(SharedHistory::kLeastBytes);
  for (const int size : {100, 100'000, 2000, 2000, 2000, 2000, 2000, 2000, 5}) {
    const std::vector<Token> text = draw_tokens(draws, size, 1000);
    shared.add_text(model::kNoSalt, text);
    const TextIndex& kept = *shared.text(model::kNoSalt);
    EXPECT_LE(kept.size() * TextIndex::kMaxBytesPerToken, SharedHistory::kLeastBytes / 2);
    EXPECT_EQ(tail(kept.tokens(), 2).front(), text.back());
  }
}

TEST(SharedHistory, KeepsTheNewestSaltsWithinTheSameBound) {
  Draws draws(2);
  SharedHistory shared(SharedHistory::kLeastBytes);
  for (model::Salt salt = 1; salt <= 100; ++salt) {
    const std::vector<Token> text = draw_tokens(draws, draws.between(1, 2000), 1000);
    EXPECT_EQ(shared.text(salt), nullptr);
    shared.add_text(salt, text);
    shared.add_text(model::kNoSalt, tail(text, 50));
    EXPECT_TRUE(std::ranges::equal(shared.text(salt)->tokens().first(text.size()), text));
    EXPECT_LE(shared.text_bytes(), SharedHistory::kLeastBytes / 2);
  }
  EXPECT_EQ(shared.text(1), nullptr);
  EXPECT_NE(shared.text(99), nullptr);
  EXPECT_GT(shared.text(model::kNoSalt)->size(), 4000);
}

TEST(RecentTopLogits, FollowTheLogitsAndFadeOnceATokenDropsOut) {
  RecentTopLogits recent;
  sampling::Candidates scratch;
  std::vector<TopLogit> top_logits;
  const auto add_row = [&](float logit_of_last) {
    std::vector<float> logits(2 * RecentTopLogits::kCount);
    logits[7] = 4;
    logits.back() = logit_of_last;
    find_top_logits(logits, scratch, top_logits);
    recent.add(top_logits);
    return recent.closeness_of(static_cast<Token>(logits.size()) - 1);
  };
  const RecentTopLogits::Closeness near = add_row(2);
  EXPECT_EQ(recent.closeness_of(7).newest, 1);
  EXPECT_EQ(near.newest, 1 - 2.0F / 16);
  const RecentTopLogits::Closeness gone = add_row(-1);
  EXPECT_EQ(gone.newest, 0);
  EXPECT_FLOAT_EQ(gone.average, 0.8F * near.average);
}

TEST(TrackRecord, LearnsWhatAClaimIsWorth) {
  for (const auto& [claim, right_one_in] : {std::pair(0.1F, 100), {1.0F, 4}, {0.4F, 1}}) {
    TrackRecord record(1);
    std::vector<Token> tokens;
    for (int step = 1; step <= 300; ++step) {
      record.begin(tokens);
      record.add({.token = 1, .confidence = claim});
      tokens.push_back(step % right_one_in == 0 ? 1 : 0);
    }
    EXPECT_NEAR(record.prefix_chance() * right_one_in, 1, right_one_in == 100 ? 1 : 0.25) << claim;
  }
}

TEST(JointRecord, WeighsHistorysTokenByWhatTheModelThinksOfIt) {
  const JointRecord record;
  const auto choose = [&](Token hint, float chance, std::optional<float> share) {
    return record.choose({{1, 0.5F}, DraftToken{.token = hint, .chance = chance}, share});
  };
  EXPECT_GT(choose(1, 0.5F, 0.5F).chance, 0.65);
  EXPECT_EQ(choose(2, 0.6F, 0.35F).token, 2);
  EXPECT_EQ(choose(2, 0.6F, 0.001F).token, 1);
  EXPECT_EQ(choose(2, 0.6F, std::nullopt).token, 2);  // the model cannot name it
}

TEST(JointRecord, LearnsWhichSourceToBelieveAtWhichDepth) {
  for (const Token right : {1, 2}) {
    JointRecord record;
    std::vector<Token> tokens;
    const Opinions split = {{1, 0.6F}, DraftToken{.token = 2, .chance = 0.6F}, 0.1F};
    for (int step = 0; step < 60; ++step) {
      record.begin(tokens);
      record.add(record.choose(split), split);
      tokens.push_back(right);
    }
    EXPECT_EQ(record.draft()[0].token, right);
    EXPECT_GT(record.draft()[0].chance, 0.85);
  }

  JointRecord record;
  std::vector<Token> tokens;
  const Opinions alone = {{1, 0.6F}};
  for (int step = 0; step < 200; ++step) {
    record.begin(tokens);
    for (int depth = 0; depth < 2; ++depth) record.add(record.choose(alone), alone);
    tokens.insert(tokens.end(), {1, step % 3 == 0 ? 1 : 0});
  }
  EXPECT_GT(record.draft()[0].chance, 0.85);
  EXPECT_NEAR(record.draft()[1].chance, 0.35, 0.15);
}

/// Steps of 1 to 12 rows on a machine that slows as the context grows, jitters and stalls.
void time_steps(CostModel& costs, int count, const std::function<double(int)>& cost) {
  Draws draws(3);
  for (int step = 0; step < count; ++step) {
    const int rows = draws.between(1, 12);
    const double jitter = draws.between(95, 105) / 100.0 * (draws.between(0, 20) == 0 ? 4 : 1);
    costs.observe({1, rows, rows}, 0.01 * (1 + step / 500.0) * cost(rows) * jitter);
  }
}

TEST(CostModel, LearnsTheCostOfRowsThroughDriftAndStalls) {
  const std::function<double(int)> machines[] = {
      [](int rows) { return 1 + 0.02 * (rows - 1); }, [](int rows) { return 0.1 + 0.9 * rows; },
      [](int rows) { return std::max(1.0, rows / 4.0); }};
  for (const auto& cost : machines) {
    CostModel costs;
    time_steps(costs, 300, cost);
    for (const int rows : {2, 4, 8, 12}) EXPECT_NEAR(costs.cost(rows) / cost(rows), 1, 0.1) << rows;
    EXPECT_NEAR(costs.seconds_per_step(), 0.016, 0.002);
  }
}

TEST(CostModel, ExpectsRowsToCostMoreWhenExpertsComeFromDisk) {
  CostModel costs({.experts_on_disk = 0.5, .experts_per_row = 1.0 / 16});
  for (int step = 0; step < 300; ++step) costs.observe({1, 1, 1}, 0.3);
  EXPECT_GT(costs.cost(2), 1.7);
  EXPECT_LT(costs.cost(64), 20);  // since the rows come to share their experts
  const auto cheap = [](int rows) { return 1 + 0.1 * (rows - 1); };
  time_steps(costs, 300, cheap);
  EXPECT_NEAR(costs.cost(4) / cheap(4), 1, 0.15);
}

TEST(CostModel, ForgetsWhatItNoLongerMeasures) {
  CostModel costs;
  time_steps(costs, 100, [](int rows) { return rows; });
  EXPECT_GT(costs.cost(2), 1.7);
  for (int step = 0; step < 3000; ++step) costs.observe({1, 1, 1}, 0.01);
  EXPECT_LT(costs.cost(2), 1.2);
}

TEST(Sizer, GivesScarceRowsToTheLikeliestGuesses) {
  const CostModel costs;
  const std::vector<DraftToken> sure(5, {.prefix_chance = 0.9F});
  const std::vector<DraftToken> fading = {
      {.prefix_chance = 0.95F}, {.prefix_chance = 0.5F}, {.prefix_chance = 0.01F}};
  const auto lengths = [&](int spare_rows) {
    Offer offers[] = {{fading}, {sure}, {sure, 2}};
    Sizer().size(offers, StepBudget(costs, {3, 4, 4}, spare_rows), 0);
    return std::array{offers[0].length, offers[1].length, offers[2].length};
  };
  EXPECT_EQ(lengths(60), (std::array{2, 5, 5}));
  EXPECT_EQ(lengths(4), (std::array{1, 3, 0}));
  EXPECT_EQ(lengths(0), (std::array{0, 0, 0}));
}

TEST(DraftVocabulary, ADifferenceIsNamed) {
  const TokenizerPieces target = {.pieces = {"a", "b", "c", "d", "e", "f", "gh"},
                                  .control = {"<end>", "<s>"}};
  const auto check = [&](const std::function<void(TokenizerPieces&)>& change) {
    TokenizerPieces draft = target;
    change(draft);
    check_same_vocabulary(make_tokenizer(target), make_tokenizer(draft));
  };
  const auto refused = [&](const std::function<void(TokenizerPieces&)>& change,
                           std::initializer_list<std::string_view> parts) {
    return testing::fails_with([&] { check(change); }, ErrorKind::invalid_argument, parts);
  };
  EXPECT_NO_THROW(check([](TokenizerPieces& draft) { draft.pieces[0] = "renamed"; }));
  EXPECT_TRUE(
      refused([](TokenizerPieces& draft) { draft.pieces[6] = "hg"; }, {"token 6", "'gh'", "'hg'"}));
  EXPECT_TRUE(refused([](TokenizerPieces& draft) { draft.bytes = false; },
                      {"number of tokens", "265", "9"}));
  EXPECT_TRUE(refused([](TokenizerPieces& draft) { draft.bos = "<s>"; }, {"add_bos_token"}));
}

TEST(CostModel, SlowStepsAfterAPromptDoNotMakeRowsSeemCheap) {
  CostModel costs;
  for (int batch = 0; batch < 5; ++batch) {
    costs.observe({8, 400, 8}, 0.3);
    for (const int rows : {9, 10, 12}) costs.observe({8, rows, rows}, 0.024);
    for (int step = 0; step < 40; ++step) costs.observe({8, 16, 16}, 0.017);
  }
  EXPECT_GT(costs.cost(16) / costs.cost(8), 1.3);
  EXPECT_NEAR(costs.cost(16) * costs.seconds_per_step(), 0.017, 0.0005);
}

// The speed of each of eight choices over plain decoding, given the chance of each one's drafts.
std::vector<double> paced_speeds(const std::array<float, 8>& chances) {
  constexpr int kSteps = 400;
  const CostModel costs;
  const StepBudget budget(costs, {8, 8, 8}, 56);
  Draws draws(3);
  Pacer pacer;
  std::array<Proposal, 8> proposals;
  std::array<std::array<DraftToken, 4>, 8> drafts;
  for (std::size_t i = 0; i < drafts.size(); ++i) {
    proposals[i].id = i;
    float chance = 1;
    for (DraftToken& drafted : drafts[i]) drafted.prefix_chance = chance *= chances[i];
  }
  double time = 0;
  for (int step = 0; step < kSteps; ++step) {
    std::array<Offer, 8> offers;
    for (std::size_t i = 0; i < offers.size(); ++i) offers[i].tokens = drafts[i];
    pacer.weigh(proposals, offers, budget);
    const double stretch = Sizer().size(offers, budget, 0) / budget.cost(0);
    pacer.charge(stretch);
    time += stretch;
    for (std::size_t i = 0; i < offers.size(); ++i) {
      int accepted = 0;
      while (accepted < offers[i].length && draws.between(0, 99) < 100.0 * chances[i]) ++accepted;
      proposals[i].generated += 1 + accepted;
    }
  }
  std::vector<double> speeds(proposals.size());
  for (std::size_t i = 0; i < speeds.size(); ++i)
    speeds[i] = static_cast<double>(proposals[i].generated) / time;
  return speeds;
}

TEST(Pacer, EasyTextsDoNotSlowAHardOneInTheirBatch) {
  const std::vector<double> speeds = paced_speeds({0.3F, 0.6F, 0.6F, 0.6F, 0.6F, 0.7F, 0.7F, 0.7F});
  EXPECT_GT(std::ranges::min(speeds), 0.97);
}

TEST(Pacer, ACopiedTextGainsBesideOnesThatNothingPredicts) {
  const std::vector<double> speeds = paced_speeds({0.98F, 0, 0, 0, 0, 0, 0, 0});
  EXPECT_GT(speeds.front(), 3);
}

TEST(Pacer, ABatchOfEasyTextsAllGain) {
  EXPECT_GT(std::ranges::min(paced_speeds({0.8F, 0.8F, 0.8F, 0.8F, 0.9F, 0.9F, 0.9F, 0.9F})), 1.05);
}

}  // namespace
}  // namespace lockstep::drafting
