// Each stage against values worked by hand, against its definition, and against llama.cpp.
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/json.h"
#include "formats/gguf.h"
#include "formats/json_file.h"
#include "helpers.h"
#include "sampling/sampler.h"
#include "support/files.h"

namespace lockstep::sampling {
namespace {

Row logs_of(Row probabilities) {
  for (float& value : probabilities) value = std::log(value);
  return probabilities;
}

TEST(Stages, KeepTheWorkedCandidates) {
  // In order, the tokens are 1, 3, 0, 4, 2, 5. The entropy is 1.507, the logits' deviation 0.93,
  // and the running shares of the curvature are 0.238, 0.571, 0.762 and 1.
  const Row row = logs_of({0.15F, 0.4F, 0.05F, 0.25F, 0.12F, 0.03F});
  const std::pair<std::string, Tokens> cases[] = {
      {R"("top_k":2)", {1, 3}},
      {R"("top_k":2, "min_keep":4)", {1, 3}},
      {R"("top_k":5000000)", {0, 1, 2, 3, 4, 5}},
      {R"("top_p":0.7)", {0, 1, 3}},
      {R"("top_p":0)", {1}},
      {R"("top_p":0.1, "min_keep":2)", {1, 3}},
      {R"("top_p":0.1, "min_keep":99)", {0, 1, 2, 3, 4, 5}},
      {R"("min_p":0.35)", {0, 1, 3}},
      {R"("min_p":1)", {1}},
      {R"("min_p":0.9, "min_keep":2)", {1, 3}},
      {R"("typical_p":0.3)", {0, 3}},
      {R"("typical_p":0.3, "min_keep":3)", {0, 1, 3}},
      {R"("tfs_z":0.5)", {1}},
      {R"("tfs_z":0.6)", {1, 3}},
      {R"("tfs_z":0.6, "min_keep":3)", {0, 1, 3}},
      {R"("top_n_sigma":1, "min_keep":5)", {1, 3}},
      {R"("xtc_probability":1, "xtc_threshold":0.14)", {0, 2, 4, 5}},
      {R"("xtc_probability":1, "xtc_threshold":0.3)", {0, 1, 2, 3, 4, 5}},
      {R"("xtc_probability":1, "xtc_threshold":0.14, "min_keep":5)", {0, 1, 2, 3, 4, 5}},
      {R"("temperature":0)", {1}},
      {R"("mirostat":2, "mirostat_tau":1.45, "top_k":1)", {0, 1, 3}},
      {R"("mirostat":2, "mirostat_tau":0)", {1}},
      // The order, and stages that are left out or listed twice.
      {R"("top_p":0.6, "top_k":2, "samplers":"pk")", {1, 3}},
      {R"("top_p":0.6, "top_k":2, "samplers":"kp")", {1}},
      {R"("top_p":0.6, "samplers":"pp")", {1}},
      {R"("top_p":0.6, "top_k":3, "samplers":"k")", {0, 1, 3}},
      {R"("top_k":1, "adaptive_target":0.03, "samplers":"ak")", {1}},
      {R"("temperature":0, "xtc_probability":1, "xtc_threshold":0.14)", {0}},
  };
  for (const auto& [fields, expected] : cases) {
    EXPECT_EQ(Rig(fields).survivors(row), expected) << fields;
  }
}

TEST(Stages, InfillEndsASuggestionThatTheModelIsUnsureOf) {
  const Token end = vocabulary().special().eos.value_or(-1);
  const auto survivors = [&](const std::string& fields, const std::map<Token, float>& given) {
    Row probabilities(vocabulary().size(), 1e-9F);
    for (const auto& [token, probability] : given) probabilities[token] = probability;
    return Rig(R"("samplers":"ki", )" + fields).survivors(logs_of(probabilities));
  };
  // 3 candidates * 3 * 0.11 is more than 0.89, and with 0.09 it is less than 0.91.
  EXPECT_EQ(survivors(R"("top_k":3)", {{0, 0.6F}, {1, 0.29F}, {end, 0.11F}}), Tokens{end});
  EXPECT_EQ(survivors(R"("top_k":3)", {{0, 0.6F}, {1, 0.31F}, {end, 0.09F}}), (Tokens{0, end}));
  // Of the two texts that reach 0.2, each has more than a third of their sum.
  EXPECT_EQ(survivors(R"("top_k":3)", {{0, 0.5F}, {1, 0.31F}, {2, 0.19F}}), (Tokens{0, 1}));

  std::map<Token, float> unsure = {{0, 0.19F}, {1, 0.17F}, {2, 0.16F}, {3, 0.16F}, {4, 0.16F}};
  unsure[5] = 0.16F;
  EXPECT_EQ(survivors(R"("top_k":6)", unsure), Tokens{end});
  EXPECT_EQ(survivors(R"("top_k":6, "ignore_eos":true)", unsure), Tokens{0});
  unsure.erase(4);
  unsure.erase(5);
  unsure.insert({{id("\n"), 0.15F}, {id("\n\n"), 0.17F}});
  EXPECT_EQ(survivors(R"("top_k":6)", unsure), Tokens{id("\n\n")});
  EXPECT_EQ(survivors(R"("top_k":0)", unsure), (Tokens{id("\n\n"), end}));
}

TEST(Stages, BreakTiesTowardsTheLowerToken) {
  const Row row = {-0.0F, -1, 0.0F, 0.0F};
  EXPECT_EQ(Rig(R"("temperature":0)").survivors(row), Tokens{0});
  EXPECT_EQ(Rig(R"("top_k":2)").survivors(row), (Tokens{0, 2}));
  EXPECT_EQ(Rig(R"("top_p":0.5)").survivors(row), (Tokens{0, 2}));
}

TEST(Stages, GiveTheWorkedLogits) {
  struct Case {
    std::string fields, prompt;
    Row row, expected;
  };
  const Row zeros(8);
  const std::string dry = R"("dry_multiplier":0.8)";
  const auto at = [&](Token token, float logit) {
    Row row = zeros;
    row[token] = logit;
    return row;
  };
  const Case cases[] = {
      {R"("temperature":0.5)", "", {1, -2}, {2, -4}},
      // An entropy of ln 2 among 2 candidates gives the top of the range.
      {R"("dynatemp_range":1)", "", {3, 3, kRemoved}, {1.5, 1.5, kRemoved}},
      {R"("adaptive_target":0.2)", "", logs_of({0.2F, 0.8F, 0}), {5, 5 - 40 / 3.0F, kRemoved}},
      {R"("repeat_penalty":2)", "ab", {2, -2, 2}, {1, -4, 2}},
      {R"("frequency_penalty":1, "presence_penalty":0.5)", "aab", {0, 0, 0}, {-2.5, -1.5, 0}},
      {R"("presence_penalty":1, "repeat_last_n":1)", "ab", {0, 0}, {0, -1}},
      {R"("presence_penalty":1, "repeat_last_n":-1, "n_ctx":2)", "abc", {0, 0, 0}, {0, -1, -1}},
      {R"("presence_penalty":1, "penalty_prompt":"b")", "a", {0, 0}, {0, -1}},
      {R"("presence_penalty":1, "penalty_prompt":[-3, 99999, 1])", "a", {0, 0}, {0, -1}},
      {R"("presence_penalty":1, "penalty_prompt":[])", "a", {0, 0}, {0, 0}},
      {R"("presence_penalty":1)", "\n", zeros, at(id("\n"), -1)},
      {R"("presence_penalty":1, "penalize_nl":false)", "\n", zeros, zeros},
      {R"("presence_penalty":1, "mirostat":2)", "a", {0, 0}, {0, 0}},
      {dry, "abcab", zeros, at(2, -0.8F)},
      {dry + R"(, "penalty_prompt":[])", "abcdabc", zeros, at(3, -1.4F)},
      {dry, "aaaaa", zeros, at(0, -2.45F)},
      {dry, "a:bca:b", zeros, zeros},
      {dry, "ab:cab", zeros, zeros},
      {dry + R"(, "dry_sequence_breakers":["ab"])", "abcdeabcd", zeros, at(4, -0.8F)},
      {dry + R"(, "dry_penalty_last_n":4)", "abcab", zeros, zeros},
      {R"("logit_bias":[[0,1], [0,2], ["bc",-1], [3,false], [-1,5], [99999,5]])",
       "",
       {0, 0, 0, 0},
       {3, -1, -1, kRemoved}},
      {R"("logit_bias":{"1":2, "a":-1}, "temperature":0.5)", "", {0, 0}, {-2, 4}},
  };
  for (const Case& c : cases) {
    SCOPED_TRACE(c.fields + " after " + c.prompt);
    expect_near(Rig(c.fields, c.prompt).final_logits(c.row), c.expected);
  }
}

TEST(Stages, EachPenaltyTurnsAGreedyChoice) {
  for (const std::string penalty :
       {R"("presence_penalty":0.5)", R"("frequency_penalty":0.5)", R"("repeat_penalty":1.5)"}) {
    EXPECT_EQ(Rig(penalty + R"(, "temperature":0)").write({2, 1.8F}, 2), "ab") << penalty;
  }
}

TEST(Stages, PenaltiesSeeTheirWholeWindow) {
  for (const int window : {1, 63, 64, 65, 200}) {
    Rig rig(R"("frequency_penalty":1, "repeat_last_n":)" + std::to_string(window), "aaa");
    for (int count = 0; count < 260; ++count, rig.accept("b")) {
      const int recent = std::min(count, window);
      ASSERT_EQ(rig.final_logits({0, 0}),
                (Row{-1.0F * std::min(3, window - recent), -1.0F * recent}))
          << window << " " << count;
    }
  }
}

TEST(Stages, GuidanceComesBeforeBias) {
  Rig rig(R"("cfg_scale":2, "logit_bias":[[0,1]])");
  expect_near(rig.final_logits(logs_of({2, 2}), logs_of({1, 4})),
              {std::log(0.25F / 0.2F) + 1, std::log(0.25F / 0.8F)});
  EXPECT_TRUE(fails_with(
      [&] {
        rig.final_logits({0, 0}, {0});
      },
      ErrorKind::invalid_argument, {"1 logits", "2"}));
}

TEST(Stages, AdaptivePLearnsOnlyFromItsOwnDraws) {
  const Row row = logs_of({0.6F, 0.2F, 0.2F});
  const std::string fields = R"("adaptive_target":0.6, "adaptive_decay":0.5, "top_k":1)";
  const auto logit_after = [&](const std::string& more, bool drawn) {
    Rig rig(fields + more);
    drawn ? void(rig.write(row, 1)) : rig.accept("a");
    return rig.final_logits(row)[0];
  };
  const auto peak = [](double aim) {
    const double distance = (1 - aim) / 0.3;
    return 5 - 10 * distance * distance / (1 + distance);
  };
  // S = 1.2 and W = 2 become 0.6 + q and 2, where q is 1 after top-k and 0.6 before it.
  EXPECT_NEAR(logit_after("", false), peak(0.6), 1e-4);
  EXPECT_NEAR(logit_after("", true), peak(0.4), 1e-4);
  EXPECT_NEAR(logit_after(R"(, "adaptive_updt_w_cur":false)", true), peak(0.6), 1e-4);
}

TEST(Probabilities, AreRawOrThoseOfTheFinalCandidates) {
  const Row row = logs_of({1, 5, 0, 4});
  Rig rig(R"("top_k":2, "logit_bias":[[1,false]])");
  rig.pick(row);
  const Probabilities raw = raw_logprobs(row, 0, 9, rig.workspace);
  EXPECT_NEAR(raw.value, std::log(0.1), 1e-6);
  ASSERT_EQ(raw.top.size(), 4U);
  EXPECT_EQ(raw.top[0].token, 1);
  EXPECT_NEAR(raw.top[1].value, std::log(0.4), 1e-6);
  EXPECT_EQ(raw.top[3].value, kLowestLogit);
  const Probabilities drawn = final_probabilities(0, 9, rig.workspace);
  EXPECT_NEAR(drawn.value, 0.2, 1e-6);
  ASSERT_EQ(drawn.top.size(), 2U);
  EXPECT_EQ(drawn.top[0].token, 3);
}

// The truncating stages as they are defined, on fully sorted candidates.
class Sorted {
 public:
  explicit Sorted(const Row& row) {
    double total = 0;
    for (Token token = 0; token < std::ssize(row); ++token) {
      if (row[token] != kRemoved) items_.push_back({token, std::exp(double{row[token]})});
      total += std::exp(double{row[token]});
    }
    for (Item& item : items_) item.p /= total;
    sort_by([](double p) { return -p; });
  }

