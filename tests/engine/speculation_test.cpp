// The real drafter in the step loop: what it drafts, and when it keeps quiet. Time is simulated.

#include "drafting/auto_drafter.h"
#include "engine/rig.h"
#include "support/errors.h"

namespace lockstep::testing {
namespace {

constexpr int kContext = 2048;

/// Gives the drafter simulated times in place of the measured ones.
class SimulatedDrafter final : public drafting::Drafter {
 public:
  SimulatedDrafter(model::Runner& target, const tokenizer::Tokenizer& tokenizer,
                   drafting::Options options, double& clock)
      : clock_(clock) {
    options.now = [&clock] { return clock; };
    real_ = drafting::make_drafter(target, tokenizer, std::move(options));
  }

  std::function<double(int rows)> cost = [](int rows) { return 1 + 0.06 * (rows - 1); };

  void check(const Params& params) const override { real_->check(params); }
  void propose(std::span<const drafting::Proposal> proposals, const drafting::StepShape& shape,
               int spare_rows) override {
    real_->propose(proposals, shape, spare_rows);
  }
  void observe(const drafting::Observation& observation) override { real_->observe(observation); }
  void observe_cost(const drafting::StepShape& shape, double) override {
    if (shape.tokens == shape.outputs) clock_ += cost(shape.tokens);
    real_->observe_cost(shape, cost(shape.tokens));
  }
  void forget(drafting::ChoiceId id, std::span<const Token> tokens) override {
    real_->forget(id, tokens);
  }

 private:
  std::unique_ptr<drafting::Drafter> real_;
  double& clock_;
};

class Speculation : public ToyTest {
 protected:
  Speculation() : target(runner.caps().vocabulary_size, kContext, 64), draws(7) {
    target.strict = true;
  }

  /// Printable bytes with no pattern.
  Tokens noise(int count) {
    Tokens tokens(count);
    for (Token& token : tokens) token = id("0") + draws.between(0, 74);
    return tokens;
  }

  /// A draft model whose pass costs `pass` steps, and that says `text` after the prompt.
  drafting::Options draft_model(const Tokens& text, double pass, int context = kContext) {
    auto model = std::make_unique<ToyRunner>(target.caps().vocabulary_size, context, 64);
    model->script = prompt + text;
    model->before_step = [this, pass](std::span<const model::Feed> feeds) {
      clock += pass * (1 + 0.06 * static_cast<double>(feeds[0].tokens.size() - 1));
    };
    return {.draft_model = std::move(model)};
  }

  /// Gives the target a drafter that says `text` after the prompt, and starts. Its first pass costs
  /// `pass` steps, and each further row of a pass costs what one adds to a step.
  void start_with_head(const Tokens& text, double pass, model::DrafterCapabilities kind = {},
                       Tokens vocabulary = {}) {
    target.add_drafter(kind, std::move(vocabulary));
    target.draft_script = prompt + text;
    target.before_draft_step = [this, pass](std::span<const model::Feed> feeds) {
      int rows = 0;
      for (const model::Feed& feed : feeds) rows += engine::count(feed.tokens);
      clock += pass * drafter->cost(rows);
      ++passes;
      draft_rows += rows;
    };
    passes = draft_rows = 0;
    start({.shared_history_bytes = 0});
  }

  /// What a small head says for `text`. It is right at half of the places, where it is sure, and at
  /// a fifth of the others.
  Tokens guessed(Tokens text) {
    target.draft_logits.assign(prompt.size(), 0);
    for (Token& token : text) {
      const bool sure = draws.between(0, 1) == 0;
      target.draft_logits.push_back(sure ? 12 : 6.5F);
      if (!sure && draws.between(0, 4) != 0) token = noise(1).front();
    }
    return text;
  }

  void start(drafting::Options options = {}) {
    rig.reset();
    drafter.emplace(target, tokenizer, std::move(options), clock);
    rig.emplace(target, tokenizer, engine::Options{}, &*drafter);
  }

