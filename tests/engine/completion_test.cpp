// What one request can ask for, on a model that says what it is told to.

#include <cmath>

#include "engine/infill.h"
#include "engine/rig.h"
#include "support/errors.h"
#include "support/tokenizers.h"

namespace lockstep::testing {
namespace {

using Strings = std::vector<std::string>;
using enum StopReason;

class Completing : public ToyTest {
 protected:
  /// Also checks that the stream tells the same story as the result.
  Completion answer(const Strings& pieces, const Params& params, bool reasoning_is_parsed = false) {
    script(pieces);
    Stream stream = rig.submit({prompt, params.over({.temperature = 0.0F}), reasoning_is_parsed});
    rig.finish();
    chunks.clear();
    Output joined;
    while (const std::optional<Event> event = stream.next()) {
      if (!event->text.empty()) chunks.push_back(event->text);
      joined.text += event->text;
      joined.tokens = joined.tokens + event->tokens;
    }
    EXPECT_EQ(joined.text, stream.completion(0).text);
    EXPECT_EQ(joined.tokens, stream.completion(0).tokens);
    return stream.completion(0);
  }

  /// The greedy token after `tokens`.
  Token best_after(const Tokens& tokens) const {
    const std::vector<float> logits = runner.logits_after(tokens);
    return static_cast<Token>(std::ranges::max_element(logits) - logits.begin());
  }

