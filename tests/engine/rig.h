#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "base/typed_errors.h"
#include "engine/generator.h"
#include "engine/loop/step_loop.h"
#include "engine/toy_runner.h"
#include "lockstep/stream.h"
#include "native/random_model.h"

namespace lockstep::testing {

using Tokens = std::vector<Token>;

/// A request that is not pinned yet, together with how to run it.
struct TestRequest {
  Tokens prompt;
  Params params;
  bool reasoning_is_parsed = false;
  std::vector<Tokens> known_tokens;
  std::vector<std::shared_ptr<const model::MediaChunk>> media;
  std::string tenant;

  /// Pins it, and moves its two halves to `start`.
  template <class Start>
  auto pin_and(const engine::Admission& admission, const Start& start) {
    admission.pin(params);
    return start(PinnedRequest{std::move(prompt), std::move(params), reasoning_is_parsed},
                 engine::Submission{std::move(known_tokens), std::move(media), std::move(tenant)});
  }
};

inline Stream submit(engine::Generator& generator, TestRequest request) {
  return entry_point([&] {
    return request.pin_and(generator.admission(),
                           std::bind_front(&engine::Generator::submit, &generator));
  });
}

/// A runner's adapters, none of which applies by default. Their digests are in the order of the
/// ids.
inline engine::Adapters adapters_of(const model::Runner& runner) {
  std::vector<std::string> digests(runner.caps().adapters);
  for (std::size_t id = 0; id < digests.size(); ++id) digests[id] = std::to_string(id);
  return {std::move(digests), {}};
}

/// The step loop without its thread, so that a test decides what happens between any two steps.
class Rig {
 public:
  Rig(model::Runner& runner, const tokenizer::Tokenizer& tokenizer,
      const engine::Options& options = {}, drafting::Drafter* drafter = nullptr)
      : admission_(runner.caps(), tokenizer, adapters_of(runner)),
        loop_(runner, drafter, options) {}

  Stream submit(TestRequest request);
  void step(int count = 1);
  /// Steps until it is idle, then writes what the cache folder lacks.
  void finish();
  Result run(TestRequest request);
  Completion complete(Tokens prompt, Params params);

  engine::StateStore& store() { return loop_.store(); }
  std::size_t release_memory() { return loop_.release_memory(); }
  std::uint64_t compared_tokens() { return loop_.compared_tokens(); }
  Status status();

 private:
  engine::Admission admission_;
  engine::StepLoop loop_;
};

/// Tests on a toy model, whose vocabulary has every byte and a few longer tokens.
class ToyTest : public ::testing::Test {
 protected:
  ToyTest();

  Token id(std::string_view piece) const;
  /// The model will answer the prompt with these tokens, and then end.
  void script(const std::vector<std::string>& pieces);

  const tokenizer::Tokenizer tokenizer;
  ToyRunner runner;
  Tokens prompt;
};

/// A random model with one kind of state, and a tokenizer that fits it: the letters a to p, space,
/// newline, pairs of letters, <think>, </think>, <|end|> and <|turn|>.
struct Subject : RandomModel {
  Subject(std::uint64_t seed, StateKind kind, int adapters = 0);

  Token id(std::string_view piece) const { return tokenizer.find(piece).value(); }
  /// For runners made from now on.
  void set_context(int length);
  /// Without special tokens.
  Tokens draw_text(int count);
  /// <|turn|>, then a text.
  Tokens draw_message(int count);

  tokenizer::Tokenizer tokenizer;
};

/// Tests on each kind of state.
class EachState : public ::testing::TestWithParam<StateKind> {};

/// The answer of a fresh engine with no cache.
Completion cold_answer(model::Runner& runner, const tokenizer::Tokenizer& tokenizer, Tokens prompt,
                       Params params);

/// Equal tokens, text, markers, ending and probabilities, which are compared exactly.
::testing::AssertionResult same_answer(const Completion& found, const Completion& expected);

/// Settings under which an answer has just `count` tokens and shows the model's logits.
Params exactly(int count, std::int64_t seed = 1);

Tokens operator+(Tokens first, std::span<const Token> second);
Tokens first(std::span<const Token> tokens, std::size_t count);
/// `start`, `start + 1` and so on, wrapping at 100.
Tokens counting(int count, int start = 0);

}  // namespace lockstep::testing
