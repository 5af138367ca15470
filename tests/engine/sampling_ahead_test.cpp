// A pool's threads sample ahead of the commit. exactness_test.cpp shows that the tokens are the
// same; these tests are for what else a caller can see.

#include <memory>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "engine/rig.h"
#include "os/thread_pool.h"

namespace lockstep::testing {
namespace {

class SamplingAhead : public ToyTest {
 protected:
  /// A request for the script, whose tokens are all drafted.
  TestRequest drafted(const Params& params) {
    return {.prompt = prompt,
            .params = params.over({.temperature = 0.0F}),
            .known_tokens = {Tokens() + std::span(runner.script).subspan(prompt.size())}};
  }

  const std::shared_ptr<ThreadPool> pool = std::make_shared<ThreadPool>(12);
  Rig rig{runner, tokenizer, {.pool = pool}};
};

TEST_F(SamplingAhead, EventsComeInTheSameOrder) {
  const auto events = [&](Rig& loop) {
    Stream stream = loop.submit({prompt, Params{.n_choices = 5}.over(exactly(9))});
    loop.finish();
    std::vector<std::pair<int, Tokens>> all;
    while (const auto event = stream.next())
      all.emplace_back(event->choice, Tokens() + event->tokens);
    return all;
  };
  Rig plain(runner, tokenizer);
  const auto expected = events(plain);
  EXPECT_GE(expected.size(), 45U);
  EXPECT_EQ(events(rig), expected);
}

TEST_F(SamplingAhead, AUsersProcessorRunsOnceForEachTokenOnTheLoopsThreadWithThePoolFree) {
  script({"a", "b", "c", "d", "e"});
  std::vector<std::thread::id> callers;
  const auto processor = [&](std::span<const Token>, std::span<float>) {
    callers.push_back(std::this_thread::get_id());
    EXPECT_TRUE(pool->try_for_each(2, [](std::size_t, int) {}));
  };
  TestRequest request = drafted({.logit_processors = {processor}});
  request.known_tokens[0][2] = id("x");
  EXPECT_EQ(rig.run(request).choices[0].text, "abcde");
  EXPECT_EQ(callers, std::vector(6, std::this_thread::get_id()));
}

TEST_F(SamplingAhead, EndingTheReasoningOverridesWhatWasSampled) {
  script({"<think>", "a", "b", "c", "d", "e"});
  Stream stream = rig.submit(drafted({.reasoning_budget_start_tag = "<think>",
                                      .reasoning_budget_end_tags = {"</think>"},
                                      .reasoning_budget_message = "!"}));
  rig.step();
  stream.end_reasoning();
  rig.finish();
  EXPECT_EQ(stream.completion(0).text, "<think>!</think>cde");
}

TEST_F(SamplingAhead, AnErrorEndsOnlyTheRequestThatReachesItsRow) {
  script({"a", "b", "c", "d", "e"});
  // The grammar is complete after four letters, and the request may not end.
  const Params dead_end = {.ignore_eos = true, .grammar = "root ::= [a-e]{4}"};
  const Stream failing = rig.submit(drafted(dead_end));
  const Stream stopping = rig.submit(drafted(Params{.stop = {"c"}}.over(dead_end)));
  rig.finish();
  EXPECT_THROW(failing.result(), Error);
  EXPECT_EQ(stopping.completion(0).text, "ab");
}

TEST_F(SamplingAhead, ItDoesNotWaitForAPoolThatIsInUse) {
  script({"a", "b", "c"});
  const ThreadPool::Lease lease(*pool);
  EXPECT_EQ(rig.run(drafted({})).choices[0].text, "abc");
}

}  // namespace
}  // namespace lockstep::testing
