// Images and sounds in the step loop, on an exact model, so that answers compare bit for bit.

#include "model/media.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "base/error.h"
#include "drafting/auto_drafter.h"
#include "engine/rig.h"
#include "support/errors.h"
#include "support/files.h"

namespace lockstep::testing {
namespace {

struct ToyTraits {
  int pieces = 1;
  bool causal = true;
  int width = 1;
};

/// Chunks with different `content` differ only in their last token, as if digests nearly collided.
class ToyChunk final : public model::MediaChunk {
 public:
  ToyChunk(int content, int rows, ToyTraits traits = {})
      : content_(content), traits_(traits), tokens_(rows) {
    std::iota(tokens_.begin(), tokens_.end(), std::numeric_limits<Token>::min());
    tokens_.back() += 1000 * content;
    layout_.count = rows;
    layout_.causal = traits.causal;
  }

  std::span<const Token> tokens() const override { return tokens_; }
  const model::InputRows& layout() const override { return layout_; }

  std::unique_ptr<model::Encoding> encode(model::Salt salt) const override {
    ++encodes;
    salts.insert(salt);
    return std::make_unique<Work>(*this);
  }

  static constexpr int kUnreadable = 99;
  mutable int encodes = 0;
  mutable int pieces_done = 0;
  mutable int live_encodings = 0;
  mutable std::set<model::Salt> salts;
  mutable std::weak_ptr<const model::InputRows> last_rows;

 private:
  class Work final : public model::Encoding {
   public:
    explicit Work(const ToyChunk& chunk) : chunk_(chunk) { ++chunk_.live_encodings; }
    ~Work() override { --chunk_.live_encodings; }

    std::shared_ptr<const model::InputRows> advance() override {
      ++chunk_.pieces_done;
      if (++pieces_ < chunk_.traits_.pieces) return nullptr;
      if (chunk_.content_ == kUnreadable) fail(ErrorKind::invalid_argument, "it cannot be encoded");
      auto rows = std::make_shared<model::InputRows>(chunk_.layout_);
      rows->values.assign(chunk_.tokens_.size() * chunk_.traits_.width,
                          static_cast<float>(chunk_.content_));
      chunk_.last_rows = rows;
      return rows;
    }

   private:
    const ToyChunk& chunk_;
    int pieces_ = 0;
  };

  int content_;
  ToyTraits traits_;
  Tokens tokens_;
  model::InputRows layout_;
};

using ToyChunks = std::vector<std::shared_ptr<ToyChunk>>;

/// Five tokens of text, the chunks, and more text.
TestRequest ask(const ToyChunks& chunks, int text_after = 6, Params params = exactly(8)) {
  TestRequest request = {.prompt = counting(5), .params = std::move(params)};
  for (const std::shared_ptr<ToyChunk>& chunk : chunks) {
    request.prompt = request.prompt + chunk->tokens();
    request.media.push_back(chunk);
  }
  request.prompt = request.prompt + counting(text_after, 20);
  return request;
}

/// How many tokens the next step evaluates.
int tokens_of_next_step(Rig& rig) {
  const auto before = rig.status().evaluated_tokens;
  rig.step();
  return static_cast<int>(rig.status().evaluated_tokens - before);
}

class MediaTest : public ToyTest {
 protected:
  using Chunk = std::shared_ptr<ToyChunk>;

  std::unique_ptr<model::Runner> make_runner(int batch = 32) const {
    return model::with_media(
        std::make_unique<ToyRunner>(runner.caps().vocabulary_size, 256, batch));
  }

  Completion cold(TestRequest request) const {
    const auto fresh = make_runner(256);
    return Rig(*fresh, tokenizer).run(std::move(request)).choices.front();
  }

