// How requests share steps, drafts and memory.

#include <cmath>

#include "engine/allocations.h"
#include "engine/rig.h"
#include "support/errors.h"

namespace lockstep::testing {
namespace {

class Scheduling : public ToyTest {
 protected:
  Completion alone(const Tokens& tokens, const Params& params) {
    return cold_answer(runner, tokenizer, tokens, params);
  }
};

int new_tokens(Stream& stream) {
  int count = 0;
  while (stream.ready()) {
    const std::optional<Event> event = stream.next();
    if (!event) break;
    count += engine::count(event->tokens);
  }
  return count;
}

/// Proposes the next `length` tokens of a text, by their position.
struct TextDrafter : drafting::Drafter {
  TextDrafter(Tokens whole, std::size_t most) : text(std::move(whole)), length(most) {}

  void propose(std::span<const drafting::Proposal> proposals, const drafting::StepShape&,
               int) override {
    for (const drafting::Proposal& proposal : proposals) {
      const auto rest = std::span(text).subspan(std::min(text.size(), proposal.tokens.size()));
      proposal.draft->assign(rest.begin(), rest.begin() + std::min(length, rest.size()));
    }
  }

  Tokens text;
  std::size_t length;
};

TEST_F(Scheduling, ALongPromptStallsNeitherAStreamNorAShortPrompt) {
  Rig rig(runner, tokenizer, {.mixed_prompt_tokens = 8});
  Stream running = rig.submit({prompt, exactly(100)});
  rig.step();
  new_tokens(running);
  Stream lengthy = rig.submit({counting(240, 1), exactly(1)});
  Stream brief = rig.submit({counting(10, 2), exactly(1)});
  for (int step = 0; step < 20; ++step) {
    const std::uint64_t before = rig.status().evaluated_tokens;
    rig.step();
    EXPECT_EQ(rig.status().evaluated_tokens - before, 1U + 8);
    EXPECT_EQ(new_tokens(running), 1);
    EXPECT_EQ(new_tokens(brief), step == 1 ? 1 : 0);
  }
  rig.finish();
  EXPECT_EQ(new_tokens(lengthy), 1);
}

TEST_F(Scheduling, MoreStreamsThanAStepHoldsTakeTurns) {
  ToyRunner narrow(runner.caps().vocabulary_size, 256, 2);
  Rig rig(narrow, tokenizer);
  const Stream stream = rig.submit({prompt, Params{.n_choices = 5}.over(exactly(10))});
  rig.finish();
  for (int index = 0; index < 5; ++index) {
    EXPECT_TRUE(same_answer(stream.completion(index),
                            alone(prompt, Params{.choice_index = index}.over(exactly(10)))));
  }
}

TEST_F(Scheduling, RequestsThatArriveTogetherComputeTheirPrefixOnce) {
  Rig rig(runner, tokenizer);
  std::vector<Stream> streams;
  for (int i = 0; i < 6; ++i)
    streams.push_back(rig.submit({counting(180) + Tokens{i + 50}, exactly(1)}));
  rig.finish();
  EXPECT_EQ(rig.status().evaluated_tokens, 180U + 6);
}

TEST_F(Scheduling, CancellingTakesOneStepAndKeepsThePrefix) {
  Rig rig(runner, tokenizer, {.max_running = 1});
  Stream reading = rig.submit({counting(200), exactly(50)});
  Stream queued = rig.submit({prompt, exactly(50)});
  rig.step(2);
  EXPECT_EQ(rig.status().waiting, 1);
  reading.cancel();
  queued.cancel();
  rig.step();
  EXPECT_EQ(rig.status().evaluated_tokens, 64U);
  EXPECT_EQ(reading.completion(0).stop_reason, StopReason::cancelled);
  EXPECT_EQ(queued.completion(0).stop_reason, StopReason::cancelled);

  Stream writing = rig.submit({counting(200), exactly(50)});
  rig.step(8);
  writing.cancel();
  rig.step();
  EXPECT_EQ(writing.completion(0).timings.cache_n, 64);
  EXPECT_EQ(writing.completion(0).tokens, alone(counting(200), exactly(4)).tokens);
}

TEST_F(Scheduling, AFailureEndsOnlyTheRequestThatCausedIt) {
  constexpr Token kPoison = 200;
  const Completion expected = alone(prompt, exactly(9));
  runner.before_step = [&](std::span<const model::Feed> feeds) {
    for (const model::Feed& feed : feeds) {
      if (feed.tokens.size() > 1 && feed.tokens[0] == kPoison) throw std::bad_alloc();
    }
  };
  const LogitProcessor throws = [](auto, auto) { throw std::runtime_error("my processor"); };
  Rig rig(runner, tokenizer);
  const Stream good = rig.submit({prompt, exactly(9)});
  const Stream dead_end = rig.submit(
      {prompt, {.logit_bias = {LogitBias{id("z"), -INFINITY}}, .grammar = R"(root ::= "z")"}});
  const Stream callback = rig.submit({prompt, {.logit_processors = {throws}}});
  rig.step(3);
  const Stream poisoned = rig.submit({{kPoison, 1, 2}, exactly(9)});
  rig.finish();
  EXPECT_TRUE(same_answer(good.completion(0), expected));
  EXPECT_THROW(dead_end.result(), Error);
  EXPECT_TRUE(
      fails_with([&] { callback.result(); }, ErrorKind::invalid_argument, {"my processor"}));
  EXPECT_TRUE(fails_with([&] { poisoned.result(); }, ErrorKind::out_of_memory, {}));
}

TEST_F(Scheduling, ARequestByItselfOutlivesOneFailedStepAsItWouldInCompany) {
  const Completion expected = alone(counting(20), exactly(4));
  for (int failing = 0; failing < 4; ++failing) {
    Rig rig(runner, tokenizer);
    runner.before_step = [failing, step = 0](auto) mutable {
      if (step++ == failing) fail(ErrorKind::io, "a read failed");
    };
    EXPECT_TRUE(same_answer(rig.complete(counting(20), exactly(4)), expected)) << failing;
  }
}

TEST_F(Scheduling, WhenAnAllocationFailsTheCacheGivesWayBeforeARequestDoes) {
  const Completion expected = alone(counting(20), exactly(60));
  Rig rig(runner, tokenizer);
  rig.complete(counting(100, 50), exactly(1));
  runner.before_step = [&](auto) {
    if (runner.state_bytes() > 150) throw std::bad_alloc();
  };
  EXPECT_TRUE(same_answer(rig.complete(counting(20), exactly(60)), expected));
  EXPECT_TRUE(fails_with([&] { rig.complete(counting(20, 1), exactly(200)); },
                         ErrorKind::out_of_memory, {}));
}

TEST_F(Scheduling, WhenStateRunsOutItEvictsThenPausesAndNoAnswerChanges) {
  constexpr std::size_t kBudget = 150;
  std::vector<Completion> expected;
  for (int i = 0; i < 4; ++i) expected.push_back(alone(counting(20, i), exactly(80)));
  Rig rig(runner, tokenizer, {.state_bytes = kBudget});
  runner.before_step = [&](auto) { EXPECT_LE(runner.state_bytes(), kBudget); };
  rig.complete(counting(100, 50), exactly(1));
  std::vector<Stream> streams;
  for (int i = 0; i < 4; ++i) streams.push_back(rig.submit({counting(20, i), exactly(80)}));
  rig.step(10);
  EXPECT_EQ(rig.status().evictions, 1U);
  EXPECT_EQ(rig.status().pauses, 0U);
  rig.finish();
  EXPECT_GT(rig.status().pauses, 0U);
  EXPECT_LT(rig.status().pauses, 8U);
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(same_answer(streams[i].completion(0), expected[i]));
}

TEST_F(Scheduling, WhatEndsInsideAnAcceptedDraftEndsAsWithoutOne) {
  const Params thinking = {.reasoning_budget_start_tag = "<think>",
                           .reasoning_budget_end_tags = {"</think>"}};
  const Params lazy = {
      .grammar = R"(root ::= "</think>" "xyz")",
      .grammar_lazy = true,
      .grammar_triggers = {GrammarTrigger{.type = GrammarTrigger::Type::word, .value = "</think>"}},
      .preserved_tokens = {"</think>"}};
  const std::tuple<std::string, Params, std::string> cases[] = {
      {"<|end|>", {}, "<think>a"},
      {"b", {.stop = {"ab"}}, "<think>"},
      {"b", {.n_predict = 3}, "<think>ab"},
      {"b", {.n_ctx = 7}, "<think>ab"},
      {"b", Params{.reasoning_budget_tokens = 1}.over(thinking), "<think>a</think>cdef"},
      {"</think>", lazy.over(thinking), "<think>a</think>xyz"}};
  for (const auto& [second, settings, text] : cases) {
    SCOPED_TRACE(text);
    script({"<think>", "a", second, "c", "d", "e", "f"});
    const Params params = settings.over({.seed = 1, .n_probs = 2});
    TextDrafter drafter(runner.script, 6);
    const Completion found = Rig(runner, tokenizer, {}, &drafter).complete(prompt, params);
    EXPECT_TRUE(same_answer(found, alone(prompt, params)));
    EXPECT_EQ(found.text, text);
    EXPECT_GT(found.draft.accepted, 0);
  }
}

TEST_F(Scheduling, StatisticsCountTheDraftersTokensOnly) {
  script({"a", "b", "c", "d", "e", "f", "g", "h"});
  TextDrafter drafter(runner.script, 3);
  drafter.text[prompt.size() + 6] = id("x");
  Rig rig(runner, tokenizer, {}, &drafter);
  // a; then bcd and e; f, x rejected and g; h and the end.
  const DraftStatistics found = rig.complete(prompt, {}).draft;
  EXPECT_EQ(found.rounds, 3);
  EXPECT_EQ(found.drafted, 3 + 3 + 2);
  EXPECT_EQ(found.accepted, 3 + 1 + 2);
  EXPECT_EQ(found.accepted_at_depth, (std::vector{3, 2, 1}));
  EXPECT_EQ(found.mean_yield(), 3);

  EXPECT_EQ(rig.complete(prompt, {.draft = DraftMode::off}).draft.drafted, 0);
  EXPECT_EQ(rig.complete(prompt, {.speculative_n_min = 4}).draft.drafted, 0);
  EXPECT_EQ(rig.complete(prompt, {.speculative_n_max = 1}).draft.accepted_at_depth.size(), 1U);
}

TEST_F(Scheduling, KnownTokensAreCheckedAStepfulAtATime) {
  const Completion expected = alone(prompt, exactly(65));
  Tokens known = expected.tokens;
  Rig rig(runner, tokenizer);
  EXPECT_TRUE(same_answer(rig.run({prompt, exactly(65), false, {known}}).choices[0], expected));
  EXPECT_EQ(rig.status().steps, 1U + 64 / 16);
  known[20] ^= 1;
  EXPECT_TRUE(same_answer(rig.run({prompt, exactly(65), false, {known}}).choices[0], expected));
}

TEST_P(EachState, ASteadyStepAllocatesNothing) {
  Subject subject(3, GetParam());
  const auto runner = subject.make_runner();
  TextDrafter drafter(subject.draw_text(400), 2);
  Rig rig(*runner, subject.tokenizer, {}, &drafter);
  Params params = {.n_predict = 150, .stop = {"never"}, .ignore_eos = true, .n_choices = 3};
  params.seed = 1;
  params.logit_bias = {LogitBias{"<think></think>", -INFINITY}};  // the list of markers would grow
  // The first run takes the pages from the system, and grows the buffers.
  rig.complete(subject.draw_text(9), params);
  rig.store().memory().clear();
  const Stream stream = rig.submit({subject.draw_text(9), params});
  rig.step(10);
  EXPECT_EQ(count_allocations([&] { rig.step(80); }), 0U);
  EXPECT_EQ(rig.status().running, 1);
}

}  // namespace
}  // namespace lockstep::testing
