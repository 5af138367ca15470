#include <nlohmann/json.hpp>

#include "grammar/compose.h"
#include "helpers.h"

namespace lockstep::grammar {
namespace {

TEST(Gbnf, MatchesItsLanguage) {
  const std::vector<LanguageCase> cases{
      {R"(root ::= "zq")", {"zq"}, {"", "z", "The", "zqq"}},
      {"# list\nroot ::= item+ # more\nitem ::= \"- \" [^\\n]+ \"\\n\"\n",
       {"- a\n- é\n"},
       {"- \n", "- a"}},
      {"\xef\xbb\xbfroot ::= (\r\n  \"a\" |\r\n  b_c\r\n)\r\n  | \"#\"\r\n\r\nb_c ::= \"b\"\r\n",
       {"a", "b", "#"},
       {"a\r", "ab"}},
      {R"(root ::= [a-c\]\x41-]{2} "\u00e9\U0001F989\t\"" .)",
       {"a]é🦉\t\"語", "A-é🦉\t\"\n"},
       {"adé🦉\t\"x", "a]é🦉\t\""}},
      {R"(root ::= "a"{2} "b"{1,} "c"{0, 2} "d"?)", {"aab", "aabbbccd"}, {"ab", "aabccc", "aa"}},
      {R"(root ::= | "a" root "b")", {"", "aaabbb"}, {"aab", "abb"}},
      {R"(root ::= root "+" "1" | "1")", {"1", "1+1+1"}, {"", "1+", "+1"}},
      {"root ::= x\nx ::= y \"a\" | \"\"\ny ::= x \"b\"?", {"", "aa", "ababa"}, {"b", "abb"}},
      {R"(root ::= root root | root | "a" | "")", {"", repeated("a", 70)}, {"ab"}},
      {R"x(root ::= "(" root ")" | "(" root "]" | "")x",
       {repeated("(", 300) + repeated(")]", 150)},
       {"(()"}},
      {R"(root ::= [a-z]* "ab" [a-z] "c"*)", {"abc", "ababac"}, {"ab", "aab"}},
      {R"x(root ::= ("(" root? ")"){2,3})x", {"()()", "(()())()()"}, {"()", "()()()()"}},
      {"root ::= x{3,4000000000} \"b\"\nx ::= (\"(\" x \")\")?", {"b", "()(())b"}, {"(b"}},
      {"root ::= \"a\" loop | \"b\"\nloop ::= \"a\" loop", {"b"}, {"a"}},
      {"root ::= <think> !</think>* </think> \"a\"",
       {"<think>The 語</think>a"},
       {"<think></think></think>a", "The</think>a"}},
      {R"(root ::= "<|tool|>" | "a")", {"a"}, {"<|tool|>"}},
  };
  for (const LanguageCase& language : cases) {
    expect_language(*test_compiler().gbnf(language.source), language);
  }
  EXPECT_TRUE(accepts(*test_compiler().gbnf("root ::= \"a\"\nother ::= \"b\"", "other"), "b"));
}

TEST(Gbnf, KeepsLargeCountsExact) {
  const auto counted = test_compiler().gbnf(R"(root ::= "a"{3000,90000})");
  expect_language(*counted, {"", {repeated("a", 3000)}, {repeated("a", 2999)}});
  const auto full = after_text(*counted, repeated("a", 90000));
  ASSERT_TRUE(full);
  EXPECT_TRUE(full->can_end());
  EXPECT_FALSE(full->allows(token_of("a")));
}

TEST(Gbnf, FollowsLongChainsOfRulesWithoutRecursion) {
  std::string text = "root ::= r0\n";
  for (int i = 0; i < 20000; ++i) {
    text += "r" + std::to_string(i) + " ::= r" + std::to_string(i + 1) + " \"b\"?\n";
  }
  EXPECT_TRUE(accepts(*test_compiler().gbnf(text + "r20000 ::= \"a\""), "a"));
}

TEST(Gbnf, NamesWhatIsWrong) {
  using enum ErrorKind;
  const std::vector<RefusalCase> cases{
      {"root ::= greeting", invalid_argument, "undefined rule 'greeting'"},
      {"start ::= \"a\"", invalid_argument, "no rule named 'root'"},
      {"root ::= \"a\"\nb ::= (\"b\"", invalid_argument, "line 2"},
      {"root = \"a\"", invalid_argument, "::="},
      {"root ::= \"a", invalid_argument, "the end of a string"},
      {"root ::= \"\\q\"", invalid_argument, "escapes"},
      {"root ::= \"\\ud800\"", invalid_argument, "Unicode"},
      {"root ::= [z-a]", invalid_argument, "in order"},
      {"root ::= \"a\"{3,2}", invalid_argument, "in order"},
      {"root ::= \"a\"{99999999999}", invalid_argument, "a number below"},
      {"root ::= \"\xff\"", invalid_argument, "UTF-8"},
      {"root ::= <nothing>", invalid_argument, "vocabulary"},
      {"root ::= <[9999]>", invalid_argument, "token id"},
      {"root ::= %lark {}", invalid_argument, "%lark"},
      {"root ::= \"a\" root", invalid_argument, "no output can satisfy"},
      {"root ::= " + repeated("(", 3000), limit_exceeded, "nests"},
      {"%other {}\nstart: \"a\"", unsupported, "%other"},
  };
  for (const RefusalCase& bad : cases) {
    EXPECT_TRUE(fails_with([&] { test_compiler().gbnf(bad.source); }, bad.kind, {bad.named}));
  }
}

TEST(Regex, MatchesTheWholeOutput) {
  const std::vector<LanguageCase> cases{
      {R"(\d{3}-\w+)", {"123-a_1"}, {"12-a", "123-", "x123-a", "123-é"}},
      {"^(yes|no)$|maybe", {"yes", "maybe"}, {"yesno"}},
      {R"([^\s,]+(?:, [^\s,]+)*?)", {"語, é"}, {"a,b", "a\u00a0b"}},
      {R"((?=.*\d)(?!a).{3})", {"b1c"}, {"abc", "a1c", "bcd", "b1"}},
      {R"(.*\bab\b.*)", {"ab", "x ab-"}, {"xab", "abc"}},
      {"((?!ab).)*", {"", "baa"}, {"bab"}},
      {R"(\p{Lu}\p{L}*\u{1F989})", {"Éé語🦉"}, {"éé🦉"}},
      {"(?i)é[a-c][^x](?-i:k)", {"ÉByk", "éa1k"}, {"éaXk", "éayK"}},
      {"(?s:.).(?i:a)b", {"\nxAb"}, {"x\nab", "xxaB"}},
      {R"(\p{Script=Han}\P{sc=Latn}\p{Extended_Pictographic}\p{Lowercase_Letter}\pN)",
       {"語λ🦉é1"},
       {"aλ🦉é1", "語é🦉é1", "語λaé1", "語λ🦉É1"}},
      {"[[:upper:][:digit:]_][[:^alpha:]]", {"A1", "_é"}, {"a1", "AA", "É1"}},
      {R"((?=.{1,253}$)((?!-)[a-z-]{1,63}(?<!-)\.)+[a-z]{2,63})",
       {"a-b.c.de"},
       {"-a.de", "a-.de", repeated("a.", 126) + "de"}},
      {"(a+)+b|a{,|x{2}", {"aab", "a{,", "xx"}, {repeated("a", 200)}},
  };
  for (const LanguageCase& language : cases) {
    expect_language(*test_compiler().regex(language.source), language);
  }
}

TEST(Regex, NamesWhatIsWrong) {
  using enum ErrorKind;
  const std::vector<RefusalCase> cases{
      {"(a", invalid_argument, "unclosed"},
      {"*a", invalid_argument, "repeat of nothing"},
      {R"((a)\1)", unsupported, "back reference"},
      {R"(\p{Script=Elvish})", unsupported, "property"},
      {"[[:vowel:]]", unsupported, "POSIX"},
      {"(?<!b)[ab]*a[ab]{20}", limit_exceeded, "states"},
      {"(?<!b)a{5000}", limit_exceeded, "states"},
      {"(?m)a", unsupported, "flag"},
      {"a(?i)b", unsupported, "flag"},
      {"a^b", invalid_argument, "no output"},
      {repeated("(", 3000), limit_exceeded, "deep"},
  };
  for (const RefusalCase& bad : cases) {
    EXPECT_TRUE(fails_with([&] { test_compiler().regex(bad.source); }, bad.kind, {bad.named}));
  }
}

TEST(Choices, AreTakenLiterally) {
  const Texts texts{"a", "ab", "", "\"x\\\r\n", "[a-z]*"};
  expect_language(*test_compiler().choices(texts), {"", texts, {"abc", "z", "\"x\\\n"}});
  EXPECT_TRUE(
      fails_with([] { test_compiler().choices({}); }, ErrorKind::invalid_argument, {"empty"}));
}

void expect_term(const std::string& term, const Texts& valid, const Texts& invalid) {
  expect_language(*test_compiler().gbnf("root ::= " + term, "root", SchemaOptions::standard()),
                  {term, valid, invalid});
}

TEST(Terms, JoinIntoOneGrammar) {
  const std::string marker = "<call>";
  expect_term(text_term({&marker, 1}) + " (" + literal_term(marker) + regex_term("\\(a+\\)") + ")?",
              {"", "x<ca", "x<call>(aa)"}, {"<call>", "x<call>(b)", "<call><call>(a)"});
  expect_term(text_term() + token_term(token_of("<|tool|>")) + R"( %json {"type": "null"})",
              {"a<|tool|>null"}, {"anull", "<|tool|><|tool|>null"});
  Params params;
  EXPECT_FALSE(request_term(params));
  params.grammar = "root ::= \"a\"\ninner ::= root \"b\"";
  params.grammar_root = "inner";
  expect_term("\"<\" " + request_term(params).value_or(""), {"<ab"}, {"<a"});
}

const Json& call_schema() {
  static const Json schema = Json::parse(R"({"type": "object", "required": ["s"], "properties":
      {"s": {"type": "string", "maxLength": 6}, "n": {"type": ["integer", "null"]}}})");
  return schema;
}