  void sort_by_typicality() {
    double entropy = 0;
    for (const Item& item : items_) entropy -= item.p * std::log(item.p);
    sort_by([&](double p) { return std::fabs(-std::log(p) - entropy); });
  }

  std::size_t count_for_mass(double mass) const {
    std::size_t count = 0;
    while (count < items_.size() && mass > 0) mass -= items_[count++].p;
    return count;
  }

  std::size_t tail_free_count(double z) const {
    std::vector<double> sums;
    for (std::size_t i = 0; i + 2 < items_.size(); ++i) {
      sums.push_back(std::fabs(items_[i].p - 2 * items_[i + 1].p + items_[i + 2].p));
    }
    if (std::accumulate(sums.begin(), sums.end(), 0.0) <= 1e-6) sums.assign(sums.size(), 1);
    std::partial_sum(sums.begin(), sums.end(), sums.begin());
    const auto cut = std::upper_bound(sums.begin() + 1, sums.end(), z * sums.back());
    return cut == sums.end() ? items_.size() : cut - sums.begin();
  }

  Tokens first(std::size_t count) const {
    Tokens tokens;
    for (std::size_t i = 0; i < std::min(count, items_.size()); ++i) {
      tokens.push_back(items_[i].token);
    }
    std::sort(tokens.begin(), tokens.end());
    return tokens;
  }

