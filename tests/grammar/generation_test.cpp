// Which of a schema's valid values a request may generate: declared keys and short numbers.

#include "helpers.h"

namespace lockstep::grammar {
namespace {

/// The same language must come from the schema itself, from %json and from its printed GBNF.
void expect_generated(const std::vector<LanguageCase>& cases) {
  for (const LanguageCase& language : cases) {
    expect_language(*test_compiler().json_schema(language.source), language);
    expect_language(*test_compiler().gbnf("root ::= %json " + language.source), language);
    expect_language(*test_compiler().gbnf(schema_to_gbnf(language.source)), language);
  }
}

TEST(GeneratedKeys, AreThoseThatTheSchemaDeclares) {
  expect_generated({
      {R"({"properties": {"a": {}, "b": {}}})", {"{}", R"({"a":1,"b":2})"}, {R"({"a":1,"x":2})"}},
      {R"({"items": {"$ref": "#/$defs/p"}, "$defs": {"p": {"properties": {"a": {"properties": {"b": {}}}}}}})",
       {R"([{"a":{"b":1}}])"},
       {R"([{"x":1}])", R"([{"a":{"x":1}}])"}},
      {R"({"allOf": [{"properties": {"a": {}}}, {"properties": {"b": {}}}], "required": ["c"]})",
       {R"({"a":1,"b":2,"c":3})"},
       {R"({"a":1})", R"({"c":3,"x":4})"}},
      {R"({"properties": {"a": {}}, "anyOf": [{"properties": {"b": {}}}, {"properties": {"c": {}}}]})",
       {R"({"a":1,"b":2})", R"({"a":1,"c":2})"},
       {R"({"a":1,"x":2})"}},
      {R"({"properties": {"a": {}}, "if": {"properties": {"a": {"const": 1}}}, "then": {"properties": {"b": {"type": "null"}}}})",
       {R"({"a":1,"b":null})", R"({"a":2})"},
       {R"({"a":1,"b":2})", R"({"a":2,"x":2})"}},
      {R"({"properties": {"a": {}}, "dependentRequired": {"a": ["b"]}})",
       {R"({"a":1,"b":2})"},
       {R"({"a":1})", R"({"x":1})"}},
      {R"({"properties": {"a": {}}, "propertyNames": {"maxLength": 1}})", {"{}"}, {R"({"x":1})"}},
  });
}

TEST(GeneratedKeys, IncludeOthersWhereTheSchemaInvitesThem) {
  expect_generated({
      {R"({"type": "object"})", {R"({"x":1,"y":{"z":2}})"}, {}},
      {R"({"properties": {}, "required": ["a"]})", {R"({"a":1,"x":2})"}, {}},
      {R"({"properties": {"a": {}}, "additionalProperties": true})", {R"({"a":1,"x":2})"}, {}},
      {R"({"properties": {"a": {}}, "unevaluatedProperties": {}})", {R"({"a":1,"x":2})"}, {}},
      {R"({"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": true})",
       {R"({"a":1,"x":2})"},
       {}},
      {R"({"properties": {"a": {}}, "additionalProperties": {"type": "null"}})",
       {R"({"a":1,"x":null})"},
       {R"({"x":1})"}},
      {R"({"properties": {"a": {}}, "patternProperties": {"^k": {}}})",
       {R"({"a":1,"k":2,"kk":3})"},
       {R"({"x":1})"}},
      {R"({"properties": {"a": {}}, "minProperties": 1})", {R"({"a":1})"}, {R"({"x":1})"}},
      {R"({"properties": {"a": {}}, "minProperties": 2})",
       {R"({"a":1,"x":2})"},
       {R"({"a":1})", R"({"a":1,"x":2,"y":3})"}},
      {R"({"properties": {"a": {}}, "not": {"properties": {"a": {}}, "additionalProperties": false}})",
       {R"({"a":1,"x":2})"},
       {R"({"a":1})", R"({"x":2,"y":3})"}},
  });
}

TEST(GeneratedKeys, LeaveAOneOfItsStandardMeaning) {
  expect_generated({
      // The second option has no "a", and yet it holds for {"a":1,"b":"k"}.
      {R"({"oneOf": [{"properties": {"a": {}, "b": {}}, "required": ["a"]},
                     {"properties": {"b": {"type": "string"}}, "required": ["b"]}]})",
       {R"({"a":1})", R"({"a":1,"b":2})", R"({"b":"k"})"},
       {R"({"a":1,"b":"k"})"}},
      // A wrong "b" would make the first option the only one, but it is not that option's key.
      {R"({"oneOf": [{"properties": {"a": {"type": "null"}}, "required": ["a"]},
                     {"properties": {"b": {"type": "null"}}, "required": ["b"]}]})",
       {R"({"a":null})", R"({"b":null})"},
       {R"({"a":null,"b":1})", R"({"a":null,"b":null})"}},
      // Here nothing else is valid.
      {R"({"oneOf": [{"properties": {"a": {"type": "null"}}}, {"properties": {"b": {"type": "null"}}}]})",
       {R"({"a":null,"b":1})"},
       {"{}", R"({"a":null})"}},
  });
}

