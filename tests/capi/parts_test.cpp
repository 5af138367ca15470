// Tokenizers, embeddings, samplers, constraints, branches and the MTP head.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <fstream>
#include <map>
#include <utility>

#include "capi/client.h"
#include "formats/json_file.h"
#include "formats/safetensors.h"
#include "formats/transform.h"

namespace lockstep::testing {
namespace {

constexpr std::size_t kTinyVocabulary = 280;
constexpr lockstep_token kTinyEnd = 2;

HeldTokenizer load_tokenizer(std::string_view name) {
  return HeldTokenizer(lockstep_tokenizer_load(fixture(name).string().c_str(), nullptr, nullptr));
}

TEST(Tokenize, AgreesWithTheReference) {
  const HeldTokenizer tokenizer = load_tokenizer("tokenizers/gpt2");
  std::ifstream cases(fixture("tokenizers/gpt2/cases.jsonl"));
  int count = 0;
  for (std::string line; std::getline(cases, line); ++count) {
    const Json expected = Json::parse(line);
    const Tokens tokens = encode(tokenizer, expected["text"].get<std::string>(),
                                 LOCKSTEP_ADD_SPECIAL | LOCKSTEP_PARSE_SPECIAL);
    EXPECT_EQ(expected["ids"], tokens);
    char* text = nullptr;
    std::size_t size = 0;
    check(lockstep_tokenizer_decode(tokenizer, tokens.data(), tokens.size(),
                                    LOCKSTEP_RENDER_SPECIAL, &text, &size));
    EXPECT_EQ(expected["decoded"], std::string(text, size));
    lockstep_free(text);
  }
  EXPECT_GT(count, 10);
}

TEST(Tokenize, ControlTokensAreParsedOnlyOnRequest) {
  const HeldTokenizer tokenizer(lockstep_engine_tokenizer(load_tiny()));
  EXPECT_EQ(encode(tokenizer, "<|im_end|>", LOCKSTEP_PARSE_SPECIAL), Tokens{kTinyEnd});
  EXPECT_GT(encode(tokenizer, "<|im_end|>").size(), 1U);
  EXPECT_EQ(json_of(lockstep_tokenizer_info, tokenizer)["control_tokens"], (Tokens{0, 1, 2}));
}

TEST(Embed, AgreesWithTheReference) {
  const Json reference = read_json_file(fixture("embedders/tiny.json"));
  const Json& expected = reference["embeddings"]["bert"];
  const HeldEmbedder embedder(lockstep_embedder_load(
      options_for("embedders/bert", {{"quant", "none"}}).c_str(), nullptr, nullptr));
  const HeldTokenizer tokenizer(lockstep_embedder_tokenizer(embedder));
  const Tokens third = encode(tokenizer, "a", LOCKSTEP_ADD_SPECIAL);
  const Json request = {{"input", {reference["texts"][0], reference["texts"][1], third}},
                        {"normalize", -1}};
  float* values = nullptr;
  std::size_t rows = 0;
  std::size_t width = 0;
  const Json items = json_of(lockstep_embedder_embed, embedder, request.dump().c_str(), nullptr,
                             nullptr, &values, &rows, &width);
  ASSERT_EQ(rows, 3U);
  ASSERT_EQ(json_of(lockstep_embedder_info, embedder)["width"], width);
  for (std::size_t i = 0; i < rows * width; ++i) {
    EXPECT_NEAR(values[i], expected["mean"][i / width][i % width].get<float>(), 0.005);
  }
  EXPECT_EQ(items[1]["tokens"], expected["tokens"][1]);
  lockstep_free(values);
}

TEST(Rerank, AgreesWithTheReference) {
  const Json reference = read_json_file(fixture("embedders/tiny.json"));
  const HeldEmbedder reranker(lockstep_embedder_load(
      options_for("embedders/bert-classifier", {{"quant", "none"}, {"pooling", "rank"}}).c_str(),
      nullptr, nullptr));
  const Json request = {{"query", reference["query"]}, {"documents", reference["documents"]}};
  const Json ranking =
      json_of(lockstep_embedder_rerank, reranker, request.dump().c_str(), nullptr, nullptr);
  ASSERT_EQ(ranking.size(), 4U);
  EXPECT_EQ(ranking[0]["index"], 3);
  for (const Json& ranked : ranking) {
    EXPECT_NEAR(ranked["score"].get<float>(),
                reference["scores"]["bert-classifier"][ranked["index"].get<int>()].get<float>(),
                0.005);
  }
}

lockstep_token pick(lockstep_sampler* sampler, const float* logits) {
  lockstep_token token = -1;
  check(lockstep_sampler_sample(sampler, logits, nullptr, kTinyVocabulary, &token));
  return token;
}

TEST(Sample, ALazyGrammarStartsAtALiteralWordOrAToken) {
  const HeldTokenizer tokenizer = load_tokenizer("models/llama");
  const char* params =
      R"({"temperature": 0, "grammar": "root ::= (\"a.c\" | \"(\" | \"#\") \"!\""})";
  const char* words[] = {nullptr, "", "a.c", "("};
  const lockstep_token hash = encode(tokenizer, "#")[0];
  const HeldSampler fresh(
      lockstep_sampler_create_lazy(tokenizer, params, nullptr, 0, words, 4, &hash, 1));
  const lockstep_token favourite = encode(tokenizer, "z")[0];
  std::vector<float> logits(kTinyVocabulary);
  logits[favourite] = 9;
  const auto pick_after = [&](std::string_view text) {
    const HeldSampler sampler(lockstep_sampler_clone(fresh));
    for (const lockstep_token token : encode(tokenizer, text)) {
      check(lockstep_sampler_accept(sampler, token));
    }
    return pick(sampler, logits.data());
  };
  EXPECT_EQ(pick_after("xabc"), favourite);
  for (const char* text : {"xa.c", "x(", "x#"}) {
    EXPECT_EQ(pick_after(text), encode(tokenizer, "!")[0]) << text;
  }
}

TEST(Sample, AcceptsAPaddingTokenBeforeItHasSeenLogits) {
  const HeldSampler sampler(
      lockstep_sampler_create(load_tokenizer("models/llama"), R"({"seed": 1})", nullptr, 0));
  constexpr lockstep_token kPadding = kTinyVocabulary - 1;  // The tokenizer ends before it.
  check(lockstep_sampler_accept(sampler, kPadding));
  EXPECT_TRUE(rejected(lockstep_sampler_accept(sampler, kPadding + 1), "from 0 to 279"));
}

TEST(Sample, RewindsReseedsAndListsItsCandidates) {
  const HeldSampler sampler(lockstep_sampler_create(
      load_tokenizer("models/llama"), R"({"temperature": 1, "top_k": 2, "seed": 1})", nullptr, 0));
  std::vector<float> logits(kTinyVocabulary, -20);
  logits[7] = 0;
  logits[9] = std::log(3.0F);
  pick(sampler, logits.data());
  lockstep_candidate candidates[3];
  std::size_t count = 0;
  check(lockstep_sampler_candidates(sampler, candidates, 3, &count));
  ASSERT_EQ(count, 2U);
  EXPECT_EQ(candidates[0].token, 9);
  EXPECT_NEAR(candidates[0].probability, 0.75, 1e-6);

  for (const lockstep_token token : {7, 9, 7}) check(lockstep_sampler_accept(sampler, token));
  check(lockstep_sampler_rewind(sampler, 1));
  check(lockstep_sampler_reseed(sampler, 8));
  const Json info = json_of(lockstep_sampler_info, sampler);
  EXPECT_EQ(info["tokens"], (Tokens{7, 9}));
  EXPECT_EQ(info["seed"], 8);
  check(lockstep_sampler_reset(sampler));
  EXPECT_EQ(json_of(lockstep_sampler_info, sampler)["tokens"], Tokens{});
}

lockstep_branch root_with(lockstep_branches* set, const Tokens& tokens) {
  lockstep_branch root = 0;
  check(lockstep_branch_create(set, &root));
  check(lockstep_branch_decode(set, root, tokens.data(), tokens.size()));
  return root;
}

const float* logits_of(lockstep_branches* set, lockstep_branch branch) {
  const float* logits = nullptr;
  std::size_t count = 0;
  check(lockstep_branch_logits(set, branch, &logits, &count));
  EXPECT_EQ(count, kTinyVocabulary);
  return logits;
}

TEST(Decode, GivesTheLogitsOfTransformers) {
  std::map<std::string, std::vector<float>> reference;
  for (const auto& tensor :
       formats::read_safetensors(fixture("logits/llama.safetensors")).tensors) {
    reference[tensor.name] = formats::to_floats(tensor);
  }
  const HeldBranches set(lockstep_branches_create(load_tiny({{"quant", "none"}})));
  const lockstep_branch root =
      root_with(set, {reference["tokens"].begin(), reference["tokens"].end()});
  for (std::size_t row = reference["positions"].size(); row-- > 0;) {
    check(lockstep_branch_rewind(set, root,
                                 static_cast<std::size_t>(reference["positions"][row]) + 1));
    const float* logits = logits_of(set, root);
    for (std::size_t i = 0; i < kTinyVocabulary; ++i) {
      ASSERT_NEAR(logits[i], reference["logits"][row * kTinyVocabulary + i], 0.01);
    }
  }
}

TEST(Decode, BranchesAndALoneSamplerGiveTheTokensOfARequest) {
  const HeldEngine engine = load_tiny();
  const Tokens prompt = {40, 50, 60};
  const Json request = short_request({{"prompt", prompt}});
  const Json expected = generate(engine, short_request({{"prompt", prompt}, {"n", 2}}));
  const HeldSampler sampler(lockstep_engine_sampler(engine, request.dump().c_str()));
  const HeldBranches set(lockstep_branches_create(engine));
  const lockstep_branch root = root_with(set, prompt);
  check(lockstep_branch_start_sampling(set, root, R"({"seed": 5, "ignore_eos": true})", nullptr));
  lockstep_branch forks[2];
  for (const int choice : {0, 1}) check(lockstep_branch_fork(set, root, choice, &forks[choice]));

  for (int step = 0; step < 12; ++step) {
    lockstep_token next[2];
    for (const int choice : {0, 1}) {
      check(lockstep_branch_sample(set, forks[choice], &next[choice]));
      ASSERT_EQ(expected[choice]["tokens"][step], next[choice]);
    }
    ASSERT_EQ(pick(sampler, logits_of(set, forks[0])), next[0]);
    check(lockstep_sampler_accept(sampler, next[0]));
    check(lockstep_branches_decode(set, forks, nullptr, 2, next));
  }
  EXPECT_EQ(json_of(lockstep_branch_info, set, root)["children"], Json({forks[0], forks[1]}));
  EXPECT_TRUE(rejected(lockstep_branch_prune(set, root), "child"));
  check(lockstep_branch_retain(set, forks[1]));
  float logprob = 0;
  EXPECT_TRUE(failed(lockstep_branch_logprob(set, root, 3, &logprob), LOCKSTEP_EXCEPTION,
                     "not_found", "pruned"));
  check(lockstep_branch_logprob(set, forks[1], 3, &logprob));
  EXPECT_LT(logprob, 0);
}

TEST(Decode, ALoneSamplerChecksADraftAndShowsItsCandidates) {
  const HeldEngine engine = load_tiny();
  const Tokens prompt = {40, 50, 60};
  const Json request =
      short_request({{"prompt", prompt}, {"mirostat", 2}, {"logit_bias", {{7, 0.5}}}});
  const Tokens answer = generate(engine, request)["tokens"];
  const HeldSampler sampler(lockstep_engine_sampler(engine, request.dump().c_str()));
  const HeldBranches set(lockstep_branches_create(engine));
  const lockstep_branch branch = root_with(set, prompt);
  std::vector<float> rows;
  for (const lockstep_token token : answer) {
    const float* logits = nullptr;
    size_t size = 0;
    check(lockstep_branch_logits(set, branch, &logits, &size));
    rows.insert(rows.end(), logits, logits + size);
    check(lockstep_branch_decode(set, branch, &token, 1));
  }
  const size_t width = rows.size() / answer.size();

  std::vector<lockstep_candidate> candidates(width);
  size_t count = 0;
  check(lockstep_sampler_candidates_before_stages(sampler, rows.data(), nullptr, width,
                                                  candidates.data(), width, &count));
  EXPECT_GT(count, width - 4);  // All but the end tokens, which the request ignores.
  for (const lockstep_candidate& one : std::span(candidates).first(count)) {
    EXPECT_EQ(one.logit, rows[one.token] + (one.token == 7 ? 0.5F : 0));
  }

  const auto picks_from = [&](size_t row, const Tokens& draft) {
    Tokens picks(draft.size() + 1);
    lockstep_sampler_check_draft(sampler, draft.data(), draft.size(), &rows[row * width], nullptr,
                                 width, picks.data(), &count);
    picks.resize(count);
    return picks;
  };
  const auto part = [&](int begin, int end) {
    return Tokens(answer.begin() + begin, answer.begin() + end);
  };
  EXPECT_EQ(picks_from(0, {answer[0], answer[1] ^ 1, answer[2]}), part(0, 2));
  const float kept = std::exchange(rows[4 * width], NAN);
  EXPECT_EQ(picks_from(2, part(2, 11)), Tokens());
  rows[4 * width] = kept;
  EXPECT_EQ(picks_from(2, part(2, 11)), part(2, 12));
  double entropy = 0;
  EXPECT_TRUE(refused(lockstep_branch_entropy(set, branch, 3, &entropy), "distribution"));
}

TEST(Decode, EachBranchTakesItsOwnRun) {
  const HeldBranches set(lockstep_branches_create(load_tiny()));
  const lockstep_branch roots[] = {root_with(set, {3}), root_with(set, {4}), root_with(set, {5})};
  const std::size_t lengths[] = {2, 0, 1};
  const lockstep_token runs[] = {6, 7, 8};
  check(lockstep_branches_decode(set, roots, lengths, 3, runs));
  std::vector<Tokens> held;
  for (const lockstep_branch root : roots) {
    const lockstep_token* tokens = nullptr;
    std::size_t count = 0;
    check(lockstep_branch_tokens(set, root, &tokens, &count));
    held.emplace_back(tokens, tokens + count);
    check(lockstep_branch_prune_subtree(set, root));
  }
  EXPECT_EQ(held, (std::vector<Tokens>{{3, 6, 7}, {4}, {5, 8}}));
}

TEST(Mtp, ASpeculationLoopGivesTheGreedyTokens) {
  const HeldEngine engine = load_tiny({{"model", fixture("models/qwen35").string()}});
  const Tokens prompt = {40, 50, 60};
  const Json request =
      short_request({{"prompt", prompt}, {"temperature", 0}, {"ignore_eos", false}});
  const Tokens expected = generate(engine, request)["tokens"];
  const HeldMtp session(lockstep_mtp_create(engine, R"({"n_max": 2})"));
  const auto best_of = [&](std::size_t row) {
    const float* logits = nullptr;
    std::size_t count = 0;
    check(lockstep_mtp_logits(session, row, &logits, &count));
    return static_cast<lockstep_token>(std::max_element(logits, logits + count) - logits);
  };
  check(lockstep_mtp_begin(session, prompt.data(), prompt.size()));
  lockstep_token step[3] = {best_of(0)};
  std::size_t drafted = 0;
  EXPECT_EQ(lockstep_mtp_draft(session, step[0], &step[1], 1, &drafted),
            LOCKSTEP_ALLOCATION_FAILED);
  for (std::size_t round = 0; round < expected.size(); ++round) {
    check(lockstep_mtp_draft(session, step[0], &step[1], 2, &drafted));
    ASSERT_EQ(drafted, 2U);
    check(lockstep_mtp_process(session, step, 3));
    std::size_t accepted = 0;
    while (accepted < drafted && best_of(accepted) == step[accepted + 1]) ++accepted;
    step[0] = best_of(accepted);
    check(lockstep_mtp_accept(session, accepted));
  }
  const lockstep_token* tokens = nullptr;
  std::size_t count = 0;
  check(lockstep_mtp_tokens(session, &tokens, &count));
  ASSERT_GE(count, prompt.size() + expected.size());
  EXPECT_EQ(Tokens(tokens + prompt.size(), tokens + prompt.size() + expected.size()), expected);
  EXPECT_TRUE(
      failed(lockstep_mtp_create(load_tiny(), nullptr), LOCKSTEP_EXCEPTION, "unsupported", "head"));
}

/// A host's engine for `%count`, whose one output is the tokens 10 to 14. A state is the next one.
struct Counter {
  std::atomic<int> states = 0;
  std::atomic<int> releases = 0;
  std::atomic<int> fails_at = -1;

