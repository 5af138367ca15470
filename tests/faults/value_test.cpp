// Faults in the values that requests are made of, whose libraries do not survive them unaided.

#include "base/json.h"
#include "base/typed_errors.h"
#include "faults/sweep.h"
#include "lockstep/params.h"

namespace lockstep::testing {
namespace {

// Too long to be kept inside a std::string.
constexpr const char* kLongText = "a text of more than fifteen bytes";

TEST(ValueFaults, Json) {
  sweep({Resource::memory}, [](Trial& trial) {
    bool is_right = true;
    trial.attempt([&] {
      entry_point([&] {
        Json value = parse_json(R"({"first": [[1], {"a": 2}], "second": 2})", "the text");
        value[kLongText]["inner"] = kLongText;
        value.erase("first");
        is_right = value[kLongText]["inner"] == kLongText && value.begin().key() == "second" &&
                   value.size() == 2;
      });
    });
    EXPECT_TRUE(is_right);
  });
}

TEST(ValueFaults, CopyOfParams) {
  Params params;
  params.prediction = TextOrTokens(kLongText);
  params.penalty_prompt = TextOrTokens(std::vector<Token>{1, 2});
  params.logit_bias = std::vector<LogitBias>{{.target = kLongText, .bias = 1}};
  const std::string expected = params.to_json();
  sweep({Resource::memory}, [&](Trial& trial) {
    std::string found = expected;
    trial.attempt([&] { entry_point([&] { found = Params(params).to_json(); }); });
    EXPECT_EQ(found, expected);
  });
}

}  // namespace
}  // namespace lockstep::testing
