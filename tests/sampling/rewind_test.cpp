// The public sampler, and that its whole state goes back with it.
#include <random>

#include "helpers.h"
#include "sampling/public_sampler.h"

namespace lockstep::sampling {
namespace {

lockstep::Sampler public_sampler(const std::string& fields,
                                 std::unique_ptr<Constraint> constraint = nullptr) {
  return make_public_sampler(plain_params(fields), vocabulary(), encode("abc"),
                             std::move(constraint));
}

// The rows depend on the last token alone, so the text repeats itself.
Token advance(lockstep::Sampler& sampler) {
  const Tokens last = sampler.recent_tokens(1);
  const int seed = last.empty() ? 99 : last[0];
  if (sampler.position() % 11 == 0) sampler.end_reasoning();
  const Token token =
      sampler.sample(random_logits(seed, kWords, 2), random_logits(seed + 100, kWords, 1));
  sampler.accept(token);
  return token;
}

Tokens advance_to(lockstep::Sampler& sampler, std::size_t position) {
  while (sampler.position() < position) advance(sampler);
  return sampler.recent_tokens();
}

std::string random_settings(std::mt19937& random) {
  const std::string options[] = {
      R"("top_k":8)",
      R"("top_p":0.9, "min_p":0.02)",
      R"("typical_p":0.9, "tfs_z":0.98, "min_keep":3)",
      R"("top_n_sigma":3, "dynatemp_range":0.5)",
      R"("xtc_probability":0.4)",
      R"("samplers":"tmxpyfksdea")",
      R"("repeat_penalty":1.2, "frequency_penalty":0.1)",
      R"("presence_penalty":0.5, "repeat_last_n":150)",
      R"("dry_multiplier":1, "dry_allowed_length":1)",
      R"("mirostat":1, "mirostat_tau":2)",
      R"("mirostat":2, "mirostat_tau":2)",
      R"("adaptive_target":0.2)",
      R"("adaptive_updt_w_cur":false)",
      R"("cfg_scale":1.5)",
      R"("reasoning_budget_start_tag":"a", "reasoning_budget_end_tag":"bc",
         "reasoning_budget_tokens":5, "reasoning_budget_message":"z")",
      R"x("expiring_logit_bias":["((4 : \"de\" : 1, 3))", "((\"f\" : temp ~ 0.5))", "The",
          "(9 : mirostat ~ 2)", "\"$$\" >>", "(-1 : dry_multiplier ~ 1)", "zq", "(())", ":"])x",
  };
  std::string fields = R"("seed":)" + std::to_string(random());
  for (const std::string& option : options) {
    if (random() % 4 == 0) fields += "," + option;
  }
  return fields;
}

TEST(Rewind, ToAnyPositionGivesTheTokensOfNeverLeaving) {
  constexpr std::size_t kLength = 270;  // past two checkpoints and four blocks of history
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    const std::string fields = random_settings(random);
    SCOPED_TRACE(fields);
    lockstep::Sampler sampler =
        public_sampler(fields, round % 8 == 0 ? std::make_unique<Cycle>("abcde", "q") : nullptr);
    lockstep::Sampler straight = sampler;
    const Tokens expected = advance_to(straight, kLength);
    for (const std::size_t position :
         {random() % kLength, std::size_t{127} + random() % 3, random() % kLength}) {
      // Leave the path there, under other noise, and come back.
      if (sampler.position() > position) sampler.rewind(sampler.position() - position);
      advance_to(sampler, position);
      lockstep::Sampler copy = sampler;
      sampler.reseed(round);
      advance_to(sampler, position + 1 + random() % 70);
      sampler.rewind(sampler.position() - position);
      sampler.reseed(straight.seed());
      ASSERT_EQ(advance_to(random() % 2 == 0 ? sampler : copy, kLength), expected) << position;
    }
    sampler.reset();
    ASSERT_EQ(advance_to(sampler, 40), Tokens(expected.begin(), expected.begin() + 40));
  }
}

TEST(PublicSampler, ShowsItsCandidatesAndTokens) {
  lockstep::Sampler sampler = public_sampler(R"("top_k":2, "seed":-1)");
  EXPECT_GE(sampler.seed(), 0);
  EXPECT_TRUE(sampler.candidates().empty());
  const Row row = {0, -5, std::log(3.0F)};
  EXPECT_EQ(sampler.sample(row), sampler.sample(row));
  const std::vector<Candidate> candidates = sampler.candidates();
  ASSERT_EQ(candidates.size(), 2U);
  EXPECT_EQ(candidates[0].token, 2);
  EXPECT_EQ(candidates[0].logit, row[2]);
  EXPECT_NEAR(candidates[0].probability, 0.75, 1e-6);
  for (const Token token : {4, 5, 6}) sampler.accept(token);
  EXPECT_EQ(sampler.recent_tokens(2), (Tokens{5, 6}));
}

TEST(PublicSampler, ALateProcessorSeesEveryToken) {
  lockstep::Sampler sampler = public_sampler("");
  Tokens expected = encode("abc");
  for (const Token token : advance_to(sampler, 200)) expected.push_back(token);
  Tokens seen;
  sampler.add_processor([&](std::span<const Token> tokens, std::span<float> logits) {
    seen.assign(tokens.begin(), tokens.end());
    logits[7] = 1000;
  });
  EXPECT_EQ(advance(sampler), 7);
  EXPECT_EQ(seen, expected);
}

TEST(PublicSampler, RefusesMisuse) {
  lockstep::Sampler sampler = public_sampler(R"("cfg_scale":2)");
  constexpr ErrorKind kInvalid = ErrorKind::invalid_argument;
  EXPECT_TRUE(fails_with([&] { sampler.sample({}); }, kInvalid, {"no logits"}));
  EXPECT_TRUE(fails_with([&] { sampler.sample(Row(2)); }, kInvalid, {"cfg_scale"}));
  EXPECT_TRUE(fails_with([&] { sampler.accept(-1); }, kInvalid, {"-1"}));
  EXPECT_TRUE(fails_with([&] { sampler.rewind(1); }, kInvalid, {"rewind 1"}));
  EXPECT_TRUE(fails_with([&] { sampler.add_processor({}); }, kInvalid, {"empty"}));
  EXPECT_TRUE(fails_with([] { public_sampler(R"("banned_strings":["a"])"); },
                         ErrorKind::unsupported, {"banned_strings"}));
}

}  // namespace
}  // namespace lockstep::sampling
