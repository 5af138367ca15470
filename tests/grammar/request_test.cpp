#include <thread>

#include "helpers.h"

namespace lockstep::grammar {
namespace {

using Type = GrammarTrigger::Type;

Params lazy_params(std::string grammar, GrammarTrigger trigger) {
  Params params;
  params.grammar = std::move(grammar);
  params.grammar_lazy = true;
  params.grammar_triggers = {std::move(trigger)};
  params.preserved_tokens = {"<|tool|>", "not one token"};
  return params;
}

TEST(Lazy, StartsAtEachKindOfTrigger) {
  const std::string call = R"x(root ::= "<call>(" "a"+ ")")x";
  const std::string tool = R"x(root ::= "<|tool|>" "a"+ ")")x";
  const std::vector<std::pair<Params, std::string>> cases{
      {lazy_params(tool, {.type = Type::token, .token = token_of("<|tool|>")}), "<|tool|>"},
      {lazy_params(tool, {Type::word, "<|tool|>"}), "<|tool|>"},
      {lazy_params(call, {Type::word, "<call>"}), "x<call>("},  // It begins inside the token "x<".
      {lazy_params(call, {Type::pattern, "<c\\w+>"}), "<call>("},
      {lazy_params(call, {Type::pattern, "(z)?x(<call)"}), "x<call>("},
      {lazy_params(call, {Type::full_pattern, "The.*(<call>).*"}), "<call>("},
  };
  for (const auto& [params, trigger] : cases) {
    SCOPED_TRACE(params.grammar_triggers->front().value);
    const auto free = after_text(*test_compiler().for_request(params), "The 語 <ca ");
    ASSERT_TRUE(free);
    EXPECT_FALSE(free->active());
    EXPECT_TRUE(free->can_end());
    EXPECT_TRUE(after_text(*free, trigger)->active());
    expect_language(*free,
                    {"", {trigger + "aa)"}, {trigger + "a", trigger + "b)", trigger + "a) "}});
  }
  const auto anchored =
      test_compiler().for_request(lazy_params(call, {Type::full_pattern, "<call>"}));
  EXPECT_FALSE(after_text(*anchored, "x<call>")->active());
}

TEST(Lazy, RefusesWhatCannotWork) {
  const auto refused = [](const Params& params, std::string_view named) {
    return fails_with([&] { after_text(*test_compiler().for_request(params), "<call>("); },
                      ErrorKind::invalid_argument, {named});
  };
  const std::string grammar = "root ::= \"<call>[\"";
  EXPECT_TRUE(refused(lazy_params(grammar, {Type::word, "<call>"}), "rejects '<call>('"));
  EXPECT_TRUE(refused(lazy_params(grammar, {Type::word, "<think>"}), "preserved_tokens"));
  EXPECT_TRUE(refused(lazy_params(grammar, {Type::pattern, "("}), "grammar_triggers"));
  EXPECT_TRUE(refused(lazy_params(grammar, {.type = Type::token, .token = 9999}), "9999"));
  Params untriggered = lazy_params(grammar, {});
  untriggered.grammar_triggers.edit().clear();
  EXPECT_TRUE(refused(untriggered, "grammar_triggers is empty"));
}

TEST(Request, PrefillsOnlyTheGrammarsThatAskForIt) {
  Params params;
  EXPECT_EQ(test_compiler().for_request(params), nullptr);
  params.generation_prompt = "<|start|>a";
  params.grammar = R"(root ::= ("<|start|>" "ab") | "c")";
  expect_language(*test_compiler().for_request(params), {"user", {"c"}, {"b"}});
  params.grammar_type = GrammarType::tool_calls;
  expect_language(*test_compiler().for_request(params), {"tool calls", {"b"}, {"c"}});
  params.generation_prompt = "<|start|>x";
  EXPECT_TRUE(fails_with([&] { test_compiler().for_request(params); }, ErrorKind::invalid_argument,
                         {"generation_prompt", "'x'"}));
  params.grammar = "";
  params.json_schema = R"({"type": "null"})";
  expect_language(*test_compiler().for_request(params), {"bare schema", {"null"}, {"1"}});
}

TEST(Matcher, IsUnchangedByARefusedTokenAndByItsClones) {
  const auto constraint = test_compiler().regex("aé");
  EXPECT_TRUE(fails_with([&] { constraint->accept(token_of("<|end|>")); },
                         ErrorKind::invalid_argument, {"does not allow"}));
  const auto half = constraint->clone();
  half->accept(token_of("a\xc3"));
  EXPECT_TRUE(half->allows(token_of("<0xA9>")));
  EXPECT_FALSE(half->can_end());
  EXPECT_TRUE(accepts(*constraint, "aé"));
}

TEST(Matcher, OffersForcedAndLikelyText) {
  const auto choices = test_compiler().gbnf(R"(root ::= <think> ("abc" | "abd"))");
  EXPECT_EQ(choices->forced_bytes(100), "<think>ab");
  EXPECT_EQ(choices->forced_bytes(3), "<th");
  EXPECT_EQ(test_compiler().regex("a(bc)?")->forced_bytes(100), "a");

  const auto record = test_compiler().json_schema(R"({"type": "object", "required": ["a", "b"],
      "properties": {"a": {"type": "string"}, "b": {"const": {"c": "d"}}}, "additionalProperties": false})");
  EXPECT_EQ(record->forced_bytes(100), "{");
  const std::vector<std::pair<std::string, std::string>> layouts{
      {R"({"a": "x")", R"(, "b": {"c": "d"}})"},
      {R"({"a":"x")", R"(,"b":{"c":"d"}})"},
      {"{\n   \"a\": \"x\",\n ", "  \"b\": {\n      \"c\": \"d\"\n   }\n}"},
      {R"({"a": "x)", ""},
  };
  for (const auto& [written, likely] : layouts) {
    EXPECT_EQ(after_text(*record, written)->likely_bytes(written, 100), likely);
  }
}