  const Chunk cat = std::make_shared<ToyChunk>(1, 40);
  const Chunk dog = std::make_shared<ToyChunk>(2, 40);
  const Chunk bark = std::make_shared<ToyChunk>(3, 7);
};

TEST_F(MediaTest, TheAnswerDoesNotDependOnStepsBatchMatesOrDrafts) {
  const std::vector<TestRequest> requests = {ask({cat}), ask({dog, bark}, 0), ask({}),
                                             ask({bark, cat, bark}, 1), ask({bark}, 0)};
  for (const int batch : {1, 3, 32, 256}) {
    const auto model = make_runner(batch);
    const auto drafter = drafting::make_drafter(*model, tokenizer, {});
    Rig rig(*model, tokenizer, {}, drafter.get());
    std::vector<Stream> streams;
    streams.reserve(requests.size());
    for (const TestRequest& request : requests) streams.push_back(rig.submit(request));
    rig.finish();
    for (std::size_t i = 0; i < requests.size(); ++i) {
      EXPECT_TRUE(same_answer(streams[i].result().choices.front(), cold(requests[i]))) << batch;
    }
  }
}

TEST_F(MediaTest, EachTenantEncodesUnderItsOwnSalt) {
  const auto model = make_runner();
  Rig rig(*model, tokenizer);
  for (const char* tenant : {"one", "two", "one", ""}) {
    TestRequest request = ask({cat});
    request.tenant = tenant;
    rig.run(request);
  }
  EXPECT_EQ(cat->encodes, 3);
  EXPECT_EQ(cat->salts.size(), 3U);
}

TEST_F(MediaTest, StateIsReusedUpToTheFirstChunkThatDiffers) {
  const auto model = make_runner();
  Rig rig(*model, tokenizer);
  const auto cached = [&](const TestRequest& request) {
    return rig.run(request).choices.front().timings.cache_n;
  };
  EXPECT_EQ(cached(ask({bark, cat})), 0);
  EXPECT_EQ(cached(ask({bark, cat}, 9)), 5 + 7 + 40 + 6);
  EXPECT_EQ(cached(ask({bark, dog})), 5 + 7);
  EXPECT_EQ(std::vector({bark->encodes, cat->encodes, dog->encodes}), std::vector({1, 1, 1}));
}

TEST_F(MediaTest, AChunkThatWasLeftHalfReadIsNotMistakenForAnother) {
  const TempDir folder;
  const engine::Options options = {.cache_dir = folder.path()};
  {
    const auto model = make_runner();
    Rig rig(*model, tokenizer, options);
    Stream stream = rig.submit(ask({cat}));
    rig.step();
    EXPECT_EQ(tokens_of_next_step(rig), 32);
    stream.cancel();
    rig.finish();
  }
  const auto model = make_runner();
  Rig rig(*model, tokenizer, options);
  const Completion found = rig.run(ask({dog})).choices.front();
  EXPECT_EQ(found.timings.cache_n, 5);
  EXPECT_TRUE(same_answer(found, cold(ask({dog}))));
}

TEST_F(MediaTest, ASessionKeepsMedia) {
  const TempDir folder;
  const TestRequest request = ask({cat});
  const auto model = make_runner();
  Rig saver(*model, tokenizer);
  const Completion expected = saver.run(request).choices.front();
  saver.store().save_session(folder.path() / "session", request.prompt);

  Rig loader(*model, tokenizer);
  EXPECT_EQ(loader.store().load_session(folder.path() / "session"), request.prompt);
  EXPECT_TRUE(same_answer(loader.run(request).choices.front(), expected));
  EXPECT_EQ(cat->encodes, 1);
}

TEST_F(MediaTest, MediaIsNeverTrimmedOrShiftedOut) {
  Params params = exactly(100);
  params.ctx_shift = true;
  params.n_ctx = 60;
  const auto model = make_runner();
  Rig rig(*model, tokenizer);
  const Completion full = rig.run(ask({cat}, 6, params)).choices.front();
  EXPECT_FALSE(full.truncated);
  EXPECT_EQ(full.stop_reason, StopReason::context_full);
  EXPECT_EQ(ask({cat}, 6, params).prompt.size() + full.tokens.size(), 60);
  EXPECT_EQ(cat->encodes, 1);
  EXPECT_TRUE(fails_with(
      [&] {
        rig.submit(ask({cat, dog}, 6, params));
      },
      ErrorKind::limit_exceeded, {"91 tokens", "60"}));
}

TEST_F(MediaTest, TokensAndChunksMustAgree) {
  const auto model = make_runner();
  Rig rig(*model, tokenizer);
  const auto refused = [&](std::vector<Chunk> given, std::string_view message) {
    TestRequest request = ask({cat});
    request.media = {given.begin(), given.end()};
    return fails_with([&] { rig.submit(request); }, ErrorKind::invalid_argument, {message});
  };
  EXPECT_TRUE(refused({}, "position 5"));
  EXPECT_TRUE(refused({dog}, "position 5"));
  EXPECT_TRUE(refused({cat, bark}, "no place"));
}

TEST_F(MediaTest, AChunkThatCannotBeEncodedFailsOnlyItsRequest) {
  const auto model = make_runner();
  Rig rig(*model, tokenizer);
  Params three = exactly(8);
  three.n_choices = 3;
  Stream good = rig.submit(ask({bark}));
  Stream bad = rig.submit(ask({std::make_shared<ToyChunk>(ToyChunk::kUnreadable, 3)}, 6, three));
  rig.finish();
  EXPECT_TRUE(fails_with([&] { bad.result(); }, ErrorKind::invalid_argument, {"encoded"}));
  EXPECT_TRUE(same_answer(good.result().choices.front(), cold(ask({bark}))));
}

TEST_F(MediaTest, OthersGetATokenAfterEachPieceOfAnEncoding) {
  const auto model = make_runner();
  Rig rig(*model, tokenizer);
  const Stream talker = rig.submit(ask({}, 6, exactly(100)));
  const auto slow = std::make_shared<ToyChunk>(1, 7, ToyTraits{.pieces = 10});
  const Stream looker = rig.submit(ask({slow}));
  rig.step();
  for (int piece = 1; piece < 10; ++piece) {
    EXPECT_EQ(tokens_of_next_step(rig), 1);
    EXPECT_EQ(slow->pieces_done, piece);
  }
  EXPECT_EQ(tokens_of_next_step(rig), 1 + 7 + 6);
  EXPECT_TRUE(slow->last_rows.expired());
  EXPECT_EQ(slow->live_encodings, 0);
  rig.finish();
}

TEST_F(MediaTest, RequestsTakeTurnsByChunkAndOneChunkIsEncodedAtATime) {
  ToyChunks chunks;
  for (int i = 0; i < 4; ++i) {
    chunks.push_back(std::make_shared<ToyChunk>(1 + i, 9, ToyTraits{.pieces = 3}));
  }
  const auto model = make_runner();
  Rig rig(*model, tokenizer);
  const Stream one = rig.submit(ask({chunks[0], chunks[2]}));
  const Stream two = rig.submit(ask({chunks[1], chunks[3]}));
  rig.step();
  for (int pieces = 1; pieces <= 12; ++pieces) {
    rig.step();
    for (int i = 0; i < 4; ++i) {
      EXPECT_EQ(chunks[i]->pieces_done, std::clamp(pieces - 3 * i, 0, 3)) << pieces;
    }
  }
  rig.finish();
}

TEST_F(MediaTest, CancellingEndsAnEncodingAtOnce) {
  const auto model = make_runner();
  Rig rig(*model, tokenizer);
  const auto slow = std::make_shared<ToyChunk>(1, 7, ToyTraits{.pieces = 10});
  Stream stream = rig.submit(ask({slow}));
  rig.step(3);
  stream.cancel();
  rig.step();
  EXPECT_EQ(slow->pieces_done, 2);
  EXPECT_EQ(slow->live_encodings, 0);
  EXPECT_EQ(stream.result().choices.front().stop_reason, StopReason::cancelled);
}

TEST_F(MediaTest, ChoicesAndRequestsThatStartAlikeShareAnEncoding) {
  Params params = exactly(8);
  params.n_choices = 20;
  const auto model = make_runner();
  Rig rig(*model, tokenizer);
  const Stream many = rig.submit(ask({cat, bark}, 0, params));
  const Stream other = rig.submit(ask({cat}));
  rig.finish();
  EXPECT_EQ(other.result().choices.front().timings.cache_n, 5 + 40);
  EXPECT_EQ(cat->encodes, 1);
  EXPECT_EQ(bark->encodes, 1);
}

TEST_F(MediaTest, ALongPromptTakesShortStepsBesideAnEncoding) {
  const auto model = make_runner(128);
  Rig rig(*model, tokenizer, {.mixed_prompt_tokens = 16});
  const Stream looker = rig.submit(ask({std::make_shared<ToyChunk>(1, 7, ToyTraits{.pieces = 5})}));
  rig.step();
  const Stream reader = rig.submit({counting(200, 50), exactly(1)});
  EXPECT_EQ(tokens_of_next_step(rig), 16);
  rig.finish();
}

/// A model on the native runner, which reads chunks itself, in steps of up to 32 tokens.
class NativeMediaTest : public ::testing::Test {
 protected:
  std::unique_ptr<model::Runner> make_runner() {
    subject.options.max_step_tokens = 32;
    return subject.make_runner();
  }

