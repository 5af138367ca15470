#include <random>

#include "helpers.h"

namespace lockstep::grammar {
namespace {

const std::vector<LanguageCase>& schema_cases() {
  static const std::vector<LanguageCase> cases{
      // Values and types.
      {"true", {"1e5", R"({"a": [null, "é"]})"}, {"", "01", "{a}", " 1", "[1,]"}},
      {R"({"const": {"k": 41}})", {R"({"k": 41})", R"({"k":41})"}, {"{}", R"({"k": 41, "j": 1})"}},
      {R"({"enum": ["a\n", 1.0, null, [true]], "title": 3, "x-y": {"type": 1}})",
       {R"("a\n")", "1", "1.0", "null", "[true]"},
       {"\"a\"", "true", "[]", "[true, true]"}},
      {R"({"type": "string", "enum": ["a", "bb", 1], "minLength": 2})", {"\"bb\""}, {"\"a\"", "1"}},
      {R"({"type": "object"})", {"{}", R"({"a": {"b": 1}})"}, {"[]"}},
      // Counts of items and keys, and the members that no other keyword evaluates.
      {R"({"contains": {"const": 1}, "minContains": 2, "maxContains": 3})",
       {"[1, 0, 1]", "[1, 1, 1, 2]"},
       {"[]", "[1, 2]", "[1, 1, 1, 1]"}},
      {R"({"propertyNames": {"pattern": "^[a-c]+$"}, "minProperties": 2})",
       {R"({"a": 1, "b": 1})", R"({"ab": 1, "ba": 1, "c": 1, "cc": 1})"},
       {"{}", R"({"a": 1})", R"({"a": 1, "a": 2})"}},
      {R"({"propertyNames": {"pattern": "^[a-c]+$"}, "minProperties": 2,
           "not": {"patternProperties": {"b": false}}})",
       {R"({"a": 1, "c": 1, "b": 1})"},
       {R"({"a": 1, "c": 1})", R"({"b": 1, "b": 1})"}},
      {R"({"allOf": [{"properties": {"a": true}}], "properties": {"b": true},
           "if": {"required": ["b"]}, "then": {"properties": {"c": true}},
           "unevaluatedProperties": false})",
       {R"({"a": 1})", R"({"b": 1, "c": 1})"},
       {R"({"c": 1})", R"({"a": 1, "d": 1})"}},
      // Strings.
      {R"({"pattern": "^\\w{1,4}(?:/(?!\\.)[\\w.]{1,4}){0,9}(?<!\\.)$"})",
       {R"("a/b.c/d")", R"("a\/b")"},
       {R"("a/.b")", R"("a/b.")", R"("a/bbbbb")"}},
      {R"({"type": "string", "pattern": "^[k-m]+$", "maxLength": 4})",
       {"\"kkkk\""},
       {"\"kkkkk\"", "\"\"", "\"ka\""}},
      {R"({"type": "string", "pattern": "\\d"})",
       {"\"a1\\n\""},
       {"\"a\"", "\"1\n\"", R"("\u0001")"}},
      {R"({"type": "string"})", {R"("\n\"\u00e9\u0041/\/")"}, {"\"\t\"", "\"\n\"", R"("\x")"}},
      {R"({"type": "string", "minLength": 3, "maxLength": 3})",
       {R"("\n\"\u00e9")", "\"語é🦉\"", R"("\ud83e\udd89ab")"},
       {"\"a\tb\"", R"("\n\n")", R"("\ud83e\udd89a")", "\"aaaa\""}},
      {R"({"format": "email", "maxLength": 6})", {"\"a@b.cd\"", "1"}, {"\"aa@b.cd\"", "\"ab\""}},
      {R"({"format": "date"})",
       {"\"2024-02-29\"", "\"2000-02-29\""},
       {"\"1900-02-29\"", "\"2023-04-31\""}},
      {R"({"format": "date-time"})",
       {"\"2024-01-31T23:59:00.5+01:00\""},
       {"\"2024-01-31T23:59:00\""}},
      {R"({"format": "ipv6"})",
       {"\"::1\"", "\"1:2::3.4.5.6\"", "\"::\""},
       {"\"1::2::3\"", "\"1:2\""}},
      {R"({"format": "uri"})",
       {"\"https://a.b:80/c?d=%20#e\"", "\"urn:a\""},
       {"\"/a\"", "\"a:b c\""}},
      {R"({"format": "colour"})", {"\"anything\""}, {"red"}},
      // Numbers.
      {R"({"type": "integer", "minimum": -12, "exclusiveMaximum": 100})",
       {"-12", "0", "99"},
       {"-13", "100", "1.5", "-0", "1e1"}},
      {R"({"minimum": 0.25, "maximum": 10.5, "exclusiveMaximum": true})",
       {"0.25", "0.250", "3", "10.49"},
       {"0.2", "10.5", "10.49999999999999999999", "-1", "11"}},
      {R"({"exclusiveMinimum": 0})", {"0.001"}, {"0", "0.0", "-0.1"}},
      {R"({"maximum": 9223372036854775807})", {"9223372036854775807"}, {"9223372036854775808"}},
      {R"({"multipleOf": 0.25, "maximum": -1})", {"-1", "-2.750"}, {"-1.3", "-0.5", "-1.251"}},
      {R"({"type": "number", "not": {"type": "integer"}})", {"1.5"}, {"1", "1.0", "1e2"}},
      // Arrays.
      {R"({"items": {"type": "null"}, "minItems": 1, "maxItems": 2})",
       {"[null]", "[ null , null ]"},
       {"[]", "[1]", "[null,null,null]"}},
      {R"({"prefixItems": [{"const": 1}, {"const": 2}], "items": false})",
       {"[]", "[1]", "[1,2]"},
       {"[2]", "[1,2,3]"}},
      {R"({"items": [{"const": 1}], "additionalItems": {"const": 2}, "minItems": 3})",
       {"[1,2,2]"},
       {"[1,2]", "[1,2,1]"}},
      {R"({"contains": {"const": 1}, "maxItems": 2})",
       {"[1]", "[2,1]"},
       {"[]", "[2,2]", "[1,1,1]"}},
      {R"({"items": {"enum": ["a", "ab"]}, "uniqueItems": true})",
       {"[]", R"(["ab", "a"])"},
       {R"(["a", "a"])"}},
      {R"({"items": {"type": "integer", "minimum": 8, "maximum": 11}, "uniqueItems": true})",
       {"[11, 8, 10]"},
       {"[8, 11, 8]", "[12]"}},
      {R"({"items": {"enum": [1.0, "1", null, true]}, "uniqueItems": true, "minItems": 2})",
       {R"([null, "1", true, 1])"},
       {"[1, 1.0]", "[null, null]", "[1]"}},
      // Objects.
      {R"({"properties": {"a": {"const": 1}, "b": {}, "c/": false}, "required": ["b"]})",
       {R"({"b": 0})", R"({"a": 1, "b": 0, "aa": 2})"},
       {R"({"a": 1})", R"({"b": 0, "a": 2})", R"({"b": 0, "\u0061": 2})", R"({"b": 0, "c\/": 2})"}},
      {R"({"properties": {"ab": {"minimum": 1}}, "additionalProperties": false,
           "patternProperties": {"^a": {"maximum": 5}, "b$": {"type": "integer"}}})",
       {R"({"ab": 5, "a": 0.5, "b": 9, "aab": 0})"},
       {R"({"ab": 6})", R"({"ab": 0})", R"({"aab": 0.5})", R"({"c": 1})"}},
      {R"({"required": ["a"], "additionalProperties": {"type": "null"}})",
       {R"({"a": null})"},
       {R"({"a": 1})"}},
      {R"({"properties": {"a": {"type": "integer"}}, "allOf": [{"properties": {"a": {"minimum": 2}, "b": {"const": 1}}}]})",
       {R"({"a": 2, "b": 1})"},
       {R"({"a": 1})", R"({"a": 2.5})", R"({"b": 2})"}},
      {R"({"properties": {"a": {}, "b": {}}, "minProperties": 2, "maxProperties": 2})",
       {R"({"a": 1, "b": 1})", R"({"b": 1, "x": 1})"},
       {R"({"a": 1})", R"({"x": 1, "x": 1})", R"({"a": 1, "b": 1, "x": 1})"}},
      {R"({"propertyNames": {"maxLength": 1}})", {R"({"a": 1})"}, {R"({"ab": 1})"}},
      {R"({"properties": {"a": {}, "b": {}}, "dependentRequired": {"a": ["b"]}, "unevaluatedProperties": false})",
       {"{}", R"({"b": 1})", R"({"a": 1, "b": 1})"},
       {R"({"a": 1})", R"({"c": 1})"}},
      // Combinations.
      {R"({"oneOf": [{"type": "integer"}, {"minimum": 2}]})",
       {"1", "2.5", "null"},
       {"2", "2.0", "1.5"}},
      {R"({"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]})",
       {R"({"a": 1})", R"({"b": 1})"},
       {"{}", R"({"a": 1, "b": 1})"}},
      {R"({"oneOf": [{"items": {"type": "null"}}, {"items": {"const": 1}}]})",
       {"[1]", "[null]"},
       {"[]", "1"}},
      {R"({"not": {"enum": ["a", 1, {"b": 1}]}})",
       {"\"aa\"", "2", R"({"b": 2})", R"({"b": 1, "c": 1})"},
       {"\"a\"", R"("\u0061")", "1.0", R"({"b": 1})"}},
      {R"({"not": {"additionalProperties": {"const": 1}}})",
       {R"({"a": 1, "b": 2})"},
       {"{}", R"({"a": 2, "a": 1})"}},
      {R"({"if": {"minimum": 10}, "then": {"multipleOf": 10}, "else": {"const": 3}})",
       {"3", "20"},
       {"4", "15"}},
      // References.
      {R"({"$schema": "http://json-schema.org/draft-04/schema#", "items": {"$ref": "#n", "type": "null"},
           "definitions": {"n": {"id": "#n", "type": "integer"}}})",
       {"[1]"},
       {"[null]"}},
      {R"({"properties": {"kid": {"anyOf": [{"type": "object", "properties": {"kid": {"$ref": "#/properties/kid/anyOf/0"}}}, {"type": "null"}]}}})",
       {R"({"kid": null})", R"({"kid": {"kid": {"kid": {}}}})"},
       {R"({"kid": {"kid": null}})"}},
      {R"({"type": "array", "items": {"$ref": "#"}})",
       {repeated("[", 3000) + repeated("]", 3000)},
       {"[[1]]"}},
      {R"({"$id": "http://x.test/a/root.json", "items": [{"$ref": "b.json#/$defs/c~1%20"}, {"$ref": "#n", "maximum": 1}],
           "$defs": {"b": {"$id": "/a/b.json", "$defs": {"c/ ": {"type": "null"}}}, "n": {"$anchor": "n", "type": "integer"}}})",
       {"[null, 1]"},
       {"[1]", "[null, 2]", "[null, 0.5]"}},
  };
  return cases;
}