TEST(GeneratedNumbers, HaveBoundedDigits) {
  const std::string twenty = repeated("9", 20);
  expect_generated({
      {R"({"type": "integer"})",
       {"0", "18446744073709551615", "-9223372036854775808", twenty},
       {twenty + "9", "-1" + twenty}},
      {R"({"type": "number"})",
       {twenty + "." + twenty, "1.7976931348623157e308", "-1.7976931348623157E+308", "5e-324",
        "1e-07", "0.00012345678901234567", "12e5", "1e0"},
       {twenty + "9", "0.0" + twenty, "1e0001", "1.8e308", "1e309", "99e307"}},
      {R"({"items": {}})", {"[1.5]"}, {"[1" + twenty + "]", "[[0.1" + twenty + "]]"}},
      {R"({"type": "integer", "minimum": 0, "maximum": 1e308})", {twenty}, {twenty + "9"}},
      {R"({"minimum": 0, "maximum": 5})",
       {"0.5", "5", "0.00049e-320", "0.00012345678901234567e-9"},
       {"0.1" + twenty, "7e-9", "-0.0001e-9", "10000000000000000000e1"}},
      {R"({"exclusiveMaximum": -2.5e30})",
       {"-25000000000000000000e12", "-26000000000000000000e11", "-17976931348623157000e289"},
       {"-25000000000000000000e11", "-18000000000000000000e289", "26000000000000000000e11"}},
      {R"({"minimum": 2.5e-12})", {"0.00025e-8", "0.0001e-7"}, {"0.00024e-8", "0.0009e-9"}},
  });
}

TEST(GeneratedNumbers, HaveTheDigitsThatTheSchemaNeeds) {
  const std::string zeros = repeated("0", 29);
  const std::vector<LanguageCase> cases{
      {R"({"type": "integer", "minimum": 1e30})", {"20" + zeros}, {"2000" + zeros}},
      {R"({"type": "integer", "not": {"minimum": -1e30}})", {"-20" + zeros}, {"-2000" + zeros}},
      {R"({"enum": [1, 1e-30]})", {"1", "1e-30", "0." + zeros + "1"}, {}},
      {R"({"anyOf": [{"type": "integer", "maximum": 5}, {"type": "integer", "minimum": 1e30}]})",
       {"5", "20" + zeros},
       {"6"}},
      {R"({"exclusiveMinimum": 1e-30, "exclusiveMaximum": 2e-30})", {"0." + zeros + "15"}, {}},
      {R"({"type": "integer", "multipleOf": 86400})",
       {"86400", "86400000000000000000"},
       {"86401", "864000000000000000000"}},
  };
  for (const LanguageCase& language : cases) {
    expect_language(*test_compiler().json_schema(language.source), language);
  }
  const LanguageCase tight{
      R"({"type": "integer", "exclusiveMinimum": 0, "allOf": [{"multipleOf": 97}, {"multipleOf": 89}]})",
      {"8633"},
      {"17266"}};
  expect_language(*test_compiler().json_schema(tight.source, {.max_digits = 1}), tight);
}

TEST(GeneratedValues, LimitTheDigitsOfTimesAndDurations) {
  const auto time = [](int digits) { return "\"12:00:00." + repeated("1", digits) + "Z\""; };
  const auto date_time = [&](int digits) { return "\"2020-01-01T" + time(digits).substr(1); };
  const auto duration = [](int digits) { return "\"P1DT" + repeated("1", digits) + "S\""; };
  const std::vector<LanguageCase> cases{
      {R"({"format": "time"})", {time(20)}, {time(21)}},
      {R"({"format": "date-time", "maxLength": 99})", {date_time(20)}, {date_time(21)}},
      {R"({"anyOf": [{"type": "string", "format": "duration"}, {"type": "string", "pattern": "^1+$"}]})",
       {duration(20), '"' + repeated("1", 30) + '"'},
       {duration(21)}},
      {R"({"format": "time", "minLength": 40})", {time(40)}, {time(41)}},
  };
  for (const LanguageCase& language : cases) {
    expect_language(*test_compiler().json_schema(language.source), language);
    EXPECT_TRUE(accepts(*test_compiler().json_schema(language.source, SchemaOptions::standard()),
                        language.invalid.front()));
  }
  // A long time is still a time.
  const LanguageCase other{R"({"not": {"format": "time"}})", {"\"noon\""}, {time(1), time(30)}};
  expect_language(*test_compiler().json_schema(other.source), other);
}

TEST(GeneratedValues, FollowTheRequestsSettings) {
  const std::string schema = R"({"properties": {"a": {"type": "integer"}}})";
  for (const bool embedded : {false, true}) {
    Params params;
    (embedded ? params.grammar : params.json_schema) = (embedded ? "root ::= %json " : "") + schema;
    const Texts texts{R"({"a":1,"x":2})", "{\"a\":" + repeated("1", 99) + "}"};
    expect_language(*test_compiler().for_request(params), {schema, {R"({"a": 1})"}, texts});
    params.json_additional_properties = true;
    params.json_max_digits = 0;
    params.json_max_whitespace = 0;
    expect_language(*test_compiler().for_request(params), {schema, texts, {R"({"a": 1})"}});
  }
}

}  // namespace
}  // namespace lockstep::grammar
