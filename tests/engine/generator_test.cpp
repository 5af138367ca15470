// The engine on its own thread, and branches, which take turns with it.

#include "engine/generator.h"

#include <atomic>
#include <thread>

#include "engine/allocations.h"
#include "engine/rig.h"
#include "lockstep/branches.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

std::shared_ptr<engine::Generator> start(const Subject& subject,
                                         const engine::Options& options = {}) {
  return std::make_shared<engine::Generator>(subject.make_runner(), subject.tokenizer, options);
}

Tokens generate(Branches& set, Branch branch, int count) {
  Tokens tokens;
  for (int i = 0; i < count; ++i) set.decode(branch, tokens.emplace_back(set.sample(branch)));
  return tokens;
}

TEST_P(EachState, ThreadsShareAGeneratorWithoutChangingAnAnswer) {
  Subject subject(7, GetParam());
  const Tokens prompt = subject.draw_message(40);
  const Completion expected =
      cold_answer(*subject.make_runner(), subject.tokenizer, prompt, exactly(12));
  const TempDir folder;
  const auto generator = start(subject, {.max_running = 3, .cache_dir = folder / "cache"});
  const std::function<void()> jobs[] = {
      [&] {
        Stream stream = submit(*generator, {prompt, exactly(12)});
        std::string text;
        while (const std::optional<Event> event = stream.next()) text += event->text;
        EXPECT_EQ(text, expected.text);
        EXPECT_TRUE(same_answer(stream.completion(0), expected));
      },
      [&] {
        Stream stream = submit(*generator, {prompt, exactly(12)});
        const std::jthread other([&] { stream.cancel(); });
        EXPECT_TRUE(engine::starts_with(expected.tokens, stream.completion(0).tokens));
      },
      [&] {
        submit(*generator, {prompt, exactly(500)}).on_ready([&] { generator->status(); });
      },
      [&] {
        Branches set(generator);
        const Branch branch = set.create();
        set.decode(branch, prompt);
        set.start_sampling(branch, exactly(12));
        EXPECT_EQ(generate(set, branch, 12), expected.tokens);
      },
      [&] {
        generator->save_session(folder / "session", prompt);
        generator->clear_cache();
        EXPECT_EQ(generator->load_session(folder / "session"), prompt);
      }};
  std::vector<std::jthread> threads;
  for (const std::function<void()>& job : jobs) {
    threads.emplace_back([&] {
      for (int round = 0; round < 5; ++round) job();
    });
  }
}

TEST(Generator, RefusesPastItsQueueAndCancelsWhatItOutlives) {
  Subject subject(1, StateKind::attention);
  auto generator = start(subject, {.max_running = 1, .max_waiting = 1});
  const Params endless = {.ignore_eos = true, .ctx_shift = true};
  std::atomic<int> wakes = 0;
  Stream running = submit(*generator, {{3}, endless});
  Stream waiting = submit(*generator, {{4}, endless});
  waiting.on_ready([&] { ++wakes; });
  EXPECT_TRUE(fails_with(
      [&] {
        submit(*generator, {{5}, {}});
      },
      ErrorKind::limit_exceeded, {"busy"}));
  EXPECT_TRUE(running.next());
  EXPECT_FALSE(waiting.ready());
  generator.reset();
  EXPECT_EQ(running.completion(0).stop_reason, StopReason::cancelled);
  EXPECT_EQ(waiting.completion(0).stop_reason, StopReason::cancelled);
  EXPECT_GT(wakes, 0);
}

TEST_P(EachState, ABranchHasThePlainLogitsWhateverItsRelativesDo) {
  Subject subject(8, GetParam());
  subject.options.max_step_tokens = 16;
  subject.options.max_step_outputs = 2;
  Draws& draws = subject.draws;
  Branches set(start(subject));
  std::vector<Branch> live = {set.create()};
  set.decode(live[0], subject.draw_text(50));
  for (int round = 0; round < 60; ++round) {
    const Branch branch = draws.one_of(live);
    std::vector<Tokens> texts;
    std::vector<BranchRun> runs;
    std::vector<BranchToken> singles;
    for (const Branch each : live) {
      runs.push_back({each, texts.emplace_back(subject.draw_text(draws.between(0, 20)))});
      singles.push_back({each, subject.draw_text(1)[0]});
    }
    switch (draws.between(0, 5)) {
      case 0: live.push_back(set.fork(branch)); break;
      case 1: set.scatter(runs); break;
      case 2: set.decode_each(singles); break;
      case 3: set.rewind(branch, draws.between(1, engine::count(set.tokens(branch)))); break;
      case 4: set.decode(branch, singles[0].token); break;
      default:
        if (set.parent(branch) && live.size() > 3) set.prune_subtree(branch);
        std::erase_if(live, [&](Branch each) { return !set.contains(each); });
    }
  }
  const auto plain = subject.make_runner();
  for (const Branch branch : live) {
    EXPECT_EQ(bits_of(set.logits(branch)), plain_logit_bits(*plain, set.tokens(branch)).back());
  }
}

