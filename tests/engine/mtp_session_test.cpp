#include "lockstep/mtp_session.h"

#include "engine/generator.h"
#include "engine/rig.h"
#include "support/errors.h"

namespace lockstep::testing {
namespace {

class MtpSessions : public ::testing::Test {
 protected:
  MtpSessions() : subject(4, StateKind::recurrent), prompt(subject.draw_message(20)) {
    subject.add_draft_head();
    generator = std::make_shared<engine::Generator>(subject.make_runner(), subject.tokenizer);
  }

  Subject subject;
  Tokens prompt;
  std::shared_ptr<engine::Generator> generator;
};

TEST_F(MtpSessions, AfterAnyAcceptanceItIsAsIfTheKeptTokensHadBeenThePrompt) {
  MtpSession session(generator);
  MtpSession fresh(generator);
  session.begin(prompt);
  for (const std::size_t count : {0, 3, 1, 2, 0}) {
    const Tokens last = subject.draw_text(1);
    const Tokens draft = Tokens() + session.draft(last[0]);
    ASSERT_EQ(draft.size(), 3U);
    fresh.begin(prompt);
    EXPECT_EQ(Tokens() + fresh.draft(last[0]), draft);

    session.process(last + draft);
    session.accept(count);
    prompt = prompt + last + first(draft, count);
    EXPECT_EQ(Tokens() + session.tokens(), prompt);
    fresh.begin(prompt);
    EXPECT_TRUE(std::ranges::equal(session.logits(count), fresh.logits(0)));
  }
}

TEST_F(MtpSessions, TheHeadsStateComesFromTheCacheWithTheModels) {
  const Tokens longer =
      prompt + submit(*generator, {prompt, exactly(6)}).result().choices[0].tokens;
  const auto draft_after_longer = [&] {
    MtpSession session(generator, {.n_max = 8});
    session.begin(longer);
    return Tokens() + session.draft(prompt.back());
  };
  ASSERT_GT(generator->status().state_bytes, 0U);
  const Tokens cached = draft_after_longer();
  generator->clear_cache();
  EXPECT_EQ(cached, draft_after_longer());
}

TEST_F(MtpSessions, CallsOutOfOrderAreRefusedAndChangeNothing) {
  const auto refused = [](auto call, std::string_view cause) {
    return fails_with(call, ErrorKind::invalid_argument, {cause});
  };
  EXPECT_TRUE(refused([&] { return MtpSession(generator, {.n_max = 0}); }, "n_max"));
  EXPECT_TRUE(refused([&] { return MtpSession(generator, {.n_min = 4}); }, "n_min"));
  MtpSession session(generator);
  EXPECT_TRUE(refused([&] { session.draft(2); }, "begin()"));
  EXPECT_TRUE(refused([&] { session.begin({}); }, "empty"));
  session.begin(prompt);
  EXPECT_TRUE(refused([&] { session.accept(0); }, "pending"));
  EXPECT_TRUE(refused([&] { session.process({}); }, "0 tokens"));
  const Tokens round = Tokens{2} + session.draft(2);
  EXPECT_TRUE(refused([&] { session.draft(2); }, "pending"));
  EXPECT_TRUE(refused([&] { session.process(prompt); }, "pending"));
  session.process(round);
  EXPECT_TRUE(refused([&] { session.accept(4); }, "draft of 3"));
  EXPECT_TRUE(refused([&] { session.logits(4); }, "row 4"));
  session.accept(3);
  EXPECT_EQ(Tokens() + session.tokens(), prompt + round);
}

TEST_F(MtpSessions, AnUnsureDraftIsEmptyAndLeavesNothingPending) {
  MtpSession session(generator, {.p_min = 1});
  session.begin(prompt);
  EXPECT_TRUE(session.draft(2).empty());
  EXPECT_NO_THROW(session.process(prompt));
}

}  // namespace
}  // namespace lockstep::testing