  std::shared_ptr<ToyChunk> chunk(int content, int rows, bool causal) const {
    return std::make_shared<ToyChunk>(
        content, rows, ToyTraits{.causal = causal, .width = subject.blueprint.width});
  }

  Subject subject{1, StateKind::attention};
};

TEST_F(NativeMediaTest, ACausalChunkIsSplitBesideAStreamAndAJoinedOneIsNot) {
  const auto model = make_runner();
  Rig rig(*model, subject.tokenizer, {.mixed_prompt_tokens = 8, .cache_bytes = 0});
  const Stream talker = rig.submit(ask({}, 1, exactly(30)));
  rig.step();
  const Stream looker =
      rig.submit(ask({chunk(1, 12, true), chunk(2, 20, false), chunk(3, 32, false)}));
  for (const int tokens : {1 + 5, 1 + 8, 1 + 4, 1 + 20, 32, 1 + 6, 2}) {
    EXPECT_EQ(tokens_of_next_step(rig), tokens);
  }
  rig.finish();
}

TEST_F(NativeMediaTest, StateIsNeverReusedFromInsideAChunk) {
  const auto model = make_runner();
  for (const bool causal : {true, false}) {
    Rig rig(*model, subject.tokenizer);
    rig.run(ask({chunk(1, 20, causal)}));
    const TestRequest request = ask({chunk(2, 20, causal)});
    const Completion found = rig.run(request).choices.front();
    EXPECT_EQ(found.timings.cache_n, 5);
    EXPECT_TRUE(same_answer(found, Rig(*model, subject.tokenizer).run(request).choices.front()));
  }
}

TEST_F(NativeMediaTest, ACheckpointMovesToTheEndOfItsChunk) {
  subject = Subject(1, StateKind::recurrent);
  const auto model = make_runner();
  engine::Options options;
  options.checkpoints = {.min_gap = 0, .fallback_interval = 16};
  Rig rig(*model, subject.tokenizer, options);
  const auto picture = chunk(1, 20, false);
  TestRequest request = ask({picture});
  rig.run(request);
  request.prompt[5 + 20] = 7;
  EXPECT_EQ(rig.run(request).choices.front().timings.cache_n, 5 + 20);
  EXPECT_EQ(picture->encodes, 1);
}

TEST_F(NativeMediaTest, AJoinedChunkMustFitAStepAndHaveATokenAfterIt) {
  const auto model = make_runner();
  Rig rig(*model, subject.tokenizer);
  EXPECT_TRUE(fails_with([&] { rig.submit(ask({chunk(1, 33, false)})); }, ErrorKind::limit_exceeded,
                         {"33", "32"}));
  EXPECT_TRUE(fails_with([&] { rig.submit(ask({chunk(1, 9, false)}, 0)); },
                         ErrorKind::invalid_argument, {"a token after"}));
}

// With all the layers, a draft is wrong only if it has the wrong positions.
TEST_F(NativeMediaTest, ADraftFromTheModelItselfGoesOnFromAPicturesCoordinates) {
  for (model::Rope& rope : subject.blueprint.ropes) {
    rope.axes.assign(rope.frequencies.size(), model::Axis::row);
  }
  std::shared_ptr<const model::MediaChunk> picture = subject.draw_chunk(20);
  while (picture->layout().positions == 0 || picture->layout().positions > 10) {
    picture = subject.draw_chunk(20);
  }
  const auto model = make_runner();
  const auto drafter = drafting::make_drafter(
      *model, subject.tokenizer, {.self_layers = model->caps().layers, .now = [] { return 0.0; }});
  TestRequest request = {subject.draw_text(5) + picture->tokens() + subject.draw_text(2),
                         exactly(24)};
  request.media = {picture};
  request.params.draft = DraftMode::self;
  request.params.speculative_n_min = 3;
  request.params.speculative_n_max = 3;
  const DraftStatistics draft =
      Rig(*model, subject.tokenizer, {}, drafter.get()).run(request).choices.front().draft;
  EXPECT_GT(draft.drafted, 10);
  EXPECT_EQ(draft.accepted, draft.drafted);
}

}  // namespace
}  // namespace lockstep::testing