TEST(Terms, SpellValuesInOtherNotations) {
  expect_term(schema_term(call_schema(), {.any_order = true, .closed = true}),
              {R"({"n": 1, "s": ""})", R"({"s": ""})"},
              {R"({"n": 1})", R"({"s": "", "s": ""})", R"({"s": "", "x": 1})"});
  expect_term(schema_term(call_schema(), {.python = true}),
              {R"({'s': 'a\'"', "n": None, 'x': [True]})"}, {R"({'s': 'a'b'})"});
  expect_term(schema_term(call_schema(),
                          {.bare_keys = true, .string_delimiter = "\"~\"", .raw_excludes = {"~"}}),
              {"{s:~a\"\n~,n:1,x:{y:~~}}"}, {"{s:~a~b~}", "{s:~1234567~}", "{s:~~,n:~1~}"});
  const MemberLayout tags{.before_name = "\"<\"",
                          .before_value = "\">\"",
                          .after_value = "\"</>\"",
                          .separator = "\"\\n\"?",
                          .raw = MemberLayout::Raw{.before = "\">\"", .after = "\"</>\""}};
  expect_term(
      schema_term(call_schema(),
                  {.any_order = true, .closed = true, .raw_excludes = {"</>"}, .members = tags}),
      {"<s> \"0\t</>", "<n>12</>\n<s></>", "<s>a</><n>null</>"},
      {"", "<n>12</>", "<s>a</><n>x</>", "<s></>a</>"});
}

}  // namespace
}  // namespace lockstep::grammar
