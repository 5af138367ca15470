#include <gtest/gtest.h>

#include "base/hash.h"
#include "formats/transform.h"
#include "kernels/kernels.h"
#include "native/random_drafter.h"
#include "native/random_model.h"

namespace lockstep::testing {
namespace {

using model::Feed;

// What the trained drafter, or else the MTP head, makes of the next tokens.
std::vector<std::uint32_t> guessed_bits(model::Runner& runner, model::SequenceId sequence) {
  if (!runner.caps().drafter)
    return drafted_bits(runner, sequence, model::DraftPath::Kind::mtp_head);
  if (runner.length(sequence) == 0) return {};
  return drafted_bits(runner, sequence, model::DraftPath::Kind::drafter);
}

// Drives a few sequences through random chunks, wrong drafts, cuts, forks and saves, and holds
// every row of logits to that of plain decoding.
class Shuffler {
 public:
  Shuffler(RandomModel& model, model::Runner& plain, model::Runner& runner)
      : model_(model), draws_(model.draws), runner_(runner) {
    const int longest_text = model.takes_media ? 320 : 560;
    for (const int length : {draws_.between(260, longest_text), draws_.between(1, 80), 40}) {
      Text& text = texts_.emplace_back(Text{.tokens = model.draw_tokens(length)});
      text.adapters = model.draw_mix();
      text.media = model.draw_media(text.tokens);
      text.expected = plain_logit_bits(plain, text.tokens, text.adapters, text.media);
      text.sequence = runner.create();
      if (runner.caps().drafter) {
        text.guesses = plain_guesses(*model.make_runner(), text);
      } else if (runner.caps().draft_head) {
        text.guesses = plain_guesses(plain, text);
      }
    }
  }

  void run() {
    while (!::testing::Test::HasFailure() &&
           runner_.length(texts_[0].sequence) < texts_[0].size()) {
      step();
      disturb(texts_[draws_.between(0, 2)]);
    }
    for (const Text& text : texts_) runner_.drop(text.sequence);
    EXPECT_EQ(runner_.state_bytes(), 0U);
    EXPECT_TRUE(!runner_.caps().drafter || compared_guesses_ > 0);
  }

 private:
  struct Text {
    std::vector<Token> tokens;
    std::vector<LoraScale> adapters;
    std::vector<model::PlacedChunk> media;
    std::vector<std::vector<std::uint32_t>> expected;
    std::vector<std::vector<std::uint32_t>> guesses;  // by the draft head, after each length
    model::SequenceId sequence = 0;
    // A trained drafter does without the hidden states that these two lose, and guesses otherwise.
    bool was_cut = false;
    bool ends_with_output = true;
    int size() const { return static_cast<int>(tokens.size()); }

    /// The first length from this one on that cuts no chunk whose rows see each other.
    int uncut(int length) const {
      const model::PlacedChunk* placed = model::chunk_at(media, length);
      return placed != nullptr && placed->whole && placed->start < length ? placed->end() : length;
    }
  };

  struct Chunk {
    Text* text;
    int start;
    int right;  // tokens of the text; a wrong draft may follow them
    std::vector<Token> tokens;
    model::InputRows rows;  // the same tokens, already embedded
  };

  static std::vector<std::vector<std::uint32_t>> plain_guesses(model::Runner& plain,
                                                               const Text& text) {
    const model::SequenceId sequence = plain.create();
    std::vector<std::vector<std::uint32_t>> guesses{guessed_bits(plain, sequence)};
    while (plain.length(sequence) < text.size()) {
      Feed feed =
          least_feed(sequence, text.tokens, plain.length(sequence), text.adapters, text.media);
      feed.outputs = 1;
      plain.step({&feed, 1});
      guesses.resize(plain.length(sequence));
      guesses.push_back(guessed_bits(plain, sequence));
    }
    return guesses;
  }

  model::InputRows embedded(std::span<const Token> tokens) const {
    const model::Blueprint& blueprint = model_.blueprint;
    model::InputRows rows{.count = static_cast<int>(tokens.size())};
    for (const Token token : tokens) {
      for (const float value :
           formats::to_floats(formats::slice_rows(blueprint.token_embedding, token, 1))) {
        rows.values.push_back(value * blueprint.embedding_scale);
      }
    }
    return rows;
  }