TEST_P(EachState, ForksSampleAsTheChoicesOfARequestDoAndRewind) {
  Subject subject(9, GetParam());
  const auto generator = start(subject);
  const Tokens prompt = subject.draw_message(20);
  const Params params = Params{.n_choices = 2, .mirostat = 2}.over(exactly(16));
  const Result result = submit(*generator, {prompt, params}).result();

  Branches set(generator);
  const Branch root = set.create();
  set.decode(root, prompt);
  set.start_sampling(root, params);
  EXPECT_EQ(generate(set, set.fork(root, {.choice = 1}), 16), result.choices[1].tokens);
  const Branch twin = set.fork(root);
  const Tokens& expected = result.choices[0].tokens;
  EXPECT_EQ(set.logprob(twin, expected[0]), result.choices[0].probabilities[0].chosen.value);
  EXPECT_EQ(generate(set, twin, 16), expected);
  set.rewind(twin, prompt.size() + 5);
  EXPECT_EQ(first(expected, 5) + generate(set, twin, 11), expected);
}

TEST_P(EachState, CheckingDraftsGivesWhatDecodingTokenByTokenDoes) {
  for (const int mirostat : {0, 2}) {
    Subject subject(10 + mirostat, GetParam());
    subject.options.max_step_outputs = 4;
    Branches set(start(subject));
    const Branch plain = set.create();
    const Tokens prompt = subject.draw_message(20);
    set.decode(plain, prompt);
    set.start_sampling(plain,
                       Params{.mirostat = mirostat, .repeat_penalty = 1.3F}.over(exactly(0)));
    const Branch drafted = set.fork(plain);
    const Tokens answer = generate(set, plain, 60);
    for (std::size_t at = 0; at < answer.size();) {
      const std::size_t right =
          std::min<std::size_t>(subject.draws.between(0, 9), answer.size() - at);
      Tokens draft = first(std::span(answer).subspan(at), right);
      if (at + right < answer.size()) draft = draft + Tokens{answer[at + right] ^ 1, 3, 4};
      ASSERT_EQ(set.check_draft(drafted, draft), right);
      at += right;
    }
    EXPECT_EQ(Tokens() + set.tokens(drafted), prompt + answer);
    EXPECT_EQ(bits_of(set.logits(drafted)), bits_of(set.logits(plain)));
    EXPECT_EQ(bits_of(set.hidden_state(drafted)), bits_of(set.hidden_state(plain)));
    EXPECT_EQ(set.entropy(drafted, Distribution::after_stages),
              set.entropy(plain, Distribution::after_stages));

    // This one has no scores, so it evaluates its tokens again.
    const Branch read = set.create();
    set.decode(read, prompt + answer);
    EXPECT_EQ(set.perplexity(drafted), set.perplexity(plain));
    EXPECT_EQ(set.perplexity(read, prompt.size()), set.perplexity(plain));
    for (const Branch branch : {read, drafted}) set.rewind(branch, 50);
    set.decode(read, first(answer, 3));
    for (const Token token : first(answer, 3)) set.decode(drafted, token);
    EXPECT_EQ(set.perplexity(read), set.perplexity(drafted, 1));
  }
}

TEST(Branches, ADraftStopsAtAnEndTokenOrAFailure) {
  Subject subject(1, StateKind::recurrent);
  Branches set(start(subject));
  const Branch branch = set.create();
  const Token a = subject.id("a");
  const Token end = subject.id("<|end|>");
  set.decode(branch, a);
  EXPECT_TRUE(fails_with([&] { set.check_draft(branch, Tokens{a}); }, ErrorKind::invalid_argument,
                         {"no sampler"}));
  EXPECT_TRUE(
      fails_with([&] { set.perplexity(branch); }, ErrorKind::invalid_argument, {"1 tokens"}));
  set.start_sampling(branch, {.grammar = R"(root ::= "a")"});
  EXPECT_TRUE(fails_with(
      [&] {
        set.check_draft(branch, Tokens{a, -1});
      },
      ErrorKind::invalid_argument, {"-1"}));
  EXPECT_EQ(set.check_draft(branch, Tokens{a, end, end}), 2U);

  const LogitProcessor failing = [&](std::span<const Token> tokens, std::span<float> logits) {
    if (tokens.size() == 5) throw Error(ErrorKind::cancelled, "enough");
    logits[a] += 1000;
  };
  set.start_sampling(branch, {.logit_processors = {failing}});
  EXPECT_TRUE(fails_with([&] { set.check_draft(branch, Tokens(4, a)); }, ErrorKind::cancelled, {}));
  set.decode(branch, a);
  EXPECT_EQ(bits_of(set.logits(branch)),
            plain_logit_bits(*subject.make_runner(), Tokens{a, a, end, a, a, a}).back());
}