TEST(Compiler, HandsAGrammarToAPluggedInEngine) {
  Compiler compiler(test_tokenizer());
  compiler.add_engine("echo", [](std::string_view text) { return test_compiler().regex(text); });
  Params params;
  params.grammar = "%echo a+";
  expect_language(*compiler.for_request(params), {"", {"%echo aa"}, {"a"}});
}

TEST(Compiler, GivesThreadsTheMasksThatOneThreadGets) {
  const std::vector<std::pair<std::string, std::string>> requests{
      {R"(root ::= %json {"additionalProperties": {"maxLength": 9}})",
       R"({"a": "aaé", "ab": [1.5]})"},
      {R"(root ::= %json {"minProperties": 2} <think>?)", R"({"a": "aab", "b": true})"},
      {"%llguidance {}\nstart: A+ \"!\"\nA: /[ab]+/\n%ignore \" \"", "ab a ba!"}};
  const auto masks_along = [&](const Compiler& compiler, std::size_t request) {
    const auto& [grammar, text] = requests[request];
    const std::unique_ptr<Constraint> constraint = compiler.gbnf(grammar);
    std::vector<std::vector<std::uint64_t>> masks{mask_of(*constraint)};
    for (const Token token : test_tokenizer().encode(text, {.add_special = false})) {
      constraint->accept(token);
      masks.push_back(mask_of(*constraint));
    }
    return masks;
  };
  std::vector<std::vector<std::vector<std::uint64_t>>> serial(requests.size());
  for (std::size_t i = 0; i < requests.size(); ++i) {
    serial[i] = masks_along(Compiler(test_tokenizer()), i);
  }
  // With no room for masks, one thread drops the sets that another is still reading.
  for (const std::size_t mask_bytes : {std::size_t{0}, CompilerOptions().mask_cache_bytes}) {
    const Compiler shared(test_tokenizer(), {.mask_cache_bytes = mask_bytes});
    std::vector<std::thread> threads(4);
    for (std::size_t first = 0; first < threads.size(); ++first) {
      threads[first] = std::thread([&, first] {
        for (std::size_t turn = first; turn < first + 9; ++turn) {
          const std::size_t request = turn % requests.size();
          EXPECT_EQ(masks_along(shared, request), serial[request]);
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
  }
}

TEST(Matcher, KeepsTheMasksOfRequestsWithOtherPreservedTokensApart) {
  Params params;
  params.grammar = R"(root ::= "<|tool|>")";
  for (const bool preserved : {false, true, false}) {
    params.preserved_tokens = preserved ? Texts{"<|tool|>"} : Texts{};
    EXPECT_EQ(mask_allows(mask_of(*test_compiler().for_request(params)), token_of("<|tool|>")),
              preserved);
  }
}

TEST(Compiler, ServesThreadsWhileItsCachesTurnOver) {
  auto compiler =
      std::make_unique<Compiler>(test_tokenizer(), CompilerOptions{.grammar_cache_bytes = 50'000,
                                                                   .automaton_cache_bytes = 200'000,
                                                                   .mask_cache_bytes = 2'000});
  const auto early = compiler->json_schema(R"({"maxLength": 2})");
  const auto work = [&] {
    for (std::size_t length = 0; length < 40; ++length) {
      const auto constraint =
          compiler->json_schema("{\"maxLength\": " + std::to_string(length) + "}");
      EXPECT_TRUE(accepts(*constraint, '"' + repeated("é", length) + '"'));
      EXPECT_FALSE(accepts(*constraint, '"' + repeated("é", length + 1) + '"'));
    }
  };
  std::thread other(work);
  work();
  other.join();
  compiler.reset();
  expect_language(*early, {"", {"\"ab\""}, {"\"abc\""}});
}

}  // namespace
}  // namespace lockstep::grammar
