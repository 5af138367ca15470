// The rules that every table keeps, and what comes from the table of load options.
#include "options/tables.h"

#include <gtest/gtest.h>

#include <set>

#include "support/errors.h"

namespace lockstep::options {
namespace {

template <class Struct>
class EveryTable : public ::testing::Test {};
using Structs = ::testing::Types<Params, ChatOptions, EngineOptions, EmbedderOptions, EmbedOptions,
                                 RerankOptions, ConvertOptions, PullOptions, ServiceOptions,
                                 RegistryOptions, HttpOptions>;
TYPED_TEST_SUITE(EveryTable, Structs, );

TYPED_TEST(EveryTable, GivesEachNameToOneOption) {
  std::set<std::string_view> seen;
  for (const Option& row : table<TypeParam>()) {
    for (const std::string_view names : {row.name, row.aliases, row.flags, row.file_flags}) {
      for (const std::string_view name : words(names))
        EXPECT_TRUE(seen.insert(name).second) << name;
    }
  }
}

TYPED_TEST(EveryTable, ReadsBackItsDefaultsAndAllowsThem) {
  const TypeParam defaults;
  check_ranges(defaults);
  EXPECT_EQ(to_json(defaults, Fields::set), Json::object());
  const JsonReader all(to_json(defaults, Fields::all), "the defaults");
  TypeParam read;
  table<TypeParam>().read(all, read);
  all.refuse_unread();
  EXPECT_EQ(to_json(read, Fields::all), all.json());
}

TEST(LoadOptions, FlagsAndFieldsSetTheSameThings) {
  EngineOptions from_flags;
  const Flags flags = table<EngineOptions>().flags(
      from_flags, [](const std::string&) { return std::string("a\rb\r\n"); });
  const std::pair<std::string_view, std::string> uses[] = {{"--quant", "q4_0"},
                                                           {"-cram", "3"},
                                                           {"-ngl", "all"},
                                                           {"-ts", "3/1"},
                                                           {"-dev", "A, B"},
                                                           {"-dev", "C"},
                                                           {"-fitt", "2,1"},
                                                           {"--no-mmproj-offload", ""},
                                                           {"--chat-template-file", "any"}};
  for (const auto& [name, value] : uses) {
    for (const Flag& flag : flags) {
      if (std::ranges::count(words(flag.names, ","), name) > 0) flag.apply(value);
    }
  }
  EngineOptions from_fields;
  const auto fields = JsonReader::parse(
      R"({"quant": "Q4_0", "cache_bytes": 3145728, "gpu_layers": -1, "tensor_split": [3, 1],
          "devices": ["A", "B", "C"], "fit_margin_bytes": 2097152, "mmproj_offload": false,
          "device_margin_bytes": [2097152, 1048576], "chat_template": "a\rb\n"})",
      "options");
  table<EngineOptions>().read(fields, from_fields);
  EXPECT_EQ(to_json(from_flags, Fields::set), to_json(from_fields, Fields::set));
  EXPECT_EQ(to_json(from_flags, Fields::set).size(), fields->size());
  EXPECT_TRUE(testing::fails_with([] { check_ranges(EngineOptions{.batch_size = 0}); },
                                  ErrorKind::invalid_argument,
                                  {"batch_size is 0; expected an integer from 1 to 65536"}));
}

TEST(LoadOptions, ModelSettingsHoldEveryOptionThatDecidesTokens) {
  for (const auto& row : recorded_options()) {
    EngineOptions options;
    const Json usual = row.write(options);
    const Json other = usual.is_string()    ? Json("other")
                       : usual.is_boolean() ? Json(usual != true)
                                            : Json(7);
    row.read({other, "the value"}, options);
    EXPECT_EQ(row.write(options_of(settings_of(options))), other) << row.name;
  }
}

}  // namespace
}  // namespace lockstep::options