TEST_P(EachState, DecodingOneTokenOfABranchAllocatesNothing) {
  Subject subject(3, GetParam());
  Branches set(start(subject));
  for (const bool warm : {false, true}) {
    const Branch branch = set.create();
    set.decode(branch, subject.draw_text(5));
    set.start_sampling(branch, exactly(0));
    const std::size_t allocations = count_allocations([&] {
      for (int i = 0; i < 100; ++i) set.decode(branch, set.sample(branch));
    });
    EXPECT_TRUE(!warm || allocations == 0) << allocations;
    set.prune(branch);
  }
}

TEST(Branches, EightOfALongPromptTakeLittleMoreMemoryThanOne) {
  Subject subject(1, StateKind::attention);
  subject.set_context(2100);
  const auto generator = start(subject);
  Branches set(generator);
  const Branch root = set.create();
  set.decode(root, subject.draw_text(2000));
  const std::size_t one = generator->status().state_bytes;
  Branch last;
  for (int i = 0; i < 8; ++i) set.decode(last = set.fork(root), subject.draw_text(16));
  EXPECT_GT(generator->status().state_bytes, one);
  EXPECT_LT(generator->status().state_bytes, one * 12 / 10);
  set.retain(last);
  EXPECT_EQ(generator->status().state_bytes, one);
  set.prune(last);
  EXPECT_EQ(generator->status().state_bytes, 0U);
}

TEST(Branches, HandlesFollowTheTreeAndGoStale) {
  Subject subject(1, StateKind::attention);
  const auto generator = start(subject);
  Branches set(generator);
  Branches others(generator);
  const Branch bystander = others.create();
  const Branch root = set.create();
  set.decode(root, Tokens{3, 4, 5});
  const Branch child = set.fork(root);
  const Branch grandchild = set.fork(child, {.logits = Logits::skip});
  EXPECT_EQ(set.children(root), std::vector{child});
  EXPECT_EQ(set.parent(grandchild), child);
  EXPECT_EQ(set.fork_position(child), 3U);
  EXPECT_TRUE(
      fails_with([&] { set.logits(grandchild); }, ErrorKind::invalid_argument, {"no logits"}));
  EXPECT_TRUE(fails_with([&] { set.prune(child); }, ErrorKind::invalid_argument, {"children"}));

  set.retain(child);
  EXPECT_EQ(set.size(), 1U);
  EXPECT_EQ(set.parent(child), std::nullopt);
  EXPECT_EQ(set.tokens(child).size(), 3U);
  EXPECT_TRUE(others.contains(bystander));
  set.create();  // in a freed slot
  for (const Branch stale : {root, grandchild, bystander, Branch()}) {
    set.prune(stale);
    EXPECT_TRUE(fails_with([&] { set.fork(stale); }, ErrorKind::not_found, {}));
  }
  EXPECT_EQ(set.size(), 2U);
}

TEST(Branches, AWrongCallChangesNoBranch) {
  Subject subject(1, StateKind::attention);
  Branches set(start(subject));
  const Branch good = set.create();
  const Branch other = set.create();
  set.decode(other, 3);
  set.start_sampling(other, {.grammar = R"(root ::= "a"*)"});
  const Tokens fine = {3, 4};
  const auto refused = [&](Branch branch, const Tokens& tokens, ErrorKind kind,
                           std::string_view why) {
    const BranchRun runs[] = {{good, fine}, {branch, tokens}};
    return fails_with([&] { set.scatter(runs); }, kind, {why});
  };
  EXPECT_TRUE(refused(good, fine, ErrorKind::invalid_argument, "twice"));
  EXPECT_TRUE(refused(other, {-1}, ErrorKind::invalid_argument, "-1"));
  EXPECT_TRUE(refused(other, Tokens(700), ErrorKind::limit_exceeded, "701"));
  EXPECT_TRUE(
      refused(other, {subject.id("a"), subject.id("b")}, ErrorKind::invalid_argument, "grammar"));
  EXPECT_TRUE(
      fails_with([&] { set.decode(good, Tokens()); }, ErrorKind::invalid_argument, {"no tokens"}));
  EXPECT_TRUE(fails_with([&] { set.start_sampling(other, {.stop = {"a"}}); },
                         ErrorKind::unsupported, {"stop"}));
  EXPECT_EQ(set.tokens(good).size(), 0U);
  EXPECT_EQ(set.tokens(other).size(), 1U);
}

}  // namespace
}  // namespace lockstep::testing
