// What a JsonReader gives, and what its errors say.
#include "base/json_reader.h"

#include <gtest/gtest.h>

#include "base/log.h"
#include "support/errors.h"

namespace lockstep {
namespace {

JsonReader sample_object() {
  return JsonReader::parse(R"({"n": 3, "none": null, "huge": 18446744073709551615, "off": false,
      "files": [{"name": "a"}, {"name": 7}], "ids": [1, 2.5], "rope": {"type": "x"}})",
                           "the request");
}

TEST(JsonReader, GivesValuesAndFallsBackForAbsentOnes) {
  const JsonReader body = sample_object();
  EXPECT_EQ(body["n"].integer(0, 3), 3);
  EXPECT_EQ(body["none"].get_or(8), 8);
  EXPECT_EQ(body["no"]["such"].optional<bool>(), std::nullopt);
  EXPECT_EQ(body["huge"].get<std::uint64_t>(), UINT64_MAX);
  EXPECT_TRUE(body["none"].map(&JsonReader::text).empty());
  // A part keeps the document alive.
  const JsonReader file = sample_object()["files"].item(0);
  EXPECT_EQ(file["name"].text(), "a");
}

TEST(JsonReader, AnErrorGivesThePathTheValueAndWhatWasExpected) {
  const JsonReader body = sample_object();
  const auto says = [](const auto& read, std::string_view message) {
    return testing::fails_with(read, ErrorKind::invalid_argument, {message});
  };
  EXPECT_TRUE(says([&] { body["n"].integer(0, 2); }, "n is 3; expected an integer from 0 to 2"));
  EXPECT_TRUE(says([&] { body["huge"].get<std::int64_t>(); }, "huge is 18446744073709551615"));
  EXPECT_TRUE(says([&] { body["none"].text(); }, "none is missing; expected a string"));
  EXPECT_TRUE(says([&] { body["n"]["m"]; }, "n is 3; expected an object"));
  EXPECT_TRUE(says([&] { body["ids"].tokens(); }, "ids[1] is 2.5; expected a token id"));
  EXPECT_TRUE(says([&] { body["files"].each([](const auto& file) { file["name"].text(); }); },
                   "files[1].name is 7; expected a string"));
  const JsonReader file = JsonReader::of_file(body.json(), "config.json");
  EXPECT_TRUE(testing::fails_with(
      [&] {
        file["rope"]["type"].one_of({"a", "b"});
      },
      ErrorKind::invalid_file, {R"(config.json: rope.type is "x"; expected one of a, b)"}));
}

TEST(JsonReader, UnreadMembersAreWarnedOfOrRefused) {
  const JsonReader body = sample_object();
  body.ignore({"huge", "files"});
  body.refuse({"off", "absent"});
  EXPECT_TRUE(
      testing::fails_with([&] { body.refuse({"rope"}); }, ErrorKind::unsupported, {"rope"}));
  EXPECT_EQ(dump_json(body.unread()), R"({"n":3,"ids":[1,2.5]})");
  const WarningCollector collector;
  body.warn_of_unread();
  EXPECT_EQ(collector.warnings().at(0), R"(ignoring unknown fields of the request: ["n","ids"])");
  EXPECT_TRUE(testing::fails_with([&] { body.refuse_unread(); }, ErrorKind::invalid_argument,
                                  {"\"n\" is unknown in the request", "huge, files"}));
}

}  // namespace
}  // namespace lockstep
