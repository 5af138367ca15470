#include <gtest/gtest.h>

#include <cfenv>
#include <functional>
#include <set>

#include "formats/transform.h"
#include "native/random_model.h"
#include "runners/cpu/pass.h"
#include "support/errors.h"

namespace lockstep::testing {
namespace {

using model::Feed;

// A model whose layers are all attention, with this window.
RandomModel attention_model(int window) {
  RandomModel model(0, StateKind::attention);
  model.set_windows(window, window);
  return model;
}

void feed_tokens(model::Runner& runner, model::SequenceId sequence, std::span<const Token> tokens) {
  const Feed feed{.sequence = sequence, .tokens = tokens};
  runner.step({&feed, 1});
}

TEST(Runner, RefusesWrongFeedsBeforeChangingAnything) {
  RandomModel model(1);
  model.options.context_length = 20;
  model.options.max_step_tokens = 16;
  const auto runner = model.make_runner();
  const model::SequenceId a = runner->create();
  const model::SequenceId b = runner->create();
  const std::vector<Token> tokens = model.draw_tokens(21);
  const std::span<const Token> nine = std::span(tokens).first(9);
  const std::vector<Token> outside{5000};
  const auto with = [&](Feed second) {
    return [&, second] { runner->step(std::array{Feed{a, nine}, second}); };
  };
  EXPECT_TRUE(fails_with(with({b, outside}), ErrorKind::invalid_argument, {"5000"}));
  EXPECT_TRUE(fails_with(with({b, {}}), ErrorKind::invalid_argument, {"0 tokens"}));
  EXPECT_TRUE(fails_with(with({a, nine}), ErrorKind::invalid_argument, {"twice"}));
  EXPECT_TRUE(fails_with(with({7, nine}), ErrorKind::not_found, {"7"}));
  EXPECT_TRUE(fails_with(with({b, tokens}), ErrorKind::limit_exceeded, {"21", "20"}));
  EXPECT_TRUE(fails_with(with({b, nine}), ErrorKind::limit_exceeded, {"16", "18"}));
  EXPECT_EQ(runner->length(a), 0);
  EXPECT_EQ(runner->state_bytes(), 0U);
}

TEST(Runner, ForksShareTheirPages) {
  RandomModel model = attention_model(0);
  const auto runner = model.make_runner();
  const model::SequenceId root = runner->create();
  feed_tokens(*runner, root, model.draw_tokens(310));
  const std::size_t ten_pages = runner->state_bytes();
  const model::SequenceId fork = runner->fork(root);
  EXPECT_EQ(runner->exclusive_bytes(fork), 0U);
  feed_tokens(*runner, fork, model.draw_tokens(2));
  EXPECT_EQ(runner->exclusive_bytes(fork), ten_pages / 10);
  EXPECT_EQ(runner->state_bytes(), ten_pages / 10 * 11);
}

TEST(Runner, AWindowBoundsTheMemory) {
  RandomModel model = attention_model(16);
  model.options.max_step_tokens = 20;
  const auto runner = model.make_runner();
  EXPECT_FALSE(runner->caps().cuts_anywhere);
  const std::size_t most = cpu::native_footprint(model.blueprint, model.options).kv;
  EXPECT_LT(most * 5, cpu::native_footprint(attention_model(0).blueprint, model.options).kv);
  const model::SequenceId sequence = runner->create();
  for (int i = 0; i < 30; ++i) {
    feed_tokens(*runner, sequence, model.draw_tokens(20));
    ASSERT_LE(runner->state_bytes(), most);
  }
  EXPECT_EQ(runner->keepable(sequence, 595), 595);
  EXPECT_EQ(runner->truncate(sequence, 100), 0);
}

TEST(Runner, RecurrentStateIsOfOneSizeAndTakesBackTentativeTokensAlone) {
  RandomModel model(0, StateKind::recurrent);
  model.keep_first_layer();
  const auto runner = model.make_runner();
  EXPECT_FALSE(runner->caps().cuts_anywhere);
  const std::size_t bytes = cpu::native_footprint(model.blueprint, model.options).recurrent;
  const model::SequenceId root = runner->create();
  feed_tokens(*runner, root, model.draw_tokens(300));
  EXPECT_EQ(runner->state_bytes(), bytes);
  EXPECT_EQ(runner->keepable(root, 299), 0);

  const model::SequenceId fork = runner->fork(root);
  EXPECT_EQ(runner->state_bytes(), bytes);
  const std::vector<Token> tokens = model.draw_tokens(5);
  const Feed feed{.sequence = fork, .tokens = tokens, .tentative = 3};
  const std::size_t growth = runner->growth_bytes(feed);
  runner->step({&feed, 1});
  EXPECT_EQ(runner->exclusive_bytes(fork), growth);
  EXPECT_EQ(runner->keepable(fork, 301), 0);
  EXPECT_EQ(runner->truncate(fork, 302), 302);
  EXPECT_EQ(runner->state_bytes(), 2 * bytes);
  EXPECT_EQ(runner->truncate(fork, 301), 0);
  EXPECT_EQ(runner->state_bytes(), bytes);
}

TEST(Runner, GuessesByTheFirstLayersAreThoseOfAShorterModel) {
  for (const StateKind kind : {StateKind::attention, StateKind::window, StateKind::recurrent}) {
    RandomModel model(3, kind);
    const auto runner = model.make_runner();
    model.keep_first_layer();
    const std::vector<Token> tokens = model.draw_tokens(70);
    const auto expected = plain_logit_bits(*model.make_runner(), tokens);
    const model::SequenceId sequence = runner->create();
    feed_tokens(*runner, sequence, std::span(tokens).first(60));
    for (std::size_t i = 60; i < tokens.size(); ++i) {
      const Feed feed{.sequence = sequence, .tokens = {&tokens[i], 1}};
      EXPECT_EQ(bits_of(runner->draft_step({&feed, 1}, {model::DraftPath::Kind::early_exit, 1, 20})
                            .logits(0)),
                std::vector(expected[i].begin(), expected[i].begin() + 20));
    }
  }
}

TEST(Runner, RefusesWrongGuessesAndKeepsGuessesOutOfRealState) {
  RandomModel model(1);
  const std::vector<Token> tokens = model.draw_tokens(2);
  auto runner = model.make_runner();
  std::array feed{Feed{.sequence = runner->create(), .tokens = tokens}};
  const auto guess = [&](int layers) {
    return [&, layers] {
      runner->draft_step(
          feed, {layers > 0 ? model::DraftPath::Kind::early_exit : model::DraftPath::Kind::mtp_head,
                 layers});
    };
  };
  EXPECT_TRUE(fails_with(guess(0), ErrorKind::unsupported, {"no multi-token"}));
  EXPECT_TRUE(fails_with(guess(3), ErrorKind::invalid_argument, {"3 of 2 layers"}));
  guess(1)();
  EXPECT_TRUE(fails_with(guess(2), ErrorKind::invalid_argument, {"holds a draft"}));
  EXPECT_TRUE(
      fails_with([&] { runner->step(feed); }, ErrorKind::invalid_argument, {"holds a draft"}));
  EXPECT_TRUE(fails_with([&] { runner->save(feed[0].sequence, [](auto) {}); },
                         ErrorKind::invalid_argument, {"holds a draft"}));

  model.add_draft_head();
  runner = model.make_runner();
  feed[0].sequence = runner->create();
  EXPECT_TRUE(fails_with(guess(0), ErrorKind::invalid_argument, {"one token"}));
}

TEST(Runner, IdentityFollowsWhatChangesTheState) {
  RandomModel model = attention_model(0);
  const std::uint64_t identity = model.make_runner()->identity();
  EXPECT_EQ(model.make_runner("portable", 3)->identity(), identity);
  EXPECT_NE(attention_model(16).make_runner()->identity(), identity);
  model.blueprint.ropes[0].frequencies[1] *= 2;
  EXPECT_NE(model.make_runner()->identity(), identity);
}

// That they change nothing while unused is shown by the state files in test_released_files.py.
TEST(Runner, IdentityFollowsEachOfTheRarerFields) {
  RandomModel base = attention_model(0);
  base.add_rare_fields();
  const auto attention = [](model::Blueprint & m) -> auto& {
    return std::get<model::Attention>(m.blocks[0].body);
  };
  const auto routing = [](model::Blueprint & m) -> auto& {
    return std::get<model::Experts>(m.blocks[4].body).routing;
  };
  const auto filled = [](std::size_t size) {
    return formats::make_tensor("", {size}, std::vector<float>(size, 7));
  };
  using enum model::NormPosition;
  using enum model::Routing::Scores;
  const std::function<void(model::Blueprint&)> changes[] = {
      [](model::Blueprint&) {},
      [](model::Blueprint& m) { m.blocks[0].output_scale *= 2; },
      [](model::Blueprint& m) { m.blocks[0].sum_scale *= 2; },
      [](model::Blueprint& m) {
        m.blocks[0].norm_position = m.blocks[0].norm_position == pre ? post : pre;
      },
      [&](model::Blueprint& m) { attention(m).sinks = filled(attention(m).heads); },
      [&](model::Blueprint& m) {
        attention(m).value_norm.weight = filled(attention(m).value_size);
      },
      [&](model::Blueprint& m) { routing(m).scale *= 2; },
      [&](model::Blueprint& m) { routing(m).groups = 2, routing(m).active_groups = 1; },
      [&](model::Blueprint& m) { routing(m).selection_bias = filled(12); },
      [&](model::Blueprint& m) {
        routing(m).scores = routing(m).scores == softmax ? sigmoid : softmax;
      }};
  std::set<std::uint64_t> identities;
  for (const auto& change : changes) {
    RandomModel model = base;
    change(model.blueprint);
    identities.insert(model.make_runner()->identity());
  }
  EXPECT_EQ(identities.size(), std::size(changes));
}

TEST(Runner, RefusesBlueprintsAndRowsThatItCannotRun) {
  RandomModel model = attention_model(0);
  const auto runner = model.make_runner();
  model::InputRows rows{.count = 2, .values = {1, 2, 3}};
  const std::array feed{Feed{.sequence = runner->create(), .rows = &rows}};
  EXPECT_TRUE(fails_with([&] { runner->step(feed); }, ErrorKind::invalid_argument, {"3 values"}));
  rows.causal = false;
  EXPECT_TRUE(fails_with([&] { runner->step(feed); }, ErrorKind::unsupported, {"causal"}));

  model.add_rare_fields();
  std::get<model::Attention>(model.blueprint.blocks[5].body).kv_source = 1;
  EXPECT_TRUE(fails_with([&] { model.make_runner(); }, ErrorKind::invalid_file, {"block 1"}));
  std::get<model::Experts>(model.blueprint.blocks[4].body).routing.groups = 5;
  EXPECT_TRUE(fails_with([&] { model.make_runner(); }, ErrorKind::invalid_file, {"5 groups"}));
}

TEST(Runner, KeepsTheSameStateOfTextWhetherOrNotTheModelTakesMedia) {
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    RandomModel model(seed, StateKind::window);
    const std::vector<Token> tokens = model.draw_tokens(20);
    const auto saved_by = [&](const std::unique_ptr<model::Runner>& runner) {
      const Feed feed{.sequence = runner->create(), .tokens = tokens};
      runner->step({&feed, 1});
      std::vector<std::byte> saved;
      runner->save(feed.sequence,
                   [&](auto bytes) { saved.insert(saved.end(), bytes.begin(), bytes.end()); });
      return std::pair(runner->identity(), saved);
    };
    const auto without = saved_by(model.make_runner());
    model.add_media();
    EXPECT_TRUE(saved_by(model::with_media(model.make_runner())) == without) << seed;
  }
}

TEST(Runner, RefusesMediaThatIsMissingOrCutOrOfAnotherWidth) {
  RandomModel model = attention_model(0);
  model.add_media();
  std::vector<Token> tokens = model.draw_tokens(200);
  std::vector<model::PlacedChunk> media = model.draw_media(tokens);
  const auto joined = std::ranges::find_if(media, [](const model::PlacedChunk& placed) {
    return placed.whole && placed.rows->count > 1;
  });
  ASSERT_NE(joined, media.end());
  const auto runner = model.make_runner();
  const Feed good{.sequence = runner->create(),
                  .tokens = std::span(tokens).first(joined->end()),
                  .media = &media};
  const auto refuses = [&](const Feed& feed, std::string_view message) {
    return fails_with([&] { runner->step({&feed, 1}); }, ErrorKind::invalid_argument, {message});
  };
  EXPECT_TRUE(refuses({.sequence = good.sequence, .tokens = good.tokens}, "does not match"));
  Feed feed = good;
  feed.tentative = 1;
  EXPECT_TRUE(refuses(feed, "see each other"));
  feed = good;
  feed.tokens = good.tokens.first(good.tokens.size() - 1);
  EXPECT_TRUE(refuses(feed, "see each other"));

  const auto rows = std::exchange(joined->rows, nullptr);
  EXPECT_TRUE(refuses(good, "not encoded"));
  const auto narrow = std::make_shared<model::InputRows>(*rows);
  narrow->values.pop_back();
  joined->rows = narrow;
  EXPECT_TRUE(refuses(good, "input width"));
  joined->rows = rows;
  runner->step({&good, 1});
  EXPECT_EQ(runner->length(good.sequence), joined->end());
}

TEST(Scratch, RefusesToHandOutMoreThanWasPlanned) {
  cpu::Scratch scratch(128);
  scratch.take<float>(16);
  EXPECT_TRUE(
      fails_with([&] { scratch.take<float>(17); }, ErrorKind::out_of_memory, {"192", "128"}));
  EXPECT_EQ(scratch.take<float>(16).size(), 16U);
}

TEST(FeedAll, FillsEachStepAndReturnsEveryRowInOrder) {
  RandomModel model(1);
  model.options.max_step_tokens = 16;
  model.options.max_step_outputs = 4;
  const auto runner = model.make_runner();
  const std::vector<Token> tokens = model.draw_tokens(22);
  const auto plain = plain_logit_bits(*runner, tokens);
  std::array feeds{Feed{runner->create(), tokens, 0, 7}, Feed{runner->create(), {}, 0, 0},
                   Feed{runner->create(), std::span(tokens).first(20), 0, 1}};
  std::vector<std::size_t> sizes;
  std::vector<std::vector<std::uint32_t>> rows;
  model::feed_all(*runner, feeds, [&](std::span<const Feed> step, const model::StepOutput& output) {
    sizes.push_back(0);
    std::size_t row = 0;
    for (const Feed& feed : step) {
      sizes.back() += feed.size();
      for (int i = 0; i < feed.outputs; ++i) rows.push_back(bits_of(output.logits(row++)));
    }
  });
  EXPECT_EQ(sizes, (std::vector<std::size_t>{16, 4, 16, 6}));
  std::vector expected(plain.begin() + 15, plain.end());
  expected.push_back(plain[19]);
  EXPECT_EQ(rows, expected);
}

TEST(Runner, IgnoresAndRestoresTheHostsRoundingMode) {
  RandomModel model(2);
  const std::vector<Token> tokens = model.draw_tokens(5);
  const auto expected = plain_logit_bits(*model.make_runner(), tokens);
  std::fesetround(FE_UPWARD);
  const auto bits = plain_logit_bits(*model.make_runner("", 2), tokens);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(bits, expected);
}

}  // namespace
}  // namespace lockstep::testing
