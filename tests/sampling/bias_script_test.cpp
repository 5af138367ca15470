#include "base/spelling.h"
#include "helpers.h"

namespace lockstep::sampling {
namespace {

constexpr std::string_view kExample = R"x((("Certainly" : -8))            # phases 0 and 1
(3 : "First of all" : 2 ~ 6)
(20 : temp ~ 0.3)
"\n\n"
(-1 : " Wait" : -4)
(())
"</think>" >>
(-1 : "$$" : top_k ~ -39))x";

ExpiringBias script_after(std::string_view script, std::string_view text) {
  ExpiringBias state(lines(script), vocabulary());
  for (const Token token : encode(text)) state.accept(vocabulary().piece(token));
  return state;
}

TEST(BiasScript, BiasesTheRightTokensAtTheRightTimes) {
  struct Case {
    std::string_view script, text, piece;
    float bias;
  };
  const Case cases[] = {
      {kExample, "aa", "First", 2},
      {kExample, "aaa", "First", 0},
      {kExample, "First", "First", 0},
      {kExample, "", " of", 0},
      {kExample, "aaFirst", " of", 4},
      {kExample, "aaaFirst", " of", 0},
      {kExample, "aaFirst of", " all", 6},
      {kExample, "aaaFirst of", " all", 0},
      // The hold of 5 delays the exit, which is then found in the earlier text.
      {kExample, "\n\naaa", " Wait", 0},
      {kExample, "\n\naaaa", " Wait", -4},
      {kExample, "\n\naaaa", "Certainly", -8},
      {kExample, "\n\naaaa</think>", "Certainly", 0},
      {kExample, "\n\n</think>aaa", "Certainly", 0},
      {R"(("abc" : 1, 2))", "ab", "c", 2},
      {R"(("a" "bcd" : 1, 2, 3))", "bc", "d", 3},
      {R"(("a" : 1 ~ 5))", "", "a", 5},
      {R"(("a" : 1))", "b", "a", 0},
      {R"((0 : "a" : 1))", "", "a", 0},
      {R"((5 : 1))", "", "a", 0},
      {"(\"a\" : 1)\r\n\r\n  (\"a\" \"b\" : +2)  \r\n", "", "a", 3},
      {R"x(("\x61" ":#)" : 1) # "a)x", "", "a", 1},
      {"((1 : \"a\" : 1))\nb", "cc", "a", 0},
      {"((1 : \"a\" : 1))\nb", "ccb", "a", 1},
      {"(-1 : \"ab\" : 1)\nc\n(\"d\" : 1)", "c", "d", 1},
      {"b c # comment\n(\"a\" : 1)", "b c", "a", 1},
      {"\"rst o\" \"x\"\n(\"a\" : 1)", "First of", "a", 1},
      {"b\\\"c\n(\"a\" : 1)", "b\"c", "a", 1},
      {"\"b\\\\\"\n(\"a\" : 1)", "b\\", "a", 1},
      // A blank line closes only one of two phases that exit on a newline.
      {"\\n\n(-1 : \"a\" : 1)\n\\n", "\n\nb", "a", 1},
      {"\\n\n(-1 : \"a\" : 1)\n\\n", "\n\nb\n", "a", 0},
      // The first jump word stays, and a token makes one transition at most.
      {"b\n\"c\" >>\n(\"a\" : 1)\n\"d\" >>\n(\"a\" : 2)", "dc", "a", 1},
      {"C\n(\"a\" : 1)\nly\n(\"a\" : 2)", "Certainly", "a", 1},
      {"C\n(\"a\" : 1)\nly\n(\"a\" : 2)", "Certainlyb", "a", 2},
  };
  const Row zeros(kWords);
  Candidates candidates;
  for (const Case& c : cases) {
    candidates.reset(zeros);
    script_after(c.script, c.text).add_biases(candidates);
    EXPECT_EQ(candidates.logit_of(id(c.piece)), c.bias) << c.script << "\nafter " << c.text;
  }
}

TEST(BiasScript, OffsetsParameters) {
  struct Case {
    std::string_view script;
    std::string text;
    float temperature;
    int top_k;
  };
  const Case cases[] = {
      {kExample, std::string(19, 'a'), 1.1F, 40},
      {kExample, std::string(20, 'a'), 0.8F, 40},
      {kExample, "aaaa$$</think>", 0.8F, 40},
      {kExample, "aaaa</think>$$", 0.8F, 1},
      {kExample, "aaaa</think>$$a$", 0.8F, 1},
      {kExample, "aaaa</think>$$$", 0.8F, 1},
      {kExample, "aaaa</think>$$a$$", 0.8F, 40},
      {"(dynatemp_range ~ 1, temperature ~ 1, TOP_K ~ 1.6)", "", 1.8F, 42},
      {R"((3 : "a" "b" : top_k ~ 1))", "ab", 0.8F, 42},
      {R"((3 : "a" "b" : top_k ~ 1))", "abc", 0.8F, 40},
      {"((\"a\" : top_k ~ 1))\nb", "ab", 0.8F, 40},
      {"(top_k ~ 1e30)", "", 0.8F, std::numeric_limits<int>::max()},
  };
  for (const Case& c : cases) {
    const ChainSettings settings = script_after(c.script, c.text).offset(chain_settings({}));
    EXPECT_FLOAT_EQ(settings.temperature, c.temperature) << c.script << "\nafter " << c.text;
    EXPECT_EQ(settings.top_k, c.top_k) << c.script << "\nafter " << c.text;
  }
}

TEST(BiasScript, ReachesStagesThatStartOff) {
  Rig dry(R"x("expiring_logit_bias":["(dry_multiplier ~ 1)"])x", "abcab");
  EXPECT_EQ(dry.final_logits({0, 0, 0}), (Row{0, 0, -1}));
  Rig adaptive(R"x("expiring_logit_bias":["(adaptive_target ~ 1.5)"])x");
  EXPECT_EQ(adaptive.final_logits({0, 0}), (Row{5, 5}));
}

TEST(BiasScript, AMalformedLineIsAnErrorThatGivesItsNumber) {
  for (const std::string line :
       {R"(("a" : 1)", R"(("a : 1))", R"(("a" : x))", R"(("a" : nan))", R"((1.5 : "a" : 1))",
        R"(("" : 1))", R"((a b : 1))", R"(("a" : 1, temp ~ 1))", "(tem ~ 1)", "(seed ~ 1)",
        R"((1 : "a" : "b" : 1))", "()", R"("")", R"(("\xFF" : 1))"}) {
    EXPECT_TRUE(fails_with([&] { script_after("# comment\n\n" + line, ""); },
                           ErrorKind::invalid_argument, {"line 3"}))
        << line;
  }
}

}  // namespace
}  // namespace lockstep::sampling