  void step() {
    std::vector<Chunk> chunks;
    std::vector<Feed> feeds;
    chunks.reserve(texts_.size());
    for (Text& text : texts_) {
      const int start = runner_.length(text.sequence);
      if (start == text.size() || draws_.between(0, 3) == 0) continue;
      const int longest = draws_.one_of(std::array{1, 9, 150});
      const int right =
          text.uncut(start + draws_.between(1, std::min(longest, text.size() - start))) - start;
      Chunk& chunk = chunks.emplace_back(Chunk{&text, start, right});
      chunk.tokens = model_.draw_tokens(right + std::max(0, draws_.between(-4, 4)));
      std::copy_n(&text.tokens[start], right, chunk.tokens.begin());
      int most_tentative = draws_.one_of(std::array{4, 8, 70});
      for (const model::PlacedChunk& placed : text.media) {
        // A wrong draft cannot take a chunk's place, and a whole chunk cannot be tentative.
        if (placed.start >= start + std::ssize(chunk.tokens)) break;
        if (placed.end() > start + right) chunk.tokens.resize(right);
      }
      const int count = static_cast<int>(chunk.tokens.size());
      for (const model::PlacedChunk& placed : text.media) {
        if (placed.whole && placed.end() <= start + right) {
          most_tentative = std::min(most_tentative, start + count - placed.end());
        }
      }
      feeds.push_back({.sequence = text.sequence,
                       .tokens = chunk.tokens,
                       .tentative = draws_.between(count - right, std::min(count, most_tentative)),
                       .outputs = draws_.between(0, std::min(count, 20)),
                       .media = &text.media,
                       .adapters = text.adapters});
      // The draft head and a per-layer table need the tokens themselves. Given rows skip a norm,
      // and the adapters of the embedding.
      if (start % 5 == 1 && text.guesses.empty() && !model_.blueprint.per_layer_embedding &&
          !model_.blueprint.embedding_norm.weight && text.adapters.empty() && !model_.takes_media) {
        chunk.rows = embedded(chunk.tokens);
        feeds.back().tokens = {};
        feeds.back().rows = &chunk.rows;
      }
    }
    std::size_t most_bytes = runner_.state_bytes();
    for (const Feed& feed : feeds) most_bytes += runner_.growth_bytes(feed);
    const model::StepOutput output = runner_.step(feeds);
    EXPECT_LE(runner_.state_bytes(), most_bytes);

    std::size_t row = 0;
    for (std::size_t f = 0; f < feeds.size(); ++f) {
      const Chunk& chunk = chunks[f];
      const int count = static_cast<int>(chunk.tokens.size());
      chunk.text->ends_with_output = count - feeds[f].outputs < chunk.right;
      for (int i = count - feeds[f].outputs; i < count; ++i, ++row) {
        if (i >= chunk.right) continue;
        ASSERT_EQ(bits_of(output.logits(row)), chunk.text->expected[chunk.start + i])
            << "position " << chunk.start + i;
      }
    }
    for (const Chunk& chunk : chunks) {
      const int end = chunk.start + chunk.right;
      ASSERT_EQ(runner_.truncate(chunk.text->sequence, end), end);
    }
  }

  void disturb(Text& text) {
    const model::SequenceId old = text.sequence;
    const int action = draws_.between(0, 5);
    const bool has_drafter = runner_.caps().drafter.has_value();
    if (action == 0 && (!has_drafter || &text != texts_.data())) {
      text.was_cut = true;
      const int wanted = text.uncut(std::max(0, runner_.length(old) - draws_.between(0, 30)));
      const int keepable = runner_.keepable(old, wanted);
      if (keepable == wanted || cuts_to_nothing_++ < 2) {
        EXPECT_EQ(runner_.truncate(old, wanted), keepable);
      }
    } else if (action == 1) {
      // The original goes another way, which its fork must not see.
      text.sequence = runner_.fork(old);
      const std::vector<Token> other = model_.draw_tokens(5);
      runner_.truncate(old, runner_.length(old) - draws_.between(0, 3));
      const Feed feed{.sequence = old, .tokens = other};
      runner_.step({&feed, 1});
      runner_.drop(old);
    } else if (action == 2) {
      std::vector<std::byte> saved;
      runner_.save(old, [&](auto bytes) { saved.insert(saved.end(), bytes.begin(), bytes.end()); });
      runner_.drop(old);
      std::size_t at = 0;
      text.sequence = runner_.load([&](std::span<std::byte> out) {
        std::copy_n(saved.data() + std::exchange(at, at + out.size()), out.size(), out.begin());
      });
      EXPECT_EQ(at, saved.size());
    } else if (!text.guesses.empty()) {
      const std::vector<std::uint32_t> guessed = guessed_bits(runner_, old);
      if (has_drafter && (text.was_cut || (is_assistant() && !text.ends_with_output))) return;
      EXPECT_EQ(guessed, text.guesses[runner_.length(old)]);
      ++compared_guesses_;
    }
  }

