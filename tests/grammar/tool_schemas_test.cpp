// Tools whose schemas are careless, contradictory, too large, or more than a grammar can enforce.
#include "grammar/schema/tool_schemas.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/strings.h"
#include "helpers.h"

namespace lockstep::grammar {
namespace {

ToolSchema fit_tool(std::string_view parameters, bool strict = false) {
  const ToolSource tool{"note", parameters, strict};
  return ToolSchemas().fit({&tool, 1}).front();
}

struct ToolCase {
  std::string_view keyword;  ///< That the warning names.
  LanguageCase language;
};

void expect_served(const ToolCase& tool) {
  SCOPED_TRACE(tool.language.source.substr(0, 300));
  const ToolSchema fitted = fit_tool(tool.language.source);
  const std::string warnings = fmt::format("{}", fmt::join(fitted.warnings, "\n"));
  EXPECT_TRUE(contains(warnings, "'note'")) << warnings;
  EXPECT_TRUE(contains(warnings, fmt::format("'{}'", tool.keyword))) << warnings;
  EXPECT_FALSE(contains(fitted.shown, "unchecked"));
  expect_language(*test_compiler().json_schema(fitted.enforced), tool.language);
}

/// The case is about the schema and the values of one optional parameter.
void expect_parameter_served(ToolCase tool) {
  LanguageCase& language = tool.language;
  language.source = R"({"type": "object", "properties": {"v": )" + language.source + "}}";
  for (Texts* texts : {&language.valid, &language.invalid}) {
    for (std::string& text : *texts) text = fmt::format(R"({{"v": {}}})", text);
  }
  expect_served(tool);
}

TEST(ToolSchemas, LeaveAGoodSchemaAsItIs) {
  for (const std::string_view text :
       {"", "{ }",
        R"({"properties": {"a": {"not": {}}, "b": false}, "$defs": {"c": {"type": 1}}})"}) {
    for (const bool strict : {false, true}) {
      const ToolSchema fitted = fit_tool(text, strict);
      EXPECT_EQ(fitted.shown, text);
      EXPECT_EQ(fitted.enforced, text);
      EXPECT_EQ(fitted.warnings, Texts{});
    }
  }
}

TEST(ToolSchemas, LoosenOnlyWhatCannotBeEnforced) {
  const std::vector<ToolCase> cases{
      {"uniqueItems",
       {R"({"items": {"type": "string"}, "uniqueItems": true, "maxItems": 2})",
        {R"(["a", "b"])"},
        {"[1]", R"(["a", "b", "c"])"}}},
      {"pattern", {R"({"pattern": "(a)\\1", "maxLength": 2})", {R"("aa")"}, {R"("aaa")"}}},
      {"pattern", {R"({"type": "string", "pattern": "(a"})", {R"("b")"}, {"1"}}},
      {"pattern", {R"({"not": {"pattern": "(a)\\1"}})", {R"("b")"}, {"1"}}},
      {"pattern",
       {R"({"oneOf": [{"type": "string", "pattern": "(a)\\1"}, {"maxLength": 2}, {"const": 1}]})",
        {R"("aab")", R"("b")", "2"},
        {"1"}}},
      {"pattern",
       {R"({"if": {"pattern": "(a)\\1"}, "then": {"maxLength": 2}, "else": {"minLength": 4}})",
        {R"("aa")", R"("abcd")"},
        {R"("abc")"}}},
      {"pattern",
       {R"({"properties": {"aa": {"type": "null"}}, "propertyNames": {"pattern": "(a)\\1"}})",
        {R"({"aa": null})"},
        {R"({"aa": 1})"}}},
      {"patternProperties",
       {R"({"patternProperties": {"(a)\\1": {"type": "null"}, "^b": {"const": 1}},
            "additionalProperties": false})",
        {R"({"aa": null, "b": 1})"},
        {R"({"aa": 1})", R"({"b": null})"}}},
      {"multipleOf", {R"({"multipleOf": 1234567, "minimum": 5})", {"1234567"}, {"0"}}},
      {"$ref", {R"({"$ref": "#/$defs/gone"})", {"1", R"({"a": []})"}, {}}},
      {"$ref",
       {R"({"allOf": [{"$ref": "base.json"}], "properties": {"a": {"type": "null"}},
            "unevaluatedProperties": false})",
        {R"({"a": null, "b": 1})"},
        {R"({"a": 1})"}}},
      {"$ref", {R"({"$ref": "#/properties/v", "type": "null"})", {"null"}, {"1"}}},
      {"$dynamicRef", {R"({"$dynamicRef": "#a", "type": "null"})", {"null"}, {"1"}}},
  };
  for (const ToolCase& tool : cases) expect_parameter_served(tool);
}

TEST(ToolSchemas, ResolveContradictions) {
  const std::vector<ToolCase> cases{
      {"format",
       {R"({"type": "string", "format": "time", "pattern": "^\\d\\d:\\d\\d$"})",
        {R"("07:30")"},
        {R"("7")"}}},
      {"format",
       {R"({"type": ["string", "null"], "format": "date", "maxLength": 4})",
        {R"("1999")", "null"},
        {R"("19999")"}}},
      {"enum", {R"({"enum": ["a"], "type": "array"})", {R"(["a"])"}, {R"("a")"}}},
      {"enum", {R"({"enum": [], "type": "string"})", {R"("a")"}, {"1"}}},
      {"maximum", {R"({"type": "integer", "minimum": 5, "maximum": 1})", {"5"}, {"4"}}},
      {"oneOf", {R"({"oneOf": [{"type": "null"}, {"type": "null"}]})", {"null"}, {"1"}}},
      {"additionalProperties",
       {R"({"type": "object", "required": ["a"], "additionalProperties": false})",
        {R"({"a": 1})"},
        {"{}"}}},
  };
  for (const ToolCase& tool : cases) expect_parameter_served(tool);
  expect_served({"required",
                 {R"({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}})",
                  {R"({"a": {"a": {}}})"},
                  {R"({"a": 1})"}}});
}

TEST(ToolSchemas, RepairCarelessSchemas) {
  const std::vector<ToolCase> parameters{
      {"type", {R"({"type": "int"})", {"1"}, {"1.5"}}},
      {"type", {R"({"type": ["STRING", null]})", {R"("a")", "null"}, {"1"}}},
      {"type", {R"({"type": "Optional[List[str]]"})", {"[]", "null"}, {R"("a")"}}},
      {"type", {R"({"type": "float64 | string[]"})", {"1.5", "[]"}, {R"("a")"}}},
      {"type", {R"({"type": "any"})", {"1", "[]"}, {}}},
      {"type", {R"({"type": ["null", {"const": 1}]})", {"1", "null"}, {"2"}}},
      {"properties", {R"("bool")", {"true"}, {"1"}}},
      {"properties", {"null", {"1"}, {}}},
      {"minimum", {R"({"type": "integer", "minimum": "1", "maximum": null})", {"1"}, {"0"}}},
      {"maxLength", {R"({"maxLength": "1", "minLength": -1})", {R"("")"}, {R"("ab")"}}},
      {"items", {R"({"items": "string", "not": null})", {R"(["a"])"}, {"[1]"}}},
      {"anyOf", {R"({"anyOf": {"type": "null"}, "enum": null})", {"null"}, {"1"}}},
      {"required",
       {R"({"required": "a", "dependencies": {"a": "b"}})",
        {R"({"a": 1, "b": 1})"},
        {"{}", R"({"a": 1})"}}},
      {"$ref",
       {R"({"items": {"$ref": "#/$defs/F", "$defs": {"F": {"type": "str"}}}})",
        {R"(["a"])"},
        {"[1]"}}},
  };
  for (const ToolCase& tool : parameters) expect_parameter_served(tool);
  const std::vector<ToolCase> tools{
      {"required",
       {R"({"properties": {"q": {"type": "null"}}, "required": null})", {"{}"}, {R"({"q": 1})"}}},
      {"required", {R"({"properties": {"q": {}, "required": ["q"]}})", {R"({"q": 1})"}, {"{}"}}},
      {"properties", {R"({"type": "object", "properties": null})", {"{}"}, {}}},
      {"properties",
       {R"({"properties": [{"name": "q", "type": "int"}]})", {R"({"q": 1})"}, {R"({"q": []})"}}},
      {"parameters", {"[]", {"{}"}, {}}},
      {"type", {R"({"type": "OBJECT"})", {"{}"}, {"1"}}},
      {"type", {R"({"type": ["object", "null"]})", {"{}"}, {"null"}}},
      {"divisibleBy",
       {R"({"$schema": "http://json-schema.org/draft-03/schema#",
            "extends": {"properties": {"n": {"divisibleBy": 2, "disallow": "string", "required": true}}}})",
        {R"({"n": 4})"},
        {"{}", R"({"n": 3})", R"({"n": ""})"}}},
  };
  for (const ToolCase& tool : tools) expect_served(tool);
}

TEST(ToolSchemas, CutDownWhatIsPastALimit) {
  std::string dependencies = R"("a": ["b"])";
  for (int i = 0; i < 12; ++i) dependencies += fmt::format(R"(, "k{}": ["j{}"])", i, i);
  expect_served({"dependentRequired",
                 {R"({"required": ["z"], "dependentRequired": {)" + dependencies + "}}",
                  {R"({"z": 1})"},
                  {"{}"}}});

  // Each of these compiles alone, but together they are past the limit on a grammar's text.
  const std::string large = fmt::format(R"({{"title": "{}"}})", std::string(4 << 20, 'a'));
  const std::string_view small = R"({"required": ["a"]})";
  std::vector<ToolSource> tools(5, {"large", large});
  tools.push_back({"small", small});
  const std::vector<ToolSchema> fitted = ToolSchemas().fit(tools);
  std::string grammar = "root ::= \"\"";
  for (const ToolSchema& tool : fitted) grammar += " | %json " + tool.enforced;
  EXPECT_TRUE(accepts(*test_compiler().gbnf(grammar), "{}"));
  EXPECT_EQ(fitted.front().warnings.size(), 1U);
  EXPECT_EQ(fitted.back().enforced, small);
}

TEST(ToolSchemas, RefuseAStrictToolByNameAndKeyword) {
  using enum ErrorKind;
  const std::vector<RefusalCase> cases{
      {R"({"properties": {"a": {"uniqueItems": true}}})", unsupported, "'uniqueItems'"},
      {R"({"properties": {"a": {"type": "int"}}})", invalid_argument, "'type'"},
      {R"({"properties": {"at": {"type": "string", "format": "time", "maxLength": 5}},
           "required": ["at"]})",
       invalid_argument, "'format' at #/properties/at"},
  };
  for (const RefusalCase& bad : cases) {
    EXPECT_TRUE(fails_with([&] { fit_tool(bad.source, true); }, bad.kind, {"'note'", bad.named}));
  }
  EXPECT_TRUE(fails_with([] { fit_tool("{"); }, invalid_argument, {"'note'", "JSON"}));
}

}  // namespace
}  // namespace lockstep::grammar
