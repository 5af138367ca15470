// The draw: its distribution, what it depends on, and what it does at the extremes.
#include <set>

#include "helpers.h"
#include "kernels/kernels.h"
#include "options/tables.h"

namespace lockstep::sampling {
namespace {

// Pearson's statistic has a mean of n - 1 and a variance of twice that.
void expect_distribution(const std::vector<int>& counts, const std::vector<double>& expected,
                         int draws) {
  double statistic = 0;
  for (std::size_t i = 0; i < counts.size(); ++i) {
    const double mean = expected[i] * draws;
    if (mean == 0) {
      EXPECT_EQ(counts[i], 0) << i;
    } else {
      statistic += (counts[i] - mean) * (counts[i] - mean) / mean;
    }
  }
  const auto freedom = static_cast<double>(counts.size() - 1);
  EXPECT_LT(statistic, freedom + 4 * std::sqrt(2 * freedom));
}

TEST(Draw, FollowsTheDistributionWhicheverPartOfTheKeyVaries) {
  constexpr int kDraws = 20'000;
  const Row row = {0, std::log(4.0F), std::log(9.0F), std::log(16.0F), std::log(0.01F), -9};
  const std::vector<double> p = {1 / 10.1, 2 / 10.1, 3 / 10.1, 4 / 10.1, 0.1 / 10.1, 0};
  std::vector<double> pair_p;
  for (const double first : p) {
    for (const double second : p) pair_p.push_back(first * second);
  }
  const std::function<void(Sampler&, int)> variations[] = {
      [](Sampler& sampler, int i) { sampler.reseed(i); },
      [](Sampler& sampler, int i) { sampler.set_choice(i); },
      [](Sampler& sampler, int) { sampler.accept(Token{0}); },
  };
  for (const auto& vary : variations) {
    Rig rig(R"("temperature":2, "top_k":5)");
    // Counting pairs also shows that neighbouring keys are independent.
    std::vector<int> counts(pair_p.size());
    for (int i = 0; i < kDraws; i += 2) {
      vary(rig.sampler, i);
      const Token first = rig.pick(row);
      vary(rig.sampler, i + 1);
      ++counts[first * row.size() + rig.pick(row)];
    }
    expect_distribution(counts, pair_p, kDraws / 2);
  }
}

TEST(Draw, TossesXtcsCoinApartFromTheDraw) {
  constexpr int kDraws = 10'000;
  Rig rig(R"("xtc_probability":0.25, "xtc_threshold":0.25)");
  std::vector<int> counts(3);
  for (int i = 0; i < kDraws; ++i, rig.accept("a")) {
    ++counts[rig.pick({std::log(0.5F), std::log(0.3F), std::log(0.2F)})];
  }
  expect_distribution(counts, {0.75 * 0.5, 0.75 * 0.3 + 0.25 * 0.6, 0.75 * 0.2 + 0.25 * 0.4},
                      kDraws);
}

TEST(Draw, IsTheLargestLogitPlusNoise) {
  Rig rig("");
  for (int seed = 0; seed < 50; ++seed, rig.accept("a")) {
    const Row row = random_logits(seed, 1000, seed % 8);
    std::vector<double> scores;
    for (Token token = 0; token < 1000; ++token) {
      scores.push_back(row[token] + rig.sampler.noise().gumbel(token));
    }
    EXPECT_EQ(rig.pick(row), std::max_element(scores.begin(), scores.end()) - scores.begin());
  }
}

TEST(Draw, DependsOnTheSeedAndTheTokensAlone) {
  const Row row(6);
  // A change here changes every sampled output.
  const std::string pinned = "cefbbfbbaebeefebfbbaaffb";
  EXPECT_EQ(Rig(R"("seed":0)", "The").write(row, 24), pinned);
  EXPECT_NE(Rig(R"("seed":0)", "z").write(row, 24), pinned);

  Rig resumed(R"("seed":0)", "The" + pinned.substr(0, 9));
  Rig(R"("top_p":0.5)").sampler.sample(random_logits(1, 5000, 4), resumed.workspace);
  EXPECT_EQ(resumed.write(row, 15), pinned.substr(9));
}

TEST(Draw, PicksASeedOnlyWhenAskedTo) {
  std::set<std::int64_t> seeds;
  for (const std::int64_t seed : {-1LL, -1LL, 0xFFFFFFFFLL, 0xFFFFFFFFLL, 0LL}) {
    Params params;
    params.seed = seed;
    options::pin_seed(params);
    EXPECT_EQ(params.seed == seed, seed == 0);
    seeds.insert(params.seed);
  }
  EXPECT_EQ(seeds.size(), 5U);
}

TEST(Draw, GivesTheSameBitsOnEveryInstructionSet) {
  for (const std::string fields : {
           R"("top_k":40, "top_p":0.95, "min_p":0.05, "temperature":0.8)",
           R"("top_n_sigma":4, "typical_p":0.97, "top_p":0.97, "dynatemp_range":0.4)",
           R"("tfs_z":0.99, "xtc_probability":0.5, "xtc_threshold":0.02, "adaptive_target":0.1)",
           R"("mirostat":1)",
           R"("mirostat":2, "cfg_scale":1.5, "temperature":1.3)",
       }) {
    const auto trace = [&](const kernels::Kernels& isa) {
      Rig rig(fields);
      rig.workspace = Workspace(isa);
      std::vector<double> seen;
      for (const int size : {1, 3, 15, 16, 17, 33, 2047, 2049, 9001}) {
        Row row = random_logits(size, size, 4);
        for (int i = 1; i < size; i += 7) row[i] = kRemoved;
        const Pick pick = rig.sampler.sample(row, rig.workspace, random_logits(0, size, 1));
        rig.sampler.accept(pick);
        Candidates& left = rig.workspace.candidates;
        seen.insert(seen.end(), {1.0 * pick.token, pick.feedback, left.total()});
        seen.insert(seen.end(), left.logits().begin(), left.logits().end());
      }
      return seen;
    };
    const std::vector<double> expected = trace(kernels::find_kernels("portable"));
    for (const kernels::Kernels* isa : kernels::available_kernels()) {
      EXPECT_EQ(trace(*isa), expected) << isa->name << " " << fields;
    }
  }
}

TEST(Draw, IsGreedyAtTheNarrowExtremes) {
  Row row = random_logits(1, 3000, 2);
  row[0] = kRemoved;
  row[1234] = 6;
  for (const std::string fields : {R"("temperature":0.00002)", R"("temperature":1e-44)",
                                   R"("temperature":-1)", R"("top_p":0.00001)", R"("top_k":1)"}) {
    Rig rig(fields);
    for (int i = 0; i < 10; ++i, rig.accept("a")) EXPECT_EQ(rig.pick(row), 1234) << fields;
  }
}

TEST(Draw, NoSettingsYieldNanOrAMaskedToken) {
  const std::vector<std::string> names = {
      "temperature",    "dynatemp_range", "dynatemp_exponent", "top_p",
      "typical_p",      "tfs_z",          "top_n_sigma",       "xtc_threshold",
      "mirostat_tau",   "mirostat_eta",   "adaptive_target",   "frequency_penalty",
      "dry_multiplier", "dry_base",       "cfg_scale",         "presence_penalty",
      "adaptive_decay", "repeat_penalty"};
  const std::vector<std::string> values = {"2e-38", "0.00001", "0.5", "1", "3", "1e20", "3e38"};
  std::uint64_t state = 1;
  const auto below = [&](std::size_t count) {
    return (state = state * 48271 % 2147483647) % count;
  };
  for (int round = 0; round < 400; ++round) {
    std::string fields = R"("xtc_probability":0.5, "mirostat":)" + std::to_string(below(7) / 3);
    for (int i = 0; i < 6; ++i) {
      fields += ",\"" + names[below(names.size())] + "\":" + values[below(values.size())];
    }
    Row row = random_logits(round, 8, std::array{0.0, 4.0, 1e4, 1e38}[below(4)]);
    row[0] = row[1 + below(7)] = kRemoved;
    Row negative = random_logits(0, 8, 4);
    negative[below(8)] = kRemoved;
    Rig rig(fields, "bcbcbc");
    for (int step = 0; step < 6; ++step) {
      const Pick pick = rig.sampler.sample(row, rig.workspace, negative);
      ASSERT_NE(row[pick.token], kRemoved) << fields;
      ASSERT_TRUE(std::isfinite(rig.workspace.candidates.total() + pick.feedback)) << fields;
      rig.sampler.accept(pick);
    }
  }
}

TEST(Guess, PicksWhatSampleDoesFromTheSameLogitsInAnyOrder) {
  const std::size_t size = vocabulary().size();
  Tokens tokens;  // two ids in three, descending
  for (auto token = static_cast<Token>(size); token-- > 0;) {
    if (token % 3 != 2) tokens.push_back(token);
  }
  for (const std::string fields :
       {R"("temperature":0, "repeat_penalty":1.4)", R"("top_k":40, "top_p":0.9, "min_tokens":9)",
        R"("top_k":5, "logit_bias":[[3,9]])", R"("mirostat":2)", R"("top_n_sigma":1.5)"}) {
    Rig rig(fields);
    for (int step = 0; step < 20; ++step) {
      Row whole = random_logits(step, size, 4);
      for (std::size_t token = 2; token < size; token += 3) whole[token] = kRemoved;
      Row listed;
      for (const Token token : tokens) listed.push_back(whole[token]);
      const Pick pick = rig.sampler.sample(whole, rig.workspace);
      ASSERT_EQ(rig.sampler.guess({listed, tokens, size}, rig.workspace).token, pick.token)
          << fields;
      ASSERT_EQ(rig.sampler.guess({whole, {}, size}, rig.workspace).token, pick.token) << fields;
      rig.sampler.accept(pick);
    }
  }
}

TEST(Draw, RefusesRowsThatHaveNoAnswer) {
  const std::pair<Row, std::string_view> cases[] = {
      {{1, NAN, 2}, "NaN"}, {{1, INFINITY}, "infinite"}, {{kRemoved, kRemoved}, "no token"}};
  for (const auto& c : cases) {
    EXPECT_TRUE(fails_with([&] { Rig(R"("top_k":1)").pick(c.first); }, ErrorKind::invalid_argument,
                           {c.second}));
  }
}

}  // namespace
}  // namespace lockstep::sampling
