#include <gtest/gtest.h>

#include <random>

#include "base/utf8.h"
#include "support/errors.h"
#include "text/stop_matcher.h"
#include "text/utf8_gate.h"

namespace lockstep::tokenizer {
namespace {

using Strings = std::vector<std::string>;

TEST(Utf8Gate, ACharacterArrivesWholeWithItsLastByte) {
  text::Utf8Gate gate;
  std::string out;
  for (const char* byte : {"\xF0", "\x9F", "\xA6"}) gate.push(byte, out);
  EXPECT_EQ(out, "");
  gate.push("\x89", out);
  EXPECT_EQ(out, "🦉");
  EXPECT_FALSE(gate.holding());
}

// The answers are those of Python's bytes.decode(errors="replace").
TEST(Utf8Gate, ReplacesWhatCannotBeACharacter) {
  const std::pair<const char*, const char*> cases[] = {{"x\x9Fy", "x�y"},
                                                       {"x\xE2\x82", "x�"},
                                                       {"\xF0\x9F\xA6x", "�x"},
                                                       {"\xE2\xE2\x82\xAC", "�€"},
                                                       {"\xC0\x80", "��"},
                                                       {"\xE0\x9F\xBF", "���"},
                                                       {"\xED\xA0\x80", "���"},
                                                       {"\xF0\x8F\xBF\xBF", "����"},
                                                       {"\xF4\x90\x80\x80", "����"},
                                                       {"\xF5\xFF", "��"},
                                                       {"\xF4\x8F\xBF\xBF", "\U0010FFFF"}};
  for (const auto& [bytes, text] : cases) EXPECT_EQ(text::to_valid_utf8(bytes), text);
}

TEST(Utf8Gate, EveryPieceIsValidHoweverTheStreamIsCut) {
  constexpr std::string_view kBytes = "x\x80\x90\x9F\xA0\xBF\xC2\xE0\xE2\xED\xF0\xF4\xFF";
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    text::Utf8Gate gate;
    std::string bytes, streamed;
    for (int token = 0; token < 6; ++token) {
      std::string piece(random() % 4, 0);
      for (char& byte : piece) byte = kBytes[random() % kBytes.size()];
      bytes += piece;
      gate.push(piece, streamed);
      ASSERT_EQ(valid_utf8_length(streamed), streamed.size());
    }
    gate.finish(streamed);
    ASSERT_EQ(streamed, text::to_valid_utf8(bytes));
  }
}

using Stopped = std::pair<std::string, std::optional<std::size_t>>;

Stopped stream_until_stop(const Strings& stops, const Strings& tokens) {
  text::StopMatcher matcher(stops);
  std::string out;
  for (const std::string& token : tokens) {
    if (const auto stop = matcher.push(token, out)) return {out, stop};
  }
  matcher.finish(out);
  return {out, std::nullopt};
}

Stopped search_after_each_token(const Strings& stops, const Strings& tokens) {
  std::string text;
  for (const std::string& token : tokens) {
    text += token;
    for (std::size_t at = 0; at < text.size(); ++at) {
      for (std::size_t i = 0; i < stops.size(); ++i) {
        if (!stops[i].empty() && text.substr(at).starts_with(stops[i])) {
          return {text.substr(0, at), i};
        }
      }
    }
  }
  return {text, std::nullopt};
}

TEST(StopMatcher, HoldsOnlyWhatMayBecomeAStop) {
  const Strings stops = {"##END"};
  EXPECT_EQ(stream_until_stop(stops, {"ok #", "#E", "ND more"}), Stopped("ok ", 0));
  EXPECT_EQ(stream_until_stop(stops, {"ok #", "#E"}), Stopped("ok ##E", std::nullopt));
  text::StopMatcher matcher(stops);
  std::string out;
  matcher.push("ok ###E", out);
  EXPECT_EQ(out, "ok #");
  EXPECT_EQ(matcher.held(), "##E");
}

TEST(StopMatcher, TheEarliestMatchInATokenWins) {
  EXPECT_EQ(stream_until_stop({"ld", "wo"}, {" world"}), Stopped(" ", 1));
  EXPECT_EQ(stream_until_stop({"wo", "ld"}, {" world"}), Stopped(" ", 0));
  EXPECT_EQ(stream_until_stop({"or", "world"}, {" world"}), Stopped(" ", 1));
}

TEST(StopMatcher, AgreesWithAPlainSearch) {
  std::mt19937 random(2);
  const auto random_strings = [&](std::size_t count, std::size_t longest) {
    Strings strings(count);
    for (std::string& text : strings) {
      text.resize(random() % (longest + 1));
      for (char& letter : text) letter = "aab#"[random() % 4];
    }
    return strings;
  };
  for (int round = 0; round < 3000; ++round) {
    const Strings stops = random_strings(round % 4, 6);
    const Strings tokens = random_strings(8, 4);
    ASSERT_EQ(stream_until_stop(stops, tokens), search_after_each_token(stops, tokens)) << round;
  }
}

TEST(StopMatcher, RefusesBrokenAndHugeStops) {
  EXPECT_TRUE(testing::fails_with(
      [] {
        stream_until_stop({"x", "\xE2\x82"}, {});
      },
      ErrorKind::invalid_argument, {"stop string 2", "UTF-8"}));
  EXPECT_TRUE(testing::fails_with(
      [] { stream_until_stop({std::string(text::kMaxStopBytes + 1, 'x')}, {}); },
      ErrorKind::limit_exceeded, {"1048576"}));
}

}  // namespace
}  // namespace lockstep::tokenizer