TEST(Schema, EnforcesEachKeyword) {
  for (const LanguageCase& language : schema_cases()) {
    expect_language(*test_compiler().json_schema(language.source, SchemaOptions::standard()),
                    language);
  }
}

TEST(Schema, GivesPlainGbnfForTheSameLanguage) {
  for (const LanguageCase& language : schema_cases()) {
    expect_language(
        *test_compiler().gbnf(schema_to_gbnf(language.source, SchemaOptions::standard())),
        language);
    expect_language(*test_compiler().gbnf(schema_to_gbnf(language.source)),
                    {language.source, {}, language.invalid});
  }
}

TEST(Schema, NamesWhatItCannotEnforce) {
  using enum ErrorKind;
  std::string dependencies = R"("a": ["b"])";
  for (int i = 0; i < 20; ++i) dependencies += ", \"k" + std::to_string(i) + "\": [\"b\"]";
  const std::vector<RefusalCase> cases{
      {R"({"uniqueItems": true})", unsupported, "'uniqueItems'"},
      {R"({"items": {"type": "integer"}, "uniqueItems": true})", unsupported, "'uniqueItems'"},
      {R"({"contains": {}, "maxContains": 9999})", unsupported, "'contains'"},
      {R"({"minProperties": 33})", unsupported, "'minProperties'"},
      {R"({"multipleOf": 1234567})", unsupported, "'multipleOf'"},
      {R"({"$dynamicRef": "#a"})", unsupported, "'$dynamicRef'"},
      {R"({"unevaluatedProperties": false, "anyOf": [{})" +
           repeated(R"(, {"properties": {"a": true}})", 9) + "]}",
       unsupported, "'unevaluatedProperties'"},
      {R"({"allOf": [{"$ref": "#"}], "unevaluatedProperties": false})", invalid_argument, "'$ref'"},
      {R"({"pattern": ")" + repeated(R"(\\pL)", 100'000) + "\"}", limit_exceeded, "'pattern'"},
      {R"({"patternProperties": {"(a)\\1": false}})", unsupported, "'patternProperties'"},
      {R"({"dependencies": {)" + dependencies + "}}", unsupported, "'dependencies'"},
      {R"({"$ref": "#/$defs/gone"})", invalid_argument, "#/$defs/gone"},
      {R"({"$ref": "other.json"})", invalid_argument, "other.json"},
      {R"({"anyOf": [{"$ref": "#"}]})", invalid_argument, "'$ref'"},
      {R"({"type": "text"})", invalid_argument, "'type'"},
      {R"({"maxLength": -1})", invalid_argument, "'maxLength'"},
      {R"({"minimum": "1"})", invalid_argument, "'minimum'"},
      {R"({"properties": {"a": "string"}})", invalid_argument, "'properties'"},
      {R"({"type": "string", "format": "time", "pattern": "^\\d\\d:\\d\\d$"})", invalid_argument,
       "'format'"},
      {R"({"type": "integer", "minimum": 1.2, "maximum": 1.8})", invalid_argument, "no output"},
      {R"({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}})",
       invalid_argument, "no output"},
      {"{", invalid_argument, "not valid JSON"},
      {repeated(R"({"items":)", 3000) + "{}" + repeated("}", 3000), limit_exceeded, "nests"},
  };
  for (const RefusalCase& bad : cases) {
    EXPECT_TRUE(fails_with([&] { test_compiler().json_schema(bad.source); }, bad.kind, {bad.named}))
        << bad.source.substr(0, 100);
  }
}

TEST(Schema, NarrowsAOneOfWithTooManyWaysToDiffer) {
  std::string options;
  for (int i = 0; i < 24; ++i) {
    const std::string n = std::to_string(i);
    options += std::string(i > 0 ? "," : "") + R"({"required": ["a)" + n + R"(", "b)" + n + "\"]}";
  }
  expect_language(
      *test_compiler().json_schema(R"({"oneOf": [)" + options + "]}"),
      {"", {R"({"a7": 1, "b7": 1})"}, {"{}", R"({"a7": 1, "b7": 1, "a23": 1, "b23": 1})"}});
}

/// Accepts `token` until it is refused, and counts.
std::size_t run_length(Constraint& constraint, Token token) {
  std::size_t count = 0;
  for (; constraint.allows(token); ++count) constraint.accept(token);
  return count;
}

TEST(Schema, KeepsLargeBoundsExact) {
  const auto nested = test_compiler().json_schema(
      R"({"properties": {"a": {"properties": {"b": {"properties": {"c": {"maxItems": 70000}}}}}}})");
  const auto items = after_text(*nested, R"({"a":{"b":{"c":[)");
  EXPECT_EQ(run_length(*items, token_of("0,")), 69999U);

  EXPECT_TRUE(accepts(*test_compiler().json_schema(R"({"maxLength": 1000000})"), "\"a\""));
  const auto text = after_text(*test_compiler().json_schema(R"({"maxLength": 100000})"), "\"");
  EXPECT_EQ(run_length(*text, token_of(repeated("a", 30))), 3333U);
  EXPECT_EQ(run_length(*text, token_of("a")), 10U);
}

TEST(Masks, LeaveRoomToFinishAPatternWithinALengthLimit) {
  for (const int ending : {1, 60, 450}) {
    const auto text =
        after_text(*test_compiler().json_schema(R"({"maxLength": 700, "pattern": "^a*b{)" +
                                                std::to_string(ending) + "}$\"}"),
                   "\"");
    for (int room = 700 - ending; room >= 0; --room) {
      const std::vector<std::uint64_t> mask = mask_of(*text);
      ASSERT_EQ(mask_allows(mask, token_of(repeated("a", 30))), room >= 30) << room;
      ASSERT_EQ(mask_allows(mask, token_of("a")), room >= 1) << room;
      if (room > 0) text->accept(token_of("a"));
    }
  }
}

TEST(Schema, BoundsTheWhitespaceInEveryGap) {
  for (const int limit : {0, 3, kDefaultMaxWhitespace}) {
    auto constraint = test_compiler().json_schema("{}", {limit});
    for (const std::string_view part : {"{", "\"a\"", ":", "[", "]", ",", "\"b\"", ":", "true"}) {
      constraint = after_text(*constraint, part);
      ASSERT_TRUE(constraint) << part;
      EXPECT_EQ(run_length(*constraint, token_of("<0x20>")), static_cast<std::size_t>(limit))
          << part;
    }
    EXPECT_TRUE(accepts(*constraint, "}"));
    EXPECT_FALSE(accepts(*constraint, "} "));
  }
}

// The mask is put together from slices, cached sets and walks; allows() reads one token's bytes.
TEST(Masks, AgreeWithSteppingAndNeverLeadToADeadEnd) {
  std::vector<std::unique_ptr<Constraint>> starts;
  for (const LanguageCase& language : schema_cases()) {
    starts.push_back(test_compiler().json_schema(language.source));
    starts.push_back(test_compiler().json_schema(language.source, SchemaOptions::standard()));
  }
  for (const char* pattern : {"[a-z]{2,5}[^a]{0,3}", "[a-zA-Z ]+\\.", "[^<]{0,40}<", "a{35,70}b"}) {
    starts.push_back(test_compiler().regex(pattern));
  }
  starts.push_back(test_compiler().gbnf("root ::= [^\"] root | !<think> <|tool|> %text [\"ab\"]"));
  std::minstd_rand random(7);
  const auto size = static_cast<Token>(test_tokenizer().size());
  for (const auto& start : starts) {
    std::unique_ptr<Constraint> constraint = start->clone();
    std::string text;
    for (int step = 0; step < 120; ++step) {
      const std::vector<std::uint64_t> mask = mask_of(*constraint);
      std::vector<Token> allowed;
      for (Token token = 0; token < size; ++token) {
        if (mask_allows(mask, token) != constraint->allows(token))
          FAIL() << token << " after " << text;
        if (mask_allows(mask, token)) allowed.push_back(token);
      }
      ASSERT_FALSE(allowed.empty()) << text;
      const Token token = allowed[random() % (random() % allowed.size() + 1)];  // Favours pieces.
      constraint->accept(token);
      text += test_tokenizer().piece(token);
      if (test_tokenizer().is_end(token)) constraint = start->clone();
    }
  }
}

}  // namespace
}  // namespace lockstep::grammar