  /// Has the model say `text`, and sets `speed` to the gain over plain decoding.
  DraftStatistics say(const Tokens& text, Params params = {}) {
    if (!rig) start();
    target.script = prompt + text;
    params.n_predict = engine::count(text);
    params.temperature = 0;
    clock = 0;
    const Completion answer =
        rig->run({.prompt = prompt, .params = params, .tenant = tenant}).choices.front();
    EXPECT_EQ(answer.tokens, text);
    EXPECT_EQ(answer.drafted.size(), text.size());
    EXPECT_EQ(std::ranges::count(answer.drafted, true), answer.draft.accepted);
    speed = static_cast<double>(text.size() - 1) / clock;
    return answer.draft;
  }

  /// With a replacement, an insertion and a deletion.
  Tokens edited(Tokens text) {
    const Tokens added = noise(9);
    text.erase(text.begin() + 300, text.begin() + 320);
    text.insert(text.begin() + 200, added.begin(), added.end());
    text[100] = id("!");
    return text;
  }

  Tokens spoilt(Tokens text, int right_one_in) {
    for (Token& token : text) {
      if (draws.between(1, right_one_in) != 1) token = id("!");
    }
    return text;
  }

  ToyRunner target;
  Draws draws;
  std::string tenant;
  double clock = 0;
  double speed = 0;
  int passes = 0;  // of the target's drafter
  int draft_rows = 0;
  std::optional<SimulatedDrafter> drafter;
  std::optional<Rig> rig;
};

TEST_F(Speculation, AFileFromThePromptComesBackInLongDraftsAcrossEdits) {
  const Tokens file = noise(400);
  prompt = file + prompt;
  const DraftStatistics draft = say(edited(file));
  EXPECT_GT(draft.accepted, 330);
  EXPECT_GT(speed, 4);
}

TEST_F(Speculation, APredictionIsFollowedFromItsStartAndFoundAgainAfterEachEdit) {
  const Tokens expected = noise(400);
  EXPECT_GT(say(first(expected, 6), {.prediction = expected}).accepted, 3);
  start();
  EXPECT_GT(say(edited(expected), {.prediction = expected}).accepted, 330);
  start();
  EXPECT_GT(say(expected, {.prediction = tokenizer.decode(expected)}).accepted, 350);
}

TEST_F(Speculation, APredictionKeepsItsPlaceAmongLinesThatLookAlike) {
  const Tokens line = noise(40);
  Tokens expected;
  for (int i = 0; i < 10; ++i) expected = expected + line + Tokens{id("0") + i};
  const DraftStatistics draft = say(expected, {.prediction = expected});
  EXPECT_LT(draft.drafted - draft.accepted, 20);
  EXPECT_GT(draft.accepted, 360);
}

TEST_F(Speculation, AWrongPredictionCostsLittle) {
  say(noise(300), {.prediction = Tokens{-5, 1 << 30} + noise(300)});
  EXPECT_GT(speed, 0.96);
}

TEST_F(Speculation, LaterRequestsDraftFromEarlierOnesUnlessSharingIsOff) {
  const Tokens text = noise(200);
  for (const std::size_t bytes : {std::size_t{1} << 20, std::size_t{0}}) {
    start({.shared_history_bytes = bytes});
    EXPECT_LT(say(text).accepted, 15);
    const int accepted = say(text).accepted;
    EXPECT_TRUE(bytes > 0 ? accepted > 160 : accepted < 15) << accepted;
  }
}

TEST_F(Speculation, ATenantIsDraftedForJustAsIfNoOtherHadAsked) {
  const Tokens text = noise(200);
  const auto accepted_after = [&](const Tokens& earlier, const std::string& earlier_tenant) {
    start();
    tenant = earlier_tenant;
    say(earlier);
    tenant = "reader";
    return say(text).accepted;
  };
  EXPECT_GT(accepted_after(text, "reader"), 160);
  const int unrelated = accepted_after(noise(200), "writer");
  EXPECT_LT(unrelated, 15);
  EXPECT_EQ(accepted_after(text, "writer"), unrelated);
  EXPECT_EQ(accepted_after(text, ""), unrelated);
}

TEST_F(Speculation, ADraftModelsStateAndRecordServeOnlyTheirOwnTenant) {
  prompt = noise(300);
  const Tokens text = noise(100);
  int read = 0;
  drafting::Options options = draft_model(text, 0);
  dynamic_cast<ToyRunner&>(*options.draft_model).before_step = [&](auto feeds) {
    read += engine::count(feeds[0].tokens);
  };
  start(std::move(options));
  const auto reads_the_prompt = [&](const std::string& name) {
    tenant = name;
    read = 0;
    say(first(text, 10), {.draft = DraftMode::model});
    return read >= engine::count(prompt);
  };
  EXPECT_TRUE(reads_the_prompt("writer"));
  EXPECT_FALSE(reads_the_prompt("writer"));
  EXPECT_TRUE(reads_the_prompt("reader"));

  // A draft model that was always wrong for one tenant is tried at once for the next.
  prompt = noise(3);
  const auto accepted_after_misses = [&](const std::string& earlier_tenant) {
    start(draft_model(text, 0.4));
    tenant = earlier_tenant;
    say(Tokens(100, id("!")), {.draft = DraftMode::model});
    tenant = "reader";
    return say(first(text, 12)).accepted;
  };
  EXPECT_GT(accepted_after_misses("writer"), accepted_after_misses("reader"));
}

TEST_F(Speculation, TextThatAGrammarForcesIsDrafted) {
  const std::string forced = "_never_seen_in_any_prompt_0123456789";
  const Params params = {.grammar = "root ::= [ab] \"" + forced + "\" [ab]"};
  EXPECT_GT(say(tokenizer.encode("a" + forced + "b"), params).accepted, 30);
}

TEST_F(Speculation, ADrafterThatIsRightOneTimeInTenCostsLittleAndIsUsedOnceItIsRight) {
  const Tokens text = noise(1400);
  const std::span<const Token> later = std::span(text).subspan(700);
  for (const DraftMode mode : {DraftMode::automatic, DraftMode::model}) {
    for (const double pass : {0.05, 0.15, 0.4}) {
      SCOPED_TRACE(pass);
      start(draft_model(spoilt(text, 10), pass));
      const DraftStatistics poor = say(text, {.draft = mode});
      EXPECT_GT(speed, 0.95);
      EXPECT_GT(poor.drafted, 0);

      start(draft_model(spoilt(first(text, 700), 10) + later, pass));
      EXPECT_GT(say(text, {.draft = mode}).accepted, 500);
    }
  }
}

TEST_F(Speculation, ADraftModelAsDearAsTheTargetIsLeftAlone) {
  const Tokens text = noise(600);
  start(draft_model(text, 1.2));
  say(text);
  EXPECT_GT(speed, 0.94);
}

TEST_F(Speculation, HistoryIsPreferredToADraftModelWhereItIsSure) {
  const Tokens text = noise(600);
  prompt = text + prompt;
  start(draft_model(text, 0.3));
  say(text);
  EXPECT_GT(speed, 5);  // the draft model alone could not reach 3
}

TEST_F(Speculation, DraftsShrinkToNothingWhereRowsAreDear) {
  Tokens text;  // after a 'b', one of two letters
  for (int i = 0; i < 400; ++i) text = text + Tokens{id("b"), id("c") + draws.between(0, 1)};
  const int cheap = say(text).drafted;
  EXPECT_GT(speed, 2);
  start();
  drafter->cost = [](int rows) { return rows; };
  EXPECT_LT(say(text).drafted, cheap / 8);
  EXPECT_GT(speed, 0.97);
}

TEST_F(Speculation, DraftsShrinkAsTheBatchFills) {
  Tokens text;
  for (int i = 0; i < 150; ++i) text = text + Tokens{id("b"), id("c") + draws.between(0, 2)};
  const auto drafted_for_each = [&](int choices) {
    start({.shared_history_bytes = 0});
    drafter->cost = [](int rows) { return std::max(1 + 0.02 * rows, 0.2 * rows); };
    return say(text, {.n_choices = choices}).drafted;
  };
  EXPECT_LT(drafted_for_each(8) * 4, drafted_for_each(1));
}

TEST_F(Speculation, ANamedDrafterKeepsToTheLengthsAndConfidenceAskedFor) {
  const Tokens text = noise(60);
  for (int length = 1; length <= 8; ++length) {
    start(draft_model(spoilt(text, 2), 1));
    const DraftStatistics draft =
        say(text,
            {.draft = DraftMode::model, .speculative_n_max = length, .speculative_n_min = length});
    EXPECT_EQ(draft.drafted, draft.rounds * length);
    EXPECT_GT(draft.rounds, 15);
  }
  start(draft_model({}, 0.01));  // with no script it is never sure
  EXPECT_EQ(say(text, {.draft = DraftMode::model, .speculative_p_min = 0.5F}).drafted, 0);
}

TEST_F(Speculation, ADraftModelSharesTheTargetsNoise) {
  start(draft_model({}, 0.01));
  Params params = exactly(200);
  params.temperature = 2;
  params.draft = DraftMode::model;
  const DraftStatistics draft = rig->complete(prompt, params).draft;
  EXPECT_GT(draft.accepted, 150);
  EXPECT_EQ(draft.accepted, draft.drafted);
}

TEST_F(Speculation, ADraftModelWithAShortContextGoesOnFromTheEndOfTheText) {
  const Tokens text(500, id("x"));
  for (const int context : {1, 2, 64}) {
    start(draft_model(text, 0.05, context));
    const int accepted = say(text, {.draft = DraftMode::model}).accepted;
    EXPECT_GE(accepted, context == 64 ? 400 : 0);
  }
}

TEST_F(Speculation, ALongPromptIsReadByADraftModelOnlyForAnAnswerThatRepaysIt) {
  prompt = noise(1000);  // which costs the draft model 26 steps
  const Tokens text = noise(700);
  for (const int length : {8, 30, 100, 350, 700}) {
    SCOPED_TRACE(length);
    start(draft_model(text, 0.35));
    say(first(text, length));
    EXPECT_GT(speed, length == 700 ? 1.2 : 0.93);
  }
}

TEST_F(Speculation, AnAnswerThatEndsWithoutWarningLosesLittleToADraftModelsBacklog) {
  prompt = noise(1000);
  const Tokens text = noise(400);
  const auto time_of = [&](int length, DraftMode mode) {
    start(draft_model(text, 0.35));
    target.script = prompt + first(text, length) + Tokens{id("!")};
    clock = 0;
    rig->complete(prompt, {.temperature = 0, .draft = mode, .stop_token_ids = Tokens{id("!")}});
    return clock;
  };
  for (const int length : {10, 30, 120, 345}) {  // the last ends just after the prompt is read
    EXPECT_LT(time_of(length, DraftMode::automatic), 1.12 * time_of(length, DraftMode::history))
        << length;
  }
}

TEST_F(Speculation, AHeadIsFollowedForAsLongAsItIsSure) {
  const Tokens text = noise(600);
  for (const DraftMode mode : {DraftMode::automatic, DraftMode::model}) {
    start_with_head(guessed(text), 0.05);
    say(text, {.draft = mode});
    EXPECT_GT(speed, 1.7);  // the best fixed length gives 1.65
    EXPECT_EQ(target.sequence_count(), 1);
  }
}

TEST_F(Speculation, AnInterruptedPassDoesNotEndAHeadsDrafting) {
  const Tokens text = noise(300);
  start_with_head(text, 0.05);
  const auto timed = target.before_draft_step;
  double stalls = 0;
  target.before_draft_step = [&](std::span<const model::Feed> feeds) {
    timed(feeds);
    if (passes % 10 != 2) return;
    clock += 5;
    stalls += 5;
  };
  say(text);
  EXPECT_GT(text.size() / (clock - stalls), 5);
}

TEST_F(Speculation, AHeadAndHistoryFillEachOthersGaps) {
  // Only history knows the line that recurs, and only the head knows the letters after it. A single
  // letter costs history nothing, since the target adds a token to each round.
  const Tokens line = noise(7);
  for (const int letters : {1, 4}) {
    Tokens text;
    Tokens said;
    target.draft_logits.clear();
    for (int i = 0; i < 50; ++i) {
      const Tokens fresh = noise(letters);
      text = text + line + fresh;
      said = said + noise(7) + fresh;
      target.draft_logits.resize(prompt.size() + text.size() - letters, 6.5F);
      target.draft_logits.resize(prompt.size() + text.size(), 14);
    }
    const auto speed_of = [&](DraftMode mode) {
      start_with_head(said, 0.04);
      say(text, {.draft = mode});
      return speed;
    };
    const double apart = std::max(speed_of(DraftMode::history), speed_of(DraftMode::model));
    EXPECT_GT(speed_of(DraftMode::automatic) / apart, letters == 1 ? 0.96 : 1.5) << letters;
  }
}

TEST_F(Speculation, AHeadRestsWhileHistoryIsSure) {
  const Tokens text = noise(600);
  prompt = text + prompt;
  start_with_head(guessed(text), 0.05);
  say(text, {.draft = DraftMode::history});
  const double alone = speed;
  start_with_head(guessed(text), 0.05);
  say(text);
  EXPECT_GT(speed, 0.96 * alone);
  EXPECT_LT(passes, 60);
}

TEST_F(Speculation, AHeadCostsAFullBatchLittleHoweverDearRowsAre) {
  const Tokens text = noise(150);
  for (const double row : {0.06, 0.3, 1.0}) {
    start_with_head(guessed(text), 0.06);
    drafter->cost = [row](int rows) { return 1 + row * (rows - 1); };
    say(text, {.n_choices = 8});
    EXPECT_GT(speed * drafter->cost(8), row < 0.1 ? 1.15 : 0.97) << row;
  }
}

TEST_F(Speculation, AHeadWithAVocabularyOfItsOwnSharesTheTargetsNoiseAndGrammar) {
  Tokens letters;
  for (Token token = id("z"); token >= id("a"); --token) letters.push_back(token);
  start_with_head({}, 0.01, {.has_own_vocabulary = true}, letters);
  Params params = exactly(120);
  params.temperature = 2;
  params.grammar = "root ::= [a-m]+";
  params.repeat_penalty = 1.5F;
  params.draft = DraftMode::model;
  const DraftStatistics draft = rig->complete(prompt, params).draft;
  EXPECT_GT(draft.accepted, 90);
  EXPECT_EQ(draft.accepted, draft.drafted);
}

TEST_F(Speculation, ABlockDrafterMakesOnePassWithAsManyMasksAsPay) {
  const model::DrafterCapabilities block = {.block_tokens = 15, .has_own_vocabulary = true};
  const Tokens text = noise(500);
  start_with_head(text, 0.15, block);
  const DraftStatistics sure = say(text);
  EXPECT_EQ(passes, sure.rounds);
  EXPECT_GT(draft_rows, 13 * passes);
  EXPECT_GT(speed, 5);

  start_with_head(guessed(text), 0.15, block);
  say(text);
  EXPECT_LT(draft_rows, 8 * passes);
  EXPECT_GT(speed, 1.5);
}

TEST_F(Speculation, ABlockKeepsWithinTheStepAndTheContext) {
  prompt = noise(kContext - 60);
  const Tokens text = noise(59);
  for (const int choices : {1, 3}) {
    start_with_head(text, 0.05, {.block_tokens = 40, .has_own_vocabulary = true});
    // A pass that the runner refused would end the drafting.
    EXPECT_GT(say(text, {.n_choices = choices}).accepted, 40);
  }
}

TEST_F(Speculation, ADrafterThatIsNotLoadedIsRefusedByName) {
  start();
  const auto refused = [&](DraftMode mode, ErrorKind kind, std::string_view cause) {
    return fails_with([&] { drafter->check({.draft = mode}); }, kind, {cause});
  };
  EXPECT_TRUE(refused(DraftMode::model, ErrorKind::invalid_argument, "no draft model"));
  EXPECT_TRUE(refused(DraftMode::mtp, ErrorKind::unsupported, "no MTP head"));
  EXPECT_TRUE(refused(DraftMode::self, ErrorKind::unsupported, "first layers"));
  start_with_head({}, 0);
  EXPECT_TRUE(refused(DraftMode::mtp, ErrorKind::unsupported, "draft=model"));
}

TEST_P(EachState, AllTheLayersDraftJustWhatTheTargetPicks) {
  Subject subject(5, GetParam());
  const auto runner = subject.make_runner();
  const auto drafter = drafting::make_drafter(*runner, subject.tokenizer, {.self_layers = 100});
  Params params = exactly(25);
  params.draft = DraftMode::self;
  params.speculative_n_min = 5;
  params.n_choices = 2;
  const Result result =
      Rig(*runner, subject.tokenizer, {}, drafter.get()).run({subject.draw_text(9), params});
  for (const Completion& choice : result.choices) {
    EXPECT_GE(choice.draft.drafted, 15);
    EXPECT_EQ(choice.draft.accepted, choice.draft.drafted);
  }
}

}  // namespace
}  // namespace lockstep::testing