  static void* copy(void* user, lockstep_token next) {
    ++static_cast<Counter*>(user)->states;
    return new lockstep_token(next);
  }
  static lockstep_token& next(void* state) { return *static_cast<lockstep_token*>(state); }

  static const lockstep_constraint_callbacks kCallbacks;
};

const lockstep_constraint_callbacks Counter::kCallbacks = {
    .struct_size = sizeof(lockstep_constraint_callbacks),
    .create = [](void* user, const char* grammar, size_t) -> void* {
      if (grammar == std::string_view("%count")) return copy(user, 10);
      lockstep_set_error("it takes no rules");
      return nullptr;
    },
    .clone = [](void* user, void* state) { return copy(user, next(state)); },
    .destroy =
        [](void* user, void* state) {
          --static_cast<Counter*>(user)->states;
          delete &next(state);
        },
    .fill_mask =
        [](void* user, void* state, uint64_t* mask, size_t) {
          mask[0] = uint64_t{1} << (next(state) < 15 ? next(state) : kTinyEnd);
          return next(state) == static_cast<Counter*>(user)->fails_at ? -1 : 0;
        },
    .accept = [](void*, void* state, lockstep_token) { return ++next(state); },
    .release = [](void* user) { ++static_cast<Counter*>(user)->releases; }};

TEST(Constrain, TheHostsEngineDecidesAndItsFailureEndsOneRequest) {
  Counter counter;
  HeldEngine engine = load_tiny();
  check(lockstep_engine_add_constraint(engine, "count", &Counter::kCallbacks, &counter));
  const Json request = short_request({{"grammar", "%count"}, {"ignore_eos", false}});
  const Tokens expected = {10, 11, 12, 13, 14, kTinyEnd};
  EXPECT_EQ(generate(engine, request)["tokens"], expected);

  EXPECT_TRUE(
      rejected(lockstep_generation_start(engine, R"({"prompt": "a", "grammar": "%count 3"})"),
               "%count failed: it takes no rules"));
  counter.fails_at = 12;
  char* json = nullptr;
  EXPECT_TRUE(rejected(lockstep_generation_result(start(engine, request), -1, &json), "no reason"));
  counter.fails_at = -1;
  EXPECT_EQ(generate(engine, request)["tokens"], expected);

  lockstep_constraint_callbacks partial = Counter::kCallbacks;
  partial.clone = nullptr;
  EXPECT_TRUE(refused(lockstep_engine_add_constraint(engine, "x", &partial, &counter), "clone"));
  EXPECT_EQ(counter.releases, 0);
  engine.reset();
  EXPECT_EQ(counter.states, 0);
  EXPECT_EQ(counter.releases, 1);
}

}  // namespace
}  // namespace lockstep::testing
