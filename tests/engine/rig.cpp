#include "engine/rig.h"

#include "support/tokenizers.h"

namespace lockstep::testing {
namespace {

constexpr int kLetters = 16;
constexpr int kSpecialTokens = 4;

tokenizer::Tokenizer letter_tokenizer(int size) {
  const auto letter = [](int index) { return static_cast<char>('a' + index % kLetters); };
  TokenizerPieces vocabulary = {.pieces = {" ", "\n"},
                                .user_defined = {"<think>", "</think>"},
                                .control = {"<|end|>", "<|turn|>"},
                                .bytes = false};
  for (int i = 0; std::ssize(vocabulary.pieces) < size - kSpecialTokens; ++i) {
    vocabulary.pieces.push_back(i < kLetters ? std::string{letter(i)}
                                             : std::string{letter(i / kLetters - 1), letter(i)});
  }
  return make_tokenizer(vocabulary);
}

tokenizer::Tokenizer toy_tokenizer() {
  return make_tokenizer(
      {.pieces = {"ok #", "#E", "ND more", " world", "The", " cat", " dog", " sat", "zq"},
       .user_defined = {"<think>", "</think>"},
       .control = {"<|end|>", "<|turn|>"}});
}

std::string state_kind_name(const ::testing::TestParamInfo<StateKind>& info) {
  if (info.param == StateKind::attention) return "attention";
  return info.param == StateKind::window ? "window" : "recurrent";
}

}  // namespace

INSTANTIATE_TEST_SUITE_P(, EachState,
                         ::testing::Values(StateKind::attention, StateKind::window,
                                           StateKind::recurrent),
                         state_kind_name);

Stream Rig::submit(TestRequest request) {
  engine::Choices choices =
      request.pin_and(admission_, std::bind_front(&engine::Admission::admit, &admission_));
  Stream stream(choices.front()->job().channel);
  loop_.add(std::move(choices));
  return stream;
}

void Rig::step(int count) {
  for (int i = 0; i < count; ++i) loop_.step();
}

void Rig::finish() {
  for (int steps = 0; !loop_.idle(); ++steps) {
    if (steps > 100'000) throw std::logic_error("the step loop makes no progress");
    loop_.step();
  }
  while (store().has_unsaved()) store().save_one();
}

Result Rig::run(TestRequest request) {
  const Stream stream = submit(std::move(request));
  finish();
  return stream.result();
}

Completion Rig::complete(Tokens prompt, Params params) {
  return run({std::move(prompt), std::move(params)}).choices.front();
}

Status Rig::status() {
  loop_.refresh();
  return loop_.status();
}

ToyTest::ToyTest()
    : tokenizer(toy_tokenizer()),
      runner(static_cast<int>(tokenizer.size())),
      prompt(tokenizer.encode("Go: ")) {}

Token ToyTest::id(std::string_view piece) const {
  return tokenizer
      .find(piece.size() == 1 ? tokenizer::byte_spelling(piece[0] & 0xFF) : std::string(piece))
      .value();
}

void ToyTest::script(const std::vector<std::string>& pieces) {
  runner.script = prompt;
  for (const std::string& piece : pieces) runner.script.push_back(id(piece));
  runner.script.push_back(id("<|end|>"));
}

Subject::Subject(std::uint64_t seed, StateKind kind, int adapters)
    : RandomModel(seed, kind, WeightTypes::any, std::nullopt, adapters),
      tokenizer(letter_tokenizer(blueprint.vocabulary_size)) {}

void Subject::set_context(int length) {
  blueprint.position_embedding = {};
  options.context_length = length;
}

Tokens Subject::draw_text(int count) {
  Tokens tokens(count);
  for (Token& token : tokens) {
    token = draws.between(2, blueprint.vocabulary_size - kSpecialTokens - 1);
  }
  return tokens;
}

Tokens Subject::draw_message(int count) { return Tokens{id("<|turn|>")} + draw_text(count); }

Completion cold_answer(model::Runner& runner, const tokenizer::Tokenizer& tokenizer, Tokens prompt,
                       Params params) {
  return Rig(runner, tokenizer, {.cache_bytes = 0}).complete(std::move(prompt), std::move(params));
}

::testing::AssertionResult same_answer(const Completion& found, const Completion& expected) {
  if (found.tokens != expected.tokens) {
    return ::testing::AssertionFailure() << "tokens " << ::testing::PrintToString(found.tokens)
                                         << ", not " << ::testing::PrintToString(expected.tokens);
  }
  const std::pair<const char*, bool> checks[] = {
      {"probabilities", found.probabilities == expected.probabilities},
      {"hidden states", found.hidden_states == expected.hidden_states},
      {"text", found.text == expected.text},
      {"markers", found.markers == expected.markers},
      {"stop reason", found.stop_reason == expected.stop_reason},
      {"stopping word", found.stopping_word == expected.stopping_word},
      {"truncation", found.truncated == expected.truncated},
      {"count", found.timings.predicted_n == expected.timings.predicted_n}};
  for (const auto& [name, same] : checks) {
    if (!same) return ::testing::AssertionFailure() << "they differ in " << name;
  }
  return ::testing::AssertionSuccess();
}

Params exactly(int count, std::int64_t seed) {
  return {.n_predict = count, .ignore_eos = true, .seed = seed, .n_probs = 3};
}

Tokens operator+(Tokens first, std::span<const Token> second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Tokens first(std::span<const Token> tokens, std::size_t count) {
  return Tokens() + tokens.first(count);
}

Tokens counting(int count, int start) {
  Tokens tokens(count);
  for (Token& token : tokens) token = start++ % 100;
  return tokens;
}

}  // namespace lockstep::testing
