// Images and sounds in the step loop, on an exact model, so that answers compare bit for bit.

#include "model/media.h"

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

/// Chunks with different `content` differ only in their last token, as if digests nearly collided.
class ToyChunk final : public model::MediaChunk {
 public:
  ToyChunk(int content, int rows) : content_(content), tokens_(rows) {
    std::iota(tokens_.begin(), tokens_.end(), std::numeric_limits<Token>::min());
    tokens_.back() += 1000 * content;
  }

  std::span<const Token> tokens() const override { return tokens_; }

  std::shared_ptr<const model::InputRows> encode(model::Salt salt) const override {
    ++encodes;
    salts.insert(salt);
    if (content_ == kUnreadable) fail(ErrorKind::invalid_argument, "it cannot be encoded");
    const std::vector<float> values(tokens_.size(), static_cast<float>(content_));
    return std::make_shared<model::InputRows>(model::InputRows{engine::count(tokens_), values});
  }

  static constexpr int kUnreadable = 99;
  mutable int encodes = 0;
  mutable std::set<model::Salt> salts;

 private:
  int content_;
  Tokens tokens_;
};

class MediaTest : public ToyTest {
 protected:
  using Chunk = std::shared_ptr<ToyChunk>;

  std::unique_ptr<model::Runner> make_runner(int batch = 32) const {
    return model::with_media(
        std::make_unique<ToyRunner>(runner.caps().vocabulary_size, 256, batch));
  }

  /// Five tokens of text, the chunks, and more text.
  static TestRequest ask(const std::vector<Chunk>& chunks, int text_after = 6,
                         Params params = exactly(8)) {
    TestRequest request = {.prompt = counting(5), .params = std::move(params)};
    for (const Chunk& chunk : chunks) {
      request.prompt = request.prompt + chunk->tokens();
      request.media.push_back(chunk);
    }
    request.prompt = request.prompt + counting(text_after, 20);
    return request;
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
    stream.cancel();
    rig.finish();
  }
  const auto model = make_runner();
  Rig rig(*model, tokenizer, options);
  const Completion found = rig.run(ask({dog})).choices.front();
  EXPECT_EQ(found.timings.cache_n, 32);
  EXPECT_EQ(cat->encodes, 0);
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
  Stream good = rig.submit(ask({bark}));
  Stream bad = rig.submit(ask({std::make_shared<ToyChunk>(ToyChunk::kUnreadable, 3)}));
  rig.finish();
  EXPECT_TRUE(fails_with([&] { bad.result(); }, ErrorKind::invalid_argument, {"encoded"}));
  EXPECT_TRUE(same_answer(good.result().choices.front(), cold(ask({bark}))));
}

}  // namespace
}  // namespace lockstep::testing
