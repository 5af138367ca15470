// Long lists of options and ambiguous rules. The work is counted, so a refusal shows bad growth.

#include <functional>
#include <random>

#include "helpers.h"

namespace lockstep::grammar {
namespace {

/// A oneOf of `pattern` with each N replaced by 0, 1, and so on.
std::string numbered_options(std::string_view pattern, int count, std::string_view more = "") {
  std::string schema = R"({"oneOf": [)";
  for (int number = 0; number < count; ++number) {
    if (number > 0) schema += ',';
    for (const char byte : pattern)
      schema += byte == 'N' ? std::to_string(number) : std::string(1, byte);
  }
  return schema.append(more) + "]}";
}

TEST(LongOneOf, TakesTenThousandTaggedOptions) {
  const std::vector<LanguageCase> cases{
      {R"({"type": "object", "properties": {"t": {"const": "kN"}, "vN": {"type": "integer"}}, "required": ["t", "vN"]})",
       {R"({"t":"k9999","v9999":1})"},
       {R"({"t":"k7","v8":1})", R"({"t":"k10000")"}},
      {R"({"properties": {"t": {"enum": [N]}, "v": {"maximum": N}}, "required": ["t"]})",
       {R"({"t":77,"v":77})"},
       {R"({"t":77,"v":78})", "1", "[]"}},
      {R"({"type": "object", "properties": {"t": {"const": "kN"}, "v": {}}, "required": ["v"]})",
       {R"({"t":"k5","v":1})"},
       {R"({"v":1})"}},
      {R"({"type": "object", "properties": {"kN": {}}, "required": ["kN"], "additionalProperties": false})",
       {R"({"k42":1})"},
       {R"({"k4":1,"k5":1})"}},
      {R"({"type": "array", "prefixItems": [{"const": N}], "minItems": 1})", {"[5,1]"}, {"[]"}},
      {R"({"const": N, "title": "N"})", {"9999"}, {"10000"}},
  };
  for (const LanguageCase& language : cases) {
    expect_language(*test_compiler().json_schema(numbered_options(language.source, 10'000)),
                    language);
  }
}

TEST(LongOneOf, StillRefusesWhatMatchesTwoOptions) {
  const std::string_view tagged =
      R"({"type": "object", "properties": {"t": {"const": N}}, "required": ["t"]})";
  const std::string_view overlapping =
      R"(, {"type": "object", "properties": {"t": {"enum": [7.0, 300]}}, "required": ["t"]},
           {"type": "object", "properties": {"t": {"minimum": 98}}, "required": ["t", "x"]},
           {"type": "object", "required": ["y"]})";
  const auto start = test_compiler().json_schema(numbered_options(tagged, 100, overlapping),
                                                 SchemaOptions::standard());
  expect_language(*start, {"",
                           {R"({"t":6})", R"({"t":300})", R"({"t":99})", R"({"y":1})"},
                           {R"({"t":7})", R"({"t":99,"x":1})", R"({"t":6,"y":1})"}});
  expect_language(*test_compiler().json_schema(numbered_options(
                      R"({"const": N})", 100, R"(, {"const": 5}, {"minimum": 98})")),
                  {"", {"4", "100"}, {"5", "99"}});
}

// {"k5":1} has no tag, and matches option 5 of the inner list as well as the outer second option.
TEST(LongOneOf, CountsValuesWithoutAnOptionalTagAsMatches) {
  const std::string inner = numbered_options(
      R"({"type": "object", "properties": {"t": {"const": N}}, "required": ["kN"]})", 257);
  const std::string schema = R"({"oneOf": [)" + inner + R"(, {"const": {"k5": 1}}]})";
  try {
    EXPECT_FALSE(accepts(*test_compiler().json_schema(schema), R"({"k5":1})"));
  } catch (const Error& refusal) {
    EXPECT_NE(refusal.kind(), ErrorKind::invalid_argument) << refusal.what();
  }
}

TEST(AmbiguousRules, OfOperatorsTakeLongOutputs) {
  const Texts grammars{
      R"g(root ::= root "+" root | root "*" root | "(" root ")" | "-" root | [0-9]+)g",
      R"g(root ::= e
          e ::= add | mul | "(" e ")" | "-"? [0-9]
          add ::= e " "? "+" e
          mul ::= e " "? "*" e)g",
      R"g(root ::= root ("+" root | "*" root) | "(" root ")" | "-1" | "1")g",
      R"g(root ::= root root | "(" root ")" | [-+*1])g",
      R"g(root ::= t ([+*] root)*
          t ::= "-"? "1" | "(" root ")")g",
      R"g(root ::= "-"? "1" | "(" root ")" | root ("+" root | "*" root)+)g",
  };
  for (const std::string& grammar : grammars) {
    EXPECT_TRUE(accepts(*test_compiler().gbnf(grammar), repeated("1+(1*-1)*", 1000) + "1"))
        << grammar;
  }
}

// The reference ends in an option that matches nothing, so it is not recursive at its last end.
TEST(AmbiguousRules, KeepTheirLanguage) {
  std::minstd_rand random(3);
  const auto draw_option = [&] {
    constexpr std::array kParts = {" root",  " root",   " \"a\"",
                                   " \"b\"", " \"b\"?", " (root | \"c\")"};
    std::string option;
    for (std::size_t part = random() % 4; part < 4; ++part) option += kParts[random() % 6];
    return option;
  };
  for (int round = 0; round < 100; ++round) {
    std::string body = R"("a")";
    if (round < 60) {
      for (std::size_t option = random() % 3; option < 4; ++option) body += " |" + draw_option();
    } else {
      // The two forms with a repeat, and their near misses.
      body += std::array{"", " | root", " | root", " | \"c\"", " \"b\"?"}[random() % 5];
      body += " (" + draw_option() + " root | \"b\"" +
              (round % 2 == 0 ? ")" : " |" + draw_option() + ")");
      body += std::array{"*", "*", "+", "?", "{2,}", "{0,2}"}[random() % 6];
    }
    SCOPED_TRACE(body);
    const auto rewritten = test_compiler().gbnf("root ::= " + body);
    const auto reference =
        test_compiler().gbnf("root ::= (" + body + ") never?\nnever ::= never \"x\"");
    const std::function<void(const Constraint&, const Constraint&, int)> compare =
        [&](const Constraint& left, const Constraint& right, int depth) {
          ASSERT_EQ(mask_of(left), mask_of(right));
          for (const Token token : {token_of("a"), token_of("<0x62>"), token_of("<0x63>")}) {
            if (depth == 0 || !left.allows(token)) continue;
            const auto next_left = left.clone();
            const auto next_right = right.clone();
            next_left->accept(token);
            next_right->accept(token);
            compare(*next_left, *next_right, depth - 1);
          }
        };
    compare(*rewritten, *reference, 4);
  }
}

/// How many tokens go by before a mask is refused, up to `most`.
int tokens_until_refusal(const Compiler& compiler, const Params& params, int most) {
  const std::unique_ptr<Constraint> constraint = compiler.for_request(params);
  for (int count = 0; count < most; ++count) {
    if (fails_with([&] { mask_of(*constraint); }, ErrorKind::limit_exceeded, {"ambiguous"})) {
      constraint->accept(token_of("a"));  // A drafter may step on, and must meet no error.
      return count;
    }
    constraint->accept(token_of("a"));
  }
  return most;
}

TEST(AmbiguousRules, AreRefusedAtOneLengthWhateverIsCached) {
  Params params;
  params.grammar = R"(root ::= ("a" | "b" root | root root)+)";
  const Compiler compiler(test_tokenizer());
  const int cold = tokens_until_refusal(compiler, params, 500);
  EXPECT_GT(cold, 100);
  EXPECT_LT(cold, 400);
  params.limit_ambiguity = false;
  EXPECT_EQ(tokens_until_refusal(compiler, params, cold + 20), cold + 20);
  params.limit_ambiguity = true;
  EXPECT_EQ(tokens_until_refusal(compiler, params, 500), cold);
}

}  // namespace
}  // namespace lockstep::grammar