  bool is_assistant() const {
    return std::holds_alternative<model::Assistant>(model_.blueprint.drafter->kind);
  }

  RandomModel& model_;
  Draws& draws_;
  model::Runner& runner_;
  std::vector<Text> texts_;
  int cuts_to_nothing_ = 0;
  int compared_guesses_ = 0;
};

void shuffle_on_drawn_kernels(RandomModel& model, std::size_t seed,
                              std::optional<DrafterKind> drafter = {}) {
  const auto& all = kernels::available_kernels();
  const std::string isa(all[seed % all.size()]->name);
  const std::string plain_isa(model.draws.one_of(all)->name);
  const int threads = model.draws.between(1, 5);
  SCOPED_TRACE(isa + " against " + plain_isa + " on " + std::to_string(threads) + " threads");
  const auto plain = model.make_runner(plain_isa);
  if (drafter) add_drafter(model, *drafter, seed);
  // Half of the seeds leave their experts in the file, with room for one or for a few.
  const int cache = golden::Draws(seed).between(0, 3);
  if (cache < 2) model.options.expert_cache_bytes = cache * 50'000;
  Shuffler(model, *plain, *model.make_runner(isa, threads)).run();
}

class Exactness : public ::testing::TestWithParam<int> {};

TEST_P(Exactness, AnyScheduleGivesTheBitsOfPlainDecoding) {
  RandomModel model(GetParam());
  if (GetParam() >= 40) model.add_rare_fields();
  if (GetParam() % 7 == 0) model.add_draft_head();
  shuffle_on_drawn_kernels(model, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Seeds, Exactness, ::testing::Range(0, 60));

class ExactnessOfStreams : public ::testing::TestWithParam<int> {};

TEST_P(ExactnessOfStreams, AnyScheduleGivesTheBitsOfPlainDecoding) {
  RandomModel model(GetParam());
  model.add_streams();
  if (GetParam() % 2 == 0) model.add_rare_activations();
  shuffle_on_drawn_kernels(model, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Seeds, ExactnessOfStreams, ::testing::Range(0, 6));

class ExactnessOfMamba2 : public ::testing::TestWithParam<int> {};

TEST_P(ExactnessOfMamba2, AnyScheduleGivesTheBitsOfPlainDecoding) {
  RandomModel model(GetParam());
  model.add_mamba2();
  if (GetParam() % 4 == 0) model.add_draft_head();
  shuffle_on_drawn_kernels(model, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Seeds, ExactnessOfMamba2, ::testing::Range(0, 8));

class ExactnessOfLatentExperts : public ::testing::TestWithParam<int> {};

TEST_P(ExactnessOfLatentExperts, AnyScheduleGivesTheBitsOfPlainDecoding) {
  RandomModel model(GetParam());
  model.keep_first_layer();
  model.add_latent_experts();
  if (GetParam() == 0) {
    model.add_draft_head();
    model.blueprint.draft_head->feed_forward = model.blueprint.blocks.back();
  }
  shuffle_on_drawn_kernels(model, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Seeds, ExactnessOfLatentExperts, ::testing::Range(0, 4));

class ExactnessOfLatents : public ::testing::TestWithParam<int> {};

TEST_P(ExactnessOfLatents, AnyScheduleGivesTheBitsOfPlainDecoding) {
  RandomModel model(GetParam());
  model.keep_first_layer();
  model.add_latent_attention();
  if (GetParam() % 3 == 0) {
    model.add_draft_head();
    model.blueprint.draft_head->attention = model.blueprint.blocks[2];
  }
  shuffle_on_drawn_kernels(model, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Seeds, ExactnessOfLatents, ::testing::Range(0, 8));

// With 5 threads, a step of 17 to 19 batches of queries has room for 3 segments at once.
TEST(ExactnessOfSegments, HoldsWhenThreadsTakeThemInRounds) {
  RandomModel model(1, StateKind::attention);
  model.keep_first_layer();
  model.blueprint.context_length = 1600;
  model.blueprint.position_embedding = {};
  const auto& attention = std::get<model::Attention>(model.blueprint.blocks[0].body);
  const int last = 18 * 64 / attention.heads;
  model.options.max_step_tokens = 1600;
  const std::vector<Token> tokens = model.draw_tokens(1600);
  const auto last_bits = [&](int threads) {
    const auto runner = model.make_runner("", threads);
    Feed feed{.sequence = runner->create(), .tokens = std::span(tokens).first(1600 - last)};
    runner->step({&feed, 1});
    feed.tokens = std::span(tokens).last(last);
    return bits_of(runner->step({&feed, 1}).logits(0));
  };
  EXPECT_EQ(last_bits(5), last_bits(1));
}

class ExactnessOfPerLayerInputs : public ::testing::TestWithParam<int> {};

TEST_P(ExactnessOfPerLayerInputs, AnyScheduleGivesTheBitsOfPlainDecoding) {
  RandomModel model(GetParam(), GetParam() % 4 == 0 ? StateKind::any : StateKind::window);
  model.add_per_layer_inputs();
  if (GetParam() == 5) model.add_draft_head();
  shuffle_on_drawn_kernels(model, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Seeds, ExactnessOfPerLayerInputs, ::testing::Range(0, 6));

// Each text has its own mix of adapters. The seeds go through the instruction sets and the blocks.
class ExactnessOfAdapters : public ::testing::TestWithParam<int> {};

TEST_P(ExactnessOfAdapters, AnyScheduleGivesTheBitsOfPlainDecoding) {
  constexpr std::array additions = {
      &RandomModel::add_rare_fields,    &RandomModel::add_draft_head,
      &RandomModel::add_latent_experts, &RandomModel::add_latent_attention,
      &RandomModel::add_mamba2,         &RandomModel::add_per_layer_inputs,
      &RandomModel::add_streams};
  RandomModel model = RandomModel::with_adapters(GetParam());
  (model.*additions[GetParam() % additions.size()])();
  shuffle_on_drawn_kernels(model, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Seeds, ExactnessOfAdapters, ::testing::Range(0, 8));

// Most of each text is images and sounds. The seeds go through the instruction sets and the blocks.
class ExactnessOfMedia : public ::testing::TestWithParam<int> {};

TEST_P(ExactnessOfMedia, AnyScheduleGivesTheBitsOfPlainDecoding) {
  constexpr std::array additions = {
      &RandomModel::add_per_layer_inputs, &RandomModel::add_draft_head,
      &RandomModel::add_rare_fields,      &RandomModel::add_latent_attention,
      &RandomModel::add_mamba2,           &RandomModel::add_streams};
  constexpr std::array kinds = {StateKind::window, StateKind::recurrent, StateKind::attention};
  const std::size_t seed = GetParam();
  const auto draw = [&](std::uint64_t model_seed) {
    return RandomModel(model_seed, kinds[seed % kinds.size()], WeightTypes::any, std::nullopt,
                       seed % 5 == 4 ? RandomModel::kAdapters : 0);
  };
  // Media changes no product, so a wide model would only take longer.
  RandomModel model = draw(seed);
  for (std::uint64_t next = 100 * (seed + 1); model.blueprint.width > 64;) model = draw(next++);
  if (seed < additions.size()) (model.*additions[seed])();
  model.add_media();
  model.options.max_step_tokens = 700;
  shuffle_on_drawn_kernels(model, seed);
}

INSTANTIATE_TEST_SUITE_P(Seeds, ExactnessOfMedia, ::testing::Range(0, 10));

// The seeds go through the instruction sets, the blocks and the mixtures with other KV types.
class ExactnessOfFourBits : public ::testing::TestWithParam<int> {};

TEST_P(ExactnessOfFourBits, AnyScheduleGivesTheBitsOfPlainDecoding) {
  constexpr std::array additions = {
      &RandomModel::add_draft_head, &RandomModel::add_latent_attention,
      &RandomModel::add_rare_fields, &RandomModel::add_streams, &RandomModel::add_per_layer_inputs};
  const std::size_t seed = GetParam();
  RandomModel model = RandomModel::with_four_bit_cache(
      seed, seed % 2 == 0 ? StateKind::window : StateKind::attention);
  model.keep_first_layer();
  if (seed < additions.size()) (model.*additions[seed])();
  shuffle_on_drawn_kernels(model, seed);
}

INSTANTIATE_TEST_SUITE_P(Seeds, ExactnessOfFourBits, ::testing::Range(0, 8));

// Plain decoding has no drafter. The seeds go through the kinds of drafter and of target.
class ExactnessOfDrafters : public ::testing::TestWithParam<int> {};

TEST_P(ExactnessOfDrafters, AnyScheduleGivesTheBitsOfPlainDecoding) {
  const std::size_t seed = GetParam();
  const std::size_t round = seed / kDrafterKinds.size();
  const StateKind kind =
      std::array{StateKind::window, StateKind::recurrent, StateKind::attention}[round % 3];
  const auto draw = [&](std::uint64_t model_seed) {
    return round == 2 ? RandomModel::with_four_bit_cache(model_seed, kind)
                      : RandomModel(model_seed, kind, WeightTypes::any, std::nullopt,
                                    round == 1 ? RandomModel::kAdapters : 0);
  };
  RandomModel model = draw(seed);
  for (std::uint64_t next = 100 * (seed + 1); model.blueprint.width > 64;) model = draw(next++);
  if (round == 0) model.add_per_layer_inputs();
  if (round == 1) model.add_draft_head();
  if (round == 2) model.add_media();
  model.options.max_step_tokens = 700;
  shuffle_on_drawn_kernels(model, seed, kDrafterKinds[seed % kDrafterKinds.size()]);
}

INSTANTIATE_TEST_SUITE_P(Seeds, ExactnessOfDrafters, ::testing::Range(0, 12));

// The parameter is an index into kTensorTypes.
class ExactnessOfType : public ::testing::TestWithParam<std::size_t> {};

TEST_P(ExactnessOfType, AnyScheduleGivesTheBitsOfPlainDecoding) {
  RandomModel model(GetParam(), StateKind::any, WeightTypes::any,
                    formats::kTensorTypes[GetParam()].type);
  shuffle_on_drawn_kernels(model, GetParam());
}

INSTANTIATE_TEST_SUITE_P(NotDrawn, ExactnessOfType,
                         ::testing::Range(kDrawnTypes.size(), std::size(formats::kTensorTypes)));

// The bits of each passage's hidden states, from one pass over them all.
std::vector<std::vector<std::uint32_t>> encoded_bits(const RandomModel& model,
                                                     std::span<model::Piece> pieces,
                                                     std::string_view isa, int threads) {
  const auto reader = cpu::make_native_reader(model.blueprint, {.isa = std::string(isa)},
                                              std::make_shared<ThreadPool>(threads));
  model::HiddenStates states = reader->read(pieces);
  std::vector<std::vector<std::uint32_t>> rows;
  for (const model::Piece& piece : pieces) {
    for (std::size_t i = 0; i < piece.wanted.size(); ++i, states.values += states.stride) {
      rows.push_back(bits_of({states.values, static_cast<std::size_t>(model.blueprint.width)}));
    }
  }
  return rows;
}

// Checks texts that share a pass against each text alone, and returns a hash of their bits.
std::uint64_t check_encoders(std::uint64_t seeds, bool position_biases) {
  const auto& all = kernels::available_kernels();
  std::uint64_t hash = 0;
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    RandomModel model(seed);
    model.make_encoder();
    if (position_biases) model.add_position_biases();
    std::vector<model::Passage> passages;
    for (const int length : {seed < 4 ? 300 : 70, 1, 33}) {
      passages.push_back({model.draw_tokens(length), static_cast<std::size_t>(length / 2)});
    }
    std::vector<model::Piece> pieces;
    std::vector<std::vector<std::uint32_t>> expected;
    for (const model::Passage& passage : passages) {
      const std::size_t size = passage.tokens.size();
      model::Piece whole{&passage, {0, size}, {0, size}};
      const auto alone = encoded_bits(model, {&whole, 1}, "", 1);
      const std::size_t first = model.draws.between(0, size - 1);
      const std::size_t end = model.draws.between(first + 1, size);
      pieces.push_back({&passage, {0, size}, {first, end}});
      expected.insert(expected.end(), alone.begin() + first, alone.begin() + end);
      hash = hash_bytes(std::as_bytes(std::span(alone.back())), hash);
    }
    EXPECT_EQ(encoded_bits(model, pieces, all[seed % all.size()]->name, 1 + seed % 3), expected)
        << seed;
  }
  return hash;
}

TEST(EncoderExactness, AStateDependsOnItsOwnTextAloneAndHasTheGoldenBits) {
  EXPECT_EQ(check_encoders(12, /*position_biases=*/false), 15599992999782488792U);
}

TEST(EncoderExactness, PositionBiasesHaveTheGoldenBits) {
  EXPECT_EQ(check_encoders(5, /*position_biases=*/true), 15310162175823964816U);
}

}  // namespace
}  // namespace lockstep::testing