 private:
  struct Item {
    Token token;
    double p;
  };

  template <class Key>
  void sort_by(Key key) {
    std::stable_sort(items_.begin(), items_.end(),
                     [&](const Item& a, const Item& b) { return key(a.p) < key(b.p); });
  }

  std::vector<Item> items_;
};

TEST(Stages, FindTheCutsOfAFullSortWithoutOne) {
  for (int seed = 0; seed < 30; ++seed) {
    SCOPED_TRACE(seed);
    Row row = random_logits(seed, 2500 + 37 * seed, std::array{0.0, 0.5, 2.0, 4.0, 8.0}[seed % 5]);
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (seed % 3 == 1) row[i] = std::round(row[i] * 4) / 4;  // many ties
      if (seed % 3 == 2 && i % (seed < 15 ? 3 : 50) != 0) row[i] = kRemoved;
    }
    Sorted sorted(row);
    for (const int k : {2, 40, 1000}) {
      EXPECT_EQ(Rig(R"("top_k":)" + std::to_string(k)).survivors(row), sorted.first(k)) << k;
    }
    for (const std::string share : {"0.3137", "0.9731"}) {
      EXPECT_EQ(Rig(R"("top_p":)" + share).survivors(row),
                sorted.first(sorted.count_for_mass(std::stof(share))));
      EXPECT_EQ(Rig(R"("tfs_z":)" + share).survivors(row),
                sorted.first(sorted.tail_free_count(std::stof(share))));
    }
    sorted.sort_by_typicality();
    EXPECT_EQ(Rig(R"("typical_p":0.8137)").survivors(row),
              sorted.first(sorted.count_for_mass(0.8137)));
  }
}

void expect_step(Workspace& workspace, const Json& step) {
  Candidates& candidates = workspace.candidates;
  std::int64_t id_sum = 0;
  for (const std::int32_t slot : candidates.at_least(kLowestLogit))
    id_sum += candidates.token(slot);
  EXPECT_EQ(candidates.count(), step["count"].get<std::size_t>());
  EXPECT_EQ(id_sum, step["id_sum"].get<std::int64_t>());
  for (const Json& pair : step["logprobs"]) {
    EXPECT_NEAR(candidates.logit_of(pair[0].get<Token>()) - candidates.log_total(),
                pair[1].get<double>(), 2e-4);
  }
}

TEST(Stages, AgreeWithLlamaCpp) {
  const auto tokenizer = tokenizer::Tokenizer::from_gguf(
      formats::read_gguf_metadata(testing::fixture("sampling/vocabulary.gguf")));
  const Json cases = read_json_file(testing::fixture("sampling/llama_cpp.json"));
  ASSERT_FALSE(cases.empty());
  Workspace workspace;
  for (const Json& c : cases) {
    SCOPED_TRACE(dump_json(c["params"]) + " on " + dump_json(c["size"]));
    const Params params = Params::from_json(dump_json(c["params"]));
    Sampler sampler(params, tokenizer, {}, nullptr);
    auto seed = c["seed"].get<std::uint64_t>();
    for (const Json& step : c["steps"]) {
      sampler.sample(random_logits(seed++, c["size"].get<int>(), c["spread"].get<int>()),
                     workspace);
      expect_step(workspace, step);
      // The noise differs, so this sampler learns from the token that llama.cpp drew.
      Pick pick{step["accept"].get<Token>()};
      if (params.mirostat != 0) pick.feedback = final_probabilities(pick.token, 0, workspace).value;
      if (params.adaptive_target >= 0) {
        pick.feedback = workspace.probabilities[workspace.candidates.slot_of(pick.token).value()];
      }
      sampler.accept(pick);
    }
  }
}

}  // namespace
}  // namespace lockstep::sampling
