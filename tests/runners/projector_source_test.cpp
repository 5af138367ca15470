#include "runners/common/projector_source.h"

#include <gtest/gtest.h>

#include "base/log.h"

namespace lockstep::runners {
namespace {

TEST(FoundProjector, WarnsIfItTakesAThirdOfTheFittedContext) {
  const auto warnings = [](int fitted, int given) {
    EngineOptions options;
    options.context_length = given;
    ModelFacts facts;
    facts.trained_context = 262144;
    const auto text_alone = [] { return MemoryPlan{.context_length = 30000}; };
    WarningCollector collector;
    EXPECT_FALSE(is_crowded_out(options, {.context_length = fitted}, text_alone, facts));
    return collector.warnings().size();
  };
  EXPECT_EQ(warnings(4096, 0), 1U);
  EXPECT_EQ(warnings(25000, 0), 0U);
  EXPECT_EQ(warnings(4096, 4096), 0U);
}

}  // namespace
}  // namespace lockstep::runners
