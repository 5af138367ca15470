// What overrules the draw: constraints, the reasoning budget and banned strings.
#include "helpers.h"
#include "lockstep/log.h"
#include "sampling/ban_queue.h"

namespace lockstep::sampling {
namespace {

TEST(Mask, ComesBeforeEveryCut) {
  for (const std::string fields : {R"("top_k":1)", R"("temperature":0)", R"("min_p":0.9)",
                                   R"("mirostat":2)", R"("logit_bias":[["The",1e30]])"}) {
    EXPECT_EQ(Rig(fields, "", std::make_unique<Cycle>("zq")).write(favouring("The"), 2), "zq");
  }
}

TEST(Mask, OutlastsAProcessor) {
  Rig rig("", "", std::make_unique<Cycle>("z"));
  rig.sampler.add_processor([](auto, std::span<float> logits) { logits[0] = 1000; });
  EXPECT_EQ(rig.write(favouring("a"), 1), "z");
}

TEST(Mask, ThatLeavesNothingIsAnErrorAndAForbiddenTokenChangesNothing) {
  Rig rig(R"("logit_bias":[["q",false]])", "", std::make_unique<Cycle>("zq"));
  EXPECT_THROW(rig.accept("a"), Error);
  EXPECT_EQ(rig.sampler.forced_tokens(4), encode("z"));
  EXPECT_EQ(rig.write(favouring("a"), 1), "z");
  EXPECT_TRUE(fails_with([&] { rig.pick(favouring("a")); }, ErrorKind::invalid_argument,
                         {"no token is allowed"}));
}

TEST(Mask, ForcedTextGainsNoSpaceFromAVocabularyThatStartsTextsWithOne) {
  tokenizer::Definition definition = testing::make_definition({.pieces = {"z", " z"}});
  definition.added.clear();  // added tokens are found before a normaliser sees the text
  definition.model.ignore_merges = true;
  definition.normalizers.push_back({.type = tokenizer::Normalizer::Type::prepend, .content = " "});
  const tokenizer::Tokenizer spaced(std::move(definition));
  ASSERT_EQ(spaced.encode("z"), Tokens{1});
  const Sampler sampler(plain_params(""), spaced, {}, std::make_unique<Cycle>("z"));
  EXPECT_EQ(sampler.forced_tokens(4), Tokens{0});
}

TEST(Mask, IgnoreEosRemovesTheEndToken) {
  const Row row = favouring("<|end|>");
  EXPECT_EQ(Rig("").pick(row), id("<|end|>"));
  EXPECT_EQ(Rig(R"("ignore_eos":true)").final_logits(row)[id("<|end|>")], kRemoved);
}

std::string budget_of(int tokens, const std::string& more = "") {
  return R"("reasoning_budget_start_tag":"<think>", "reasoning_budget_end_tag":"</think>",
            "reasoning_budget_tokens":)" +
         std::to_string(tokens) + more;
}

TEST(ReasoningBudget, ClosesABlockWhenItIsSpent) {
  struct Case {
    std::string fields, earlier, next;
  };
  const Case cases[] = {
      {budget_of(2), "", "aaaa"},
      {budget_of(-1), "<think>", "aaaa"},
      {budget_of(2), "<think>", "aa</think>a"},
      {budget_of(0), "<think>", "</think>aaa"},
      {budget_of(2), "<think>b</think>", "aaaa"},
      {budget_of(2), "<think>b</think><think>", "aa</think>a"},
      {budget_of(1, R"(, "reasoning_budget_message":"zq")"), "<think>", "azq</think>"},
      {budget_of(2, R"(, "generation_prompt":"<think>\nbb")"), "", "aa</think>a"},
      {budget_of(0, R"(, "generation_prompt":"<think>\n")"), "", "</think>aaa"},
      {budget_of(0, R"(, "generation_prompt":"<think></think>")"), "", "aaaa"},
      {budget_of(1, R"(, "reasoning_budget_start_tag":"bbc")"), "bbbc", "a</think>aa"},
      {budget_of(3, R"(, "reasoning_budget_end_tags":["z", "bc"])"), "<think>bc", "aaaa"},
      {budget_of(3, R"(, "reasoning_budget_end_tags":["z", "bc"])"), "<think>b", "aaza"},
      // The budget runs out at the first of this character's four tokens.
      {budget_of(1), "<think>🦉", "</think>aaa"},
  };
  for (const Case& c : cases) {
    Rig rig(c.fields);
    rig.accept(c.earlier);
    EXPECT_EQ(rig.write(favouring("a"), 4), c.next) << c.fields << " after " << c.earlier;
  }
}

TEST(ReasoningBudget, WarnsWhenATagIsMissing) {
  int warnings = 0;
  set_log_handler([&](LogLevel, std::string_view) { ++warnings; });
  const Rig complete(budget_of(2));
  const Rig unlimited(R"("reasoning_budget_start_tag":"a")");
  EXPECT_EQ(warnings, 0);
  const Rig incomplete(R"("reasoning_budget_start_tag":"a", "reasoning_budget_tokens":2)");
  set_log_handler({});
  EXPECT_EQ(warnings, 1);
}

TEST(ReasoningBudget, EndsOnDemand) {
  Rig rig(budget_of(-1, R"(, "reasoning_budget_message":"z")"));
  EXPECT_FALSE(rig.sampler.end_reasoning());
  rig.accept("<think>b");
  EXPECT_TRUE(rig.sampler.end_reasoning());
  EXPECT_FALSE(rig.sampler.end_reasoning());
  EXPECT_EQ(rig.sampler.forced_tokens(9), encode("z</think>"));
  EXPECT_EQ(rig.write(favouring("a"), 3), "z</think>a");
  EXPECT_FALSE(rig.sampler.reasoning());
}

TEST(ReasoningBudget, GivesWayToAConstraint) {
  Rig rig(budget_of(1), "", std::make_unique<Cycle>("<think>bcd"));
  EXPECT_EQ(rig.write(favouring("a"), 4), "<think>bcd");
  EXPECT_FALSE(rig.sampler.reasoning());
}

TEST(ReasoningBudget, HidesABlockFromALazyConstraintButForItsEndTag) {
  Rig rig(budget_of(-1), "", std::make_unique<Cycle>("z", ":"));
  rig.accept("<think>:</think>");
  EXPECT_EQ(rig.write(favouring("a"), 1), "a");
  rig.accept(":");
  EXPECT_EQ(rig.write(favouring("a"), 1), "z");

  Rig by_tag(budget_of(1), "", std::make_unique<Cycle>("z", "</think>"));
  by_tag.accept("<think>");
  EXPECT_EQ(by_tag.write(favouring("a"), 3), "a</think>z");
}

struct Banning {
  std::string text;
  std::size_t released = 0;
  int rewinds = 0;
};

// A greedy model that wants to write `wanted`, and otherwise "z" and then "q".
Banning write_with_bans(const std::string& fields, std::string_view wanted,
                        std::unique_ptr<Constraint> constraint = nullptr) {
  const Params params = plain_params(R"("temperature":0,)" + fields);
  Rig rig(params, "", std::move(constraint));
  BanQueue queue(params);
  const Tokens wishes = encode(wanted);
  Tokens tokens;
  Banning result;
  while (tokens.size() < wishes.size()) {
    Row row = favouring(vocabulary().piece(wishes[tokens.size()]));
    row[id("z")] += 2;
    row[id("q")] += 1;
    const Pick pick = rig.sampler.sample(row, rig.workspace);
    tokens.push_back(pick.token);
    const auto verdict = queue.accept(pick, vocabulary().piece(pick.token), rig.sampler);
    tokens.resize(tokens.size() - verdict.discarded);
    result.released += verdict.released;
    result.rewinds += verdict.discarded > 0 ? 1 : 0;
    EXPECT_GE(tokens.size(), result.released);
  }
  result.text = vocabulary().decode(tokens);
  return result;
}

TEST(BannedStrings, RewindToTheTokenThatHoldsTheFirstByte) {
  struct Case {
    std::string fields, wanted, text;
    int rewinds;
  };
  const Case cases[] = {
      {R"("banned_strings":["bc"])", "abcd", "azcd", 1},
      {R"("banned_strings":["RST OF"])", "aFirst of all", "az of all", 1},
      {R"("banned_strings":["c", "abc"])", "abc", "zbz", 2},
      {R"("banned_strings":["bc", "zc"])", "abcd", "aqcd", 2},
      {R"("banned_strings":["", "f"])", "abc", "abc", 0},
      {R"("banned_strings":["bz"])", "abzd", "azzd", 1},
      {R"("banned_strings":["bz"], "banned_n":-1)", "abzd", "aqzd", 1},
      {R"("banned_strings":["bz"], "banned_n":0)", "abzd", "azzd", 1},
      {R"("banned_strings":["bc"], "banned_bias":-1)", "abcd", "abcd", 1},
      {R"("banned_strings":["bc"], "rewind_count_max":1)", "bcddbc", "zcddzc", 2},
      {R"("banned_strings":["bc", "zc"], "rewind_count_max":1, "banbuffer_size":9)", "abc", "azc",
       1},
      {R"("banned_strings":["abc"], "banbuffer_size":2)", "abc", "abc", 0},
      // The ban on "b" in second place goes with the "a" before it.
      {R"("banned_strings":["b:", "az:"])", "ab:", "zz:", 3},
      {R"("banned_regex":["b+[cd]"])", "abbd", "azzd", 2},
      {R"("banned_regex":["THE"])", "The", "The", 0},
      {R"("banned_regex_case_insensitive":["THE"])", "The", "z", 1},
  };
  for (const Case& c : cases) {
    const Banning result = write_with_bans(c.fields, c.wanted);
    EXPECT_EQ(result.text, c.text) << c.fields;
    EXPECT_EQ(result.rewinds, c.rewinds) << c.fields;
  }
}

TEST(BannedStrings, HoldBackAsManyTokensAsTheLongestHasBytes) {
  EXPECT_EQ(write_with_bans(R"("banned_strings":["fff"])", "abcde").released, 2U);
  EXPECT_EQ(write_with_bans(R"("banned_strings":[])", "abcde").released, 5U);
}

TEST(BannedStrings, HoldALongMatchUntilItIsDecided) {
  const std::string middle(40, 'b');
  EXPECT_EQ(write_with_bans(R"("banned_regex":["ab+c"])", "a" + middle + "c").text,
            "z" + middle + "c");
  EXPECT_EQ(write_with_bans(R"x("banned_regex":["a(?=b*c)"])x", "a" + middle + "c").text,
            "z" + middle + "c");
  EXPECT_EQ(write_with_bans(R"("banned_regex":["ab+c"])", "dda" + middle).released, 2U);
  EXPECT_EQ(write_with_bans(R"("banned_regex":["ab+c"])", "a" + middle + "d").released, 38U);
  // A window of a given size lets it through.
  EXPECT_EQ(
      write_with_bans(R"("banned_regex":["ab+c"], "banbuffer_size":9)", "a" + middle + "c").text,
      "a" + middle + "c");
}

TEST(BannedStrings, KeepTheirRewindsThroughALongWait) {
  std::string wanted = "a";
  for (int i = 0; i < 30; ++i) wanted += "bbd";
  const Banning result = write_with_bans(R"("banned_regex":["a.*c", "d"])", wanted + "c");
  EXPECT_EQ(result.text.find_first_of("ad"), std::string::npos) << result.text;
}

TEST(BannedStrings, PatternsSeeTheWholeOutput) {
  EXPECT_EQ(write_with_bans(R"("banned_regex":["^a"])", "abbbaaaaa").text, "zbbbaaaaa");
  EXPECT_EQ(write_with_bans(R"("banned_regex":["\\ba"])", "bbbaaaaaa").text, "bbbaaaaaa");
  const std::string before = "a" + std::string(30, 'b');
  EXPECT_EQ(write_with_bans(R"("banned_regex":["(?<=ab{30})c"])", before + "c").text, before + "z");
}

TEST(BannedStrings, StandWhereAConstraintLeavesNoChoice) {
  const std::string fields = R"("banned_strings":["bc"], "rewind_count_max":0)";
  EXPECT_EQ(write_with_bans(fields, "aaaaaa", std::make_unique<Cycle>("bcd")).text, "bcdbcd");
}

TEST(BannedStrings, ABadPatternIsAnError) {
  EXPECT_TRUE(fails_with([] { write_with_bans(R"("banned_regex":["a("])", "a"); },
                         ErrorKind::invalid_argument, {"banned_regex", "a("}));
  EXPECT_TRUE(fails_with(
      [] {
        write_with_bans(R"("banned_regex":["(a+)+\\d"], "banbuffer_size":99)",
                        std::string(60, 'a'));
      },
      ErrorKind::limit_exceeded, {"gave up"}));
}

}  // namespace
}  // namespace lockstep::sampling