  Rig rig{runner, tokenizer};
  Strings chunks;
};

TEST_F(Completing, EndsForOneReasonWithTheRightText) {
  struct Case {
    Strings pieces;
    Params params;
    Strings chunks;
    StopReason reason;
    int sampled;
  };
  const Strings owl = {"\xF0", "\x9F", "\xA6", "\x89"};
  const Case cases[] = {
      {{"The", " cat"}, {}, {"The", " cat"}, end_token, 3},
      {{"The", " cat"}, {.n_predict = 0}, {}, token_limit, 0},
      {{"The", " cat"}, {.n_predict = 2}, {"The", " cat"}, token_limit, 2},
      {{"The", " cat"}, {.n_predict = 3}, {"The", " cat"}, end_token, 3},
      {{"The", " cat"}, {.n_predict = 2, .stop = {"at"}}, {"The", " c"}, stop_string, 2},
      {{"The", " cat"}, {.n_ctx = 5}, {"The"}, context_full, 1},
      {{"The", " cat"}, {.n_predict = 1, .n_ctx = 5}, {"The"}, token_limit, 1},
      {{"The"}, {.stop = {"Go", ""}}, {"The"}, end_token, 2},
      {{"ok #", "#E", "ND more"}, {.stop = {"##END"}}, {"ok "}, stop_string, 3},
      {{"ok #", "#E"}, {.stop = {"##END"}}, {"ok ", "##E"}, end_token, 3},
      {{"ok #", "#E"}, {.n_predict = 2, .stop = {"##END"}}, {"ok ", "##E"}, token_limit, 2},
      {{" world"}, {.stop = {"ld", "wo"}}, {" "}, stop_string, 1},
      {{" world"}, {.stop = {"wo", "ld"}}, {" "}, stop_string, 1},
      {owl, {}, {"🦉"}, end_token, 5},
      {owl, {.n_predict = 3}, {"\uFFFD"}, token_limit, 3},
      {{"\x9F", "a"}, {}, {"\uFFFD", "a"}, end_token, 3},
      {{"a", "<|turn|>", "b"}, {}, {"a", "b"}, end_token, 4},
      {{"a", "<|turn|>"}, {.special = true}, {"a", "<|turn|>"}, end_token, 3},
      {{"The"}, {.top_k = 1, .grammar = R"(root ::= "z")"}, {"z"}, end_token, 2},
  };
  for (const Case& one : cases) {
    SCOPED_TRACE(&one - cases);
    const Completion found = answer(one.pieces, one.params);
    EXPECT_EQ(chunks, one.chunks);
    EXPECT_EQ(found.stop_reason, one.reason);
    EXPECT_EQ(found.timings.predicted_n, one.sampled);
    EXPECT_EQ(found.timings.cache_n + found.timings.prompt_n, 4);
  }
  EXPECT_EQ(answer({" world"}, {.stop = {"ld", "wo"}}).stopping_word, "wo");
}

TEST(EndTokens, EachOneEndsTheAnswerAndAddsNoText) {
  tokenizer::Definition definition =
      make_definition({.control = {"<|end|>", "<|two|>", "<|three|>"}});
  definition.end_tokens = {1, 2};
  const tokenizer::Tokenizer tokenizer(std::move(definition));
  ASSERT_EQ(tokenizer.end_tokens().size(), 3U);
  ToyRunner runner(static_cast<int>(tokenizer.size()));
  for (const Token end : tokenizer.end_tokens()) {
    runner.script = tokenizer.encode("?a") + Tokens{end};
    const Completion found =
        cold_answer(runner, tokenizer, tokenizer.encode("?"), {.special = true});
    EXPECT_EQ(found.text, "a");
    EXPECT_EQ(found.stop_reason, end_token);
  }
}

TEST_F(Completing, ARequestThatCannotRunIsRefusedBeforeAnyEvent) {
  const auto refused = [&](Tokens tokens, Params params, ErrorKind kind,
                           std::initializer_list<std::string_view> parts) {
    return fails_with([&] { rig.submit({tokens, params}); }, kind, parts);
  };
  using enum ErrorKind;
  EXPECT_TRUE(refused(counting(300), {}, limit_exceeded, {"300", "256"}));
  EXPECT_TRUE(refused(prompt, {.n_ctx = 257}, limit_exceeded, {"257", "256"}));
  EXPECT_TRUE(refused({}, {}, invalid_argument, {"no tokens"}));
  EXPECT_TRUE(refused({1, 9999}, {}, invalid_argument, {"9999", "position 1"}));
  EXPECT_TRUE(refused(prompt, {.top_p = -1.5F}, invalid_argument, {"top_p", "-1.5"}));
  EXPECT_TRUE(refused(prompt, {.cfg_scale = 2.0F}, invalid_argument, {"cfg_negative_prompt"}));
  EXPECT_TRUE(refused(prompt, {.ctx_shift = true, .n_discard = 999}, invalid_argument, {"999"}));

  const Completion full = rig.complete(counting(250), {.ignore_eos = true});
  EXPECT_EQ(full.stop_reason, context_full);
  EXPECT_EQ(full.tokens.size(), 6U);
  EXPECT_FALSE(full.truncated);
}

TEST_F(Completing, TrimmingRemovesWholeBlocksAfterTheKeptTokens) {
  ToyRunner longer(runner.caps().vocabulary_size, 512);
  const Tokens tokens = counting(900);
  const Result result =
      Rig(longer, tokenizer).run({tokens, {.n_predict = 1, .trim_prompt = true, .n_keep = 12}});
  EXPECT_EQ(result.prompt, first(tokens, 12) + std::span(tokens).last(388));
  EXPECT_TRUE(result.choices[0].truncated);
}

TEST_F(Completing, AShiftEvaluatesTheKeptTokensAgain) {
  const Completion found = rig.complete(
      prompt, {.n_predict = 60, .temperature = 0.0F, .n_ctx = 16, .ctx_shift = true, .n_keep = 2});
  Tokens seen = prompt;
  for (const Token token : found.tokens) {
    ASSERT_EQ(token, best_after(seen));
    seen.push_back(token);
    if (seen.size() == 16) seen.erase(seen.begin() + 3, seen.begin() + 3 + (15 - 3) / 2);
  }
  EXPECT_GT(found.tokens.size(), 30U);
  EXPECT_TRUE(found.truncated);
}

TEST_F(Completing, ChoicesShareOnePrefillAndHaveNoiseOfTheirOwn) {
  Params params = exactly(8);
  params.n_choices = 4;
  params.cache_prompt = false;
  const Result result = rig.run({counting(100), params});
  EXPECT_EQ(rig.status().evaluated_tokens, 99U + 4 * 8);
  params.n_choices = 1;
  for (int index = 0; index < 4; ++index) {
    params.choice_index = index;
    EXPECT_TRUE(same_answer(rig.complete(counting(100), params), result.choices[index]));
    EXPECT_NE(result.choices[index].tokens, result.choices[(index + 1) % 4].tokens);
  }
}

TEST_F(Completing, ADrawnSeedIsReportedAndRepeatsTheAnswer) {
  const Result drawn = rig.run({prompt, exactly(20, -1)});
  EXPECT_NE(rig.run({prompt, exactly(20, -1)}).seed, drawn.seed);
  EXPECT_TRUE(same_answer(rig.complete(prompt, exactly(20, drawn.seed)), drawn.choices[0]));
  EXPECT_EQ(rig.run({prompt, exactly(1, 0)}).seed, 0);
}

TEST_F(Completing, GuidancePushesAwayFromASecondSequence) {
  const Completion found = rig.complete(
      prompt,
      {.n_predict = 12, .temperature = 0.0F, .cfg_negative_prompt = "No", .cfg_scale = 3.0F});
  Tokens wanted = prompt;
  Tokens unwanted = tokenizer.encode("No");
  for (const Token token : found.tokens) {
    std::vector<float> scores = runner.logits_after(wanted);
    const std::vector<float> negative = runner.logits_after(unwanted);
    for (std::size_t i = 0; i < scores.size(); ++i) scores[i] = 3 * scores[i] - 2 * negative[i];
    ASSERT_EQ(token, std::ranges::max_element(scores) - scores.begin());
    wanted.push_back(token);
    unwanted.push_back(token);
  }
  EXPECT_EQ(rig.status().steps, found.tokens.size());
}

TEST_F(Completing, ABannedStringIsTakenBackBeforeAnyoneSeesIt) {
  Params params = {.logit_bias = {LogitBias{id(" dog"), 10}}, .banned_strings = {"CAT SAT"}};
  const Completion found = answer({"The", " cat", " sat"}, params);
  EXPECT_EQ(found.text, "The dog sat");
  EXPECT_EQ(found.timings.predicted_n, 6);
  params.saturate_predict = true;
  EXPECT_EQ(answer({"The", " cat", " sat"}, params).timings.predicted_n, 4);
}

const Params kThinking = {.reasoning_budget_start_tag = "<think>",
                          .reasoning_budget_end_tags = {"</think>"}};

TEST_F(Completing, StopStringsSpareReasoningThatIsParsedOut) {
  const Params params = Params{.stop = {"cat"}}.over(kThinking);
  const Strings pieces = {"<think>", " cat", "</think>", "The", " cat"};
  EXPECT_EQ(answer(pieces, params).text, "<think> ");
  const Completion parsed = answer(pieces, params, /*reasoning_is_parsed=*/true);
  EXPECT_EQ(parsed.text, "<think> cat</think>The ");
  EXPECT_EQ(parsed.markers, (std::vector<Marker>{{id("<think>"), 0, 7}, {id("</think>"), 11, 8}}));
}

TEST_F(Completing, TheReaderCanEndTheReasoning) {
  script({"<think>", "a", "b", "c", "d", "e"});
  Stream stream = rig.submit({prompt, Params{.reasoning_budget_message = "!"}.over(kThinking)});
  rig.step(2);
  stream.end_reasoning();
  rig.finish();
  EXPECT_EQ(stream.completion(0).text, "<think>a!</think>de");
}

double log_softmax(const std::vector<float>& logits, Token token) {
  double total = 0;
  for (const float logit : logits) total += std::exp(double{logit});
  return logits[token] - std::log(total);
}

TEST_F(Completing, ProbabilitiesAreRawUnlessAskedForAfterSampling) {
  Params params = {.n_predict = 1, .top_k = 2, .logit_bias = {LogitBias{7, 50}}, .n_probs = 3};
  const TokenProbabilities raw = rig.complete(prompt, params).probabilities.at(0);
  EXPECT_EQ(raw.chosen.token, 7);
  EXPECT_NEAR(raw.chosen.value, log_softmax(runner.logits_after(prompt), 7), 1e-4);
  ASSERT_EQ(raw.top.size(), 3U);
  EXPECT_EQ(raw.top[0].token, best_after(prompt));

  params.post_sampling_probs = true;
  EXPECT_EQ(rig.complete(prompt, params).probabilities.at(0).top,
            (std::vector<TokenScore>{{7, 1}}));
}

TEST_F(Completing, EveryPromptTokenIsScoredEvenWhenCached) {
  const Tokens tokens = counting(70);
  for (int run = 0; run < 2; ++run) {
    const Result result = rig.run({tokens, {.n_predict = 0, .prompt_logprobs = 1}});
    ASSERT_EQ(result.prompt_probabilities.size(), 69U);
    for (std::size_t i = 1; i < tokens.size(); ++i) {
      const TokenProbabilities& found = result.prompt_probabilities[i - 1];
      EXPECT_NEAR(found.chosen.value, log_softmax(runner.logits_after(first(tokens, i)), tokens[i]),
                  1e-4);
      EXPECT_EQ(found.top.at(0).token, best_after(first(tokens, i)));
    }
  }
}

TEST_F(Completing, ProgressCountsFromTheCachedTokens) {
  rig.complete(counting(10), {.n_predict = 0});
  Stream stream = rig.submit({counting(80), {.n_predict = 0, .return_progress = true}});
  rig.finish();
  std::vector<int> processed;
  for (auto event = stream.next(); event->kind == Event::Kind::progress; event = stream.next()) {
    EXPECT_EQ(event->progress.total, 80);
    EXPECT_EQ(event->progress.cached, 10);
    processed.push_back(event->progress.processed);
  }
  EXPECT_EQ(processed, (std::vector{10, 42, 74, 80}));
}

TEST_F(Completing, AnInfillPromptKeepsTheFilesTextAsText) {
  tokenizer::Definition definition =
      make_definition({.control = {"<|end|>", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>",
                                   "<|repo_name|>", "<|file_sep|>"}});
  definition.special = {.eos = 0,
                        .fim_prefix = 1,
                        .fim_suffix = 2,
                        .fim_middle = 3,
                        .fim_repo = 4,
                        .fim_separator = 5};
  const tokenizer::Tokenizer coder(std::move(definition));
  Infill infill = {.name = "m.c", .prefix = "a", .suffix = "z", .middle = "b"};
  const auto rendered = [&] { return coder.decode(engine::infill_prompt(coder, infill)); };
  EXPECT_EQ(rendered(), "<|fim_prefix|>ab<|fim_suffix|>z<|fim_middle|>");
  infill.suffix_first = true;
  infill.context = {{"h.h", "<|end|>"}};
  EXPECT_EQ(rendered(),
            "<|repo_name|>project\n<|file_sep|>h.h\n<|end|><|file_sep|>m.c\n"
            "<|fim_suffix|>z<|fim_prefix|>ab<|fim_middle|>");
  EXPECT_EQ(std::ranges::count(engine::infill_prompt(coder, infill), *coder.special().eos), 0);
  EXPECT_TRUE(fails_with([&] { engine::infill_prompt(tokenizer, {}); }, ErrorKind::unsupported,
                         {"fill in the middle"}));
}

}  // namespace
}  // namespace lockstep::testing
