// What a host may do to the library without harm: bad input, threads, frees and its own locale.

#include <atomic>
#include <clocale>
#include <cmath>
#include <fstream>
#include <locale>
#include <thread>

#include "capi/client.h"
#include "formats/json_file.h"
#include "support/system.h"

namespace lockstep::testing {
namespace {

TEST(Failure, ALoadGivesACodeAndAMessage) {
  const TempDir folder;
  const auto load = [](const Json& options) {
    return lockstep_engine_load(options.dump().c_str(), nullptr, nullptr);
  };
  EXPECT_TRUE(failed(load({{"model", (folder / "absent.gguf").string()}}), LOCKSTEP_EXCEPTION,
                     "not_found", "absent.gguf"));
  EXPECT_TRUE(failed(load({{"model", folder.write("cut.gguf", "GGUF\3").string()}}),
                     LOCKSTEP_EXCEPTION, "invalid_file", "cut.gguf"));
  EXPECT_TRUE(refused(load({{"modle", "x"}}), "\"modle\" is unknown"));
  EXPECT_TRUE(refused(load({{"threads", "2"}}), "threads"));
  EXPECT_TRUE(refused(load({{"threads", 1ULL << 32}}), "threads"));
  EXPECT_TRUE(refused(load({{"cache_bytes", -1}}), "cache_bytes"));
  EXPECT_TRUE(refused(lockstep_engine_load("{", nullptr, nullptr), "not valid JSON"));
}

TEST(Failure, ABadGrammarOrSchemaGivesACodeAndTheEngineGoesOn) {
  const HeldEngine engine = load_tiny();
  EXPECT_TRUE(rejected(
      lockstep_generation_start(engine, R"({"prompt": "a", "grammar": "root ::= gap"})"), "gap"));
  char placeholder = 0;
  char* grammar = &placeholder;
  EXPECT_TRUE(rejected(lockstep_schema_to_grammar("{\"type\"", nullptr, &grammar), "schema"));
  EXPECT_EQ(grammar, nullptr);

  const std::string rules = text_of(lockstep_schema_to_grammar, R"({"const": "ok"})", nullptr);
  const Json result = generate(engine, {{"prompt", "a"}, {"grammar", rules}, {"n_predict", 40}});
  EXPECT_EQ(Json::parse(result["content"].get<std::string>()), "ok");
}

TEST(Failure, ADeadEndInSamplingGivesACode) {
  const HeldEngine engine = load_tiny();
  const HeldTokenizer tokenizer(lockstep_engine_tokenizer(engine));
  const lockstep_token only = encode(tokenizer, "q")[0];
  const Json request = short_request(
      {{"grammar", "root ::= \"q\""}, {"logit_bias", Json::array({Json::array({only, false})})}});
  char* json = nullptr;
  EXPECT_TRUE(rejected(lockstep_generation_result(start(engine, request), -1, &json), "token"));

  const HeldSampler sampler(
      lockstep_sampler_create(tokenizer, R"({"grammar": "root ::= \"q\""})", nullptr, 0));
  EXPECT_TRUE(rejected(lockstep_sampler_accept(sampler, only + 1), "token"));
  std::vector<float> logits(280);
  lockstep_token token = -1;
  for (const float value : {-INFINITY, NAN}) {
    logits[only] = value;
    EXPECT_EQ(lockstep_sampler_sample(sampler, logits.data(), nullptr, logits.size(), &token),
              LOCKSTEP_EXCEPTION);
  }
  logits[only] = 0;
  check(lockstep_sampler_sample(sampler, logits.data(), nullptr, logits.size(), &token));
  EXPECT_EQ(token, only);
}

TEST(Failure, TokensAndRowsOfTheWrongSizeAreHarmless) {
  const HeldEngine engine = load_tiny();
  const lockstep_token far = INT32_MAX;
  const char* params = R"({"temperature": 0, "repeat_penalty": 2, "dry_multiplier": 1,
                           "ignore_eos": true, "logit_bias": [[200, 5]]})";
  const HeldTokenizer tokenizer(lockstep_engine_tokenizer(engine));
  EXPECT_TRUE(rejected(lockstep_sampler_create(tokenizer, params, &far, 1), "2147483647"));
  EXPECT_TRUE(
      rejected(lockstep_engine_sampler(engine, R"({"prompt": [2147483647]})"), "2147483647"));
  const lockstep_token past_the_row = 250;
  const HeldSampler sampler(lockstep_sampler_create(tokenizer, params, &past_the_row, 1));
  const std::vector<float> logits = {0, 1};
  lockstep_token token = -1;
  check(lockstep_sampler_sample(sampler, logits.data(), nullptr, logits.size(), &token));
  EXPECT_EQ(token, 1);

  const HeldBranches set(lockstep_branches_create(engine));
  lockstep_branch root = 0;
  check(lockstep_branch_create(set, &root));
  for (const lockstep_token wrong : {-1, far}) {
    EXPECT_EQ(lockstep_sampler_accept(sampler, wrong), LOCKSTEP_EXCEPTION);
    EXPECT_EQ(lockstep_branch_decode(set, root, &wrong, 1), LOCKSTEP_EXCEPTION);
  }
  EXPECT_EQ(lockstep_branch_decode(set, root, nullptr, 0), LOCKSTEP_EXCEPTION);
  EXPECT_EQ(lockstep_branch_decode(set, ~root, &token, 1), LOCKSTEP_EXCEPTION);
  EXPECT_TRUE(refused(lockstep_branch_decode(set, root, &token, SIZE_MAX), "tokens"));

  const std::int32_t layer = 0;
  float* states = nullptr;
  const auto tap = [&](std::size_t count, const std::int32_t* layers, std::size_t layer_count,
                       float** out) {
    return lockstep_branch_decode_states(set, root, &token, count, layers, layer_count, out,
                                         nullptr);
  };
  EXPECT_TRUE(refused(tap(SIZE_MAX, &layer, 1, &states), "tokens"));
  EXPECT_TRUE(refused(tap(1, &layer, SIZE_MAX, &states), "layers"));
  EXPECT_TRUE(refused(tap(1, nullptr, 1, &states), "layers"));
  EXPECT_TRUE(refused(tap(1, &layer, 1, nullptr), "states"));
  check(tap(1, &layer, 1, &states));
  EXPECT_NE(states, nullptr);
  lockstep_free(states);
}

TEST(Failure, ASmallBufferGetsTheSizeAndNoText) {
  const std::string word(70, 'w');
  Json definition = read_json_file(fixture("models/llama/tokenizer.json"));
  Json added = definition["added_tokens"][0];
  added.update(
      {{"id", definition["model"]["vocab"].size()}, {"content", word}, {"special", false}});
  definition["added_tokens"].push_back(added);
  const TempDir folder;
  folder.write("tokenizer.json", definition.dump());
  const HeldTokenizer tokenizer(
      lockstep_tokenizer_load(folder.path().string().c_str(), nullptr, nullptr));

  std::vector<char> buffer(4, '.');
  std::size_t size = 0;
  const auto piece = [&](lockstep_token token) {
    return lockstep_tokenizer_piece(tokenizer, token, buffer.data(), buffer.size(), &size);
  };
  EXPECT_TRUE(failed(piece(added["id"]), LOCKSTEP_ALLOCATION_FAILED, "limit_exceeded", "70"));
  EXPECT_EQ(size, 70U);
  EXPECT_EQ(buffer, std::vector<char>(4, '.'));
  buffer.resize(size);
  check(piece(added["id"]));
  EXPECT_EQ(std::string(buffer.data(), size), word);
  EXPECT_TRUE(rejected(piece(-1), "outside the vocabulary"));
}

TEST(Failure, NullStaleAndMistakenHandlesAreRefused) {
  lockstep_engine_free(nullptr);
  lockstep_free(nullptr);
  EXPECT_TRUE(refused(lockstep_generation_start(nullptr, "{}"), "engine is null"));
  HeldEngine engine = load_tiny();
  lockstep_engine* handle = engine;
  EXPECT_TRUE(refused(lockstep_generation_start(engine, nullptr), "request is null"));
  EXPECT_TRUE(refused(lockstep_engine_info(engine, nullptr), "null"));
  EXPECT_TRUE(refused(lockstep_engine_save_session(engine, "x", nullptr, 3), "tokens is null"));
  EXPECT_TRUE(
      refused(lockstep_sampler_reset(reinterpret_cast<lockstep_sampler*>(handle)), "another kind"));
  engine.reset();
  lockstep_engine_free(handle);
  EXPECT_TRUE(refused(lockstep_engine_clear_cache(handle), "freed"));
}

TEST(Failure, EachThreadHasItsOwnMessage) {
  lockstep_engine_clear_cache(nullptr);
  std::thread([] {
    EXPECT_STREQ(lockstep_last_error(), "");
    lockstep_sampler_reset(nullptr);
  }).join();
  EXPECT_STREQ(lockstep_last_error(), "engine is null");
}

TEST(Failure, AnExceptionFromACallbackStaysInside) {
  const auto thrower = [](void*, const char*, const char*, uint64_t, uint64_t) -> int32_t {
    throw std::logic_error("from the host");
  };
  EXPECT_TRUE(failed(lockstep_engine_load(options_for("models/llama").c_str(), thrower, nullptr),
                     LOCKSTEP_EXCEPTION, "internal", "from the host"));
}

TEST(Log, GetsNoticesUntilItIsRemoved) {
  const HeldEngine engine = load_tiny();
  std::vector<std::string> notices;
  const auto note = [](void* user, int32_t level, const char* message) {
    EXPECT_TRUE(refused(lockstep_set_log(nullptr, nullptr), "callback"));
    if (level != LOCKSTEP_LOG_WARNING) return;
    static_cast<std::vector<std::string>*>(user)->emplace_back(message);
  };
  check(lockstep_set_log(note, &notices));
  generate(engine, short_request({{"colour", 1}}));
  check(lockstep_set_log(nullptr, nullptr));
  generate(engine, short_request({{"shape", 1}}));
  ASSERT_EQ(notices.size(), 1U);
  EXPECT_NE(notices[0].find("colour"), std::string::npos);
}

template <class Work>
void on_two_threads(const Work& work) {
  const std::jthread other(work);
  work();
}

TEST(Threads, TakeTurnsOnOneSetOneSamplerAndOneGeneration) {
  const HeldEngine engine = load_tiny();
  const HeldBranches set(lockstep_branches_create(engine));
  const HeldSampler sampler(lockstep_engine_sampler(engine, R"({"prompt": "a"})"));
  const HeldGeneration generation = start(engine, short_request({{"n_predict", 100}}));
  lockstep_branch branch = 0;
  check(lockstep_branch_create(set, &branch));
  std::atomic<std::size_t> read = 0;
  on_two_threads([&] {
    const lockstep_token token = 9;
    for (int i = 0; i < 30; ++i) {
      check(lockstep_branch_decode(set, branch, &token, 1));
      check(lockstep_sampler_accept(sampler, token));
    }
    char* json = nullptr;
    while (lockstep_generation_next(generation, -1, nullptr, &json) == LOCKSTEP_OK) {
      read += Json::parse(take(json))["tokens"].size();
    }
  });
  const lockstep_token* tokens = nullptr;
  std::size_t count = 0;
  check(lockstep_branch_tokens(set, branch, &tokens, &count));
  EXPECT_EQ(count, 60U);
  EXPECT_EQ(json_of(lockstep_sampler_info, sampler)["tokens"].size(), 60U);
  EXPECT_EQ(read, 100U);
}

TEST(Threads, OneCancelsWhileAnotherWaits) {
  const HeldGeneration generation = start(load_tiny(), endless_request());
  char* json = nullptr;
  EXPECT_EQ(lockstep_generation_result(generation, 5, &json), LOCKSTEP_PENDING);
  const std::jthread other([&] { check(lockstep_generation_cancel(generation)); });
  EXPECT_EQ(result_of(generation)["interrupted"], true);
}

TEST(Threads, OneFreesEverythingWhileAnotherStreams) {
  HeldEngine engine = load_tiny();
  HeldGeneration generation = start(engine, endless_request());
  std::atomic<bool> streaming = false;
  const std::jthread reader([&, handle = static_cast<lockstep_generation*>(generation)] {
    const auto signal = [](void* user, const char*, const char*) {
      *static_cast<std::atomic<bool>*>(user) = true;
      return 0;
    };
    EXPECT_EQ(lockstep_generation_stream(handle, signal, &streaming), LOCKSTEP_OK);
    EXPECT_TRUE(refused(lockstep_generation_cancel(handle), "freed"));
  });
  while (!streaming) std::this_thread::yield();
  engine.reset();
  generation.reset();
}

TEST(Lifetime, AChunkCallbackCancels) {
  const HeldGeneration generation = start(load_tiny(), endless_request());
  check(lockstep_generation_stream(
      generation, [](void*, const char*, const char*) { return 1; }, nullptr));
  EXPECT_EQ(result_of(generation)["interrupted"], true);
}

// As a garbage collector may.
TEST(Lifetime, TheLastHandleIsFreedOnTheEnginesOwnThread) {
  struct Shared {
    lockstep_generation* generation;
    std::atomic<int> wakes = 0;
  } shared{lockstep_generation_start(load_tiny(), endless_request().dump().c_str())};
  const auto wake = [](void* user) {
    auto& state = *static_cast<Shared*>(user);
    EXPECT_TRUE(
        refused(lockstep_generation_next(state.generation, 0, nullptr, nullptr), "callback"));
    lockstep_generation_free(state.generation);
    ++state.wakes;
  };
  check(lockstep_generation_on_ready(shared.generation, wake, &shared));
  while (shared.wakes == 0) std::this_thread::yield();
  EXPECT_TRUE(refused(lockstep_generation_cancel(shared.generation), "freed"));
  EXPECT_EQ(shared.wakes, 1);
}

TEST(Lifetime, HandlesWorkAfterTheirEngineIsFreed) {
  HeldEngine engine = load_tiny();
  const Json expected = generate(engine, short_request({{"n_predict", 100}}));
  const HeldGeneration generation = start(engine, short_request({{"n_predict", 100}}));
  const HeldBranches set(lockstep_branches_create(engine));
  engine.reset();
  EXPECT_EQ(result_of(generation)["tokens"], expected["tokens"]);
  lockstep_branch branch = 0;
  const lockstep_token token = 9;
  check(lockstep_branch_create(set, &branch));
  check(lockstep_branch_decode(set, branch, &token, 1));
}

TEST(Lifetime, MemoryIsFlatOverAHundredLoads) {
  use_one_heap();
  const auto round = [] {
    const HeldEngine engine = load_tiny({{"threads", 2}, {"context_length", 64}});
    generate(engine, short_request({{"n_predict", 2}}));
    start(engine, endless_request());
  };
  for (int i = 0; i < 10; ++i) round();
  const std::size_t heap = heap_bytes();
  const std::optional<std::size_t> pages = address_space_pages();
  for (int i = 0; i < 100; ++i) round();
  EXPECT_LT(heap_bytes(), heap + 100 * 256);
  // Weights, states and stacks are mapped.
  if (pages) {
    EXPECT_LT(address_space_pages(), *pages + 100);
  }
}

TEST(Locale, ADecimalCommaChangesNothing) {
  const std::string load = options_for("models/llama", {{"defaults", {{"min_p", 0.25}}}});
  const auto outputs = [&] {
    const HeldEngine engine(lockstep_engine_load(load.c_str(), nullptr, nullptr));
    const HeldGeneration generation(lockstep_generation_start(
        engine,
        R"({"prompt": "a", "seed": 1, "n_predict": 8, "temperature": 1.25, "n_probs": 2})"));
    Json result = result_of(generation);
    result.erase("timings");
    char* text = nullptr;
    check(
        lockstep_template_render("{{ 0.25 }} {{ x }} {{ '0.25' | float + 1 }} {{ x | tojson }} "
                                 "{{ '%.2f' | format(x) }} {{ x | round(1) }} {{ 12345 }}",
                                 R"({"x": 0.25})", &text, nullptr));
    return std::vector{take(text), result.dump(),
                       text_of(lockstep_schema_to_grammar, R"({"const": 0.25})", nullptr),
                       text_of(lockstep_schema_to_grammar,
                               R"({"type": "number", "minimum": 0.25, "maximum": 1.5})", nullptr)};
  };
  const std::vector<std::string> expected = outputs();
  EXPECT_EQ(expected[0], "0.25 0.25 1.25 0.25 0.25 0.2 12345");
  EXPECT_NE(expected[1].find("\"min_p\":0.25"), std::string::npos);

  const char* german = set_decimal_comma(LOCALES);
  if (german == nullptr && std::getenv("CI") == nullptr)
    GTEST_SKIP() << "needs the package locales";
  ASSERT_STREQ(std::localeconv()->decimal_point, ",");
  EXPECT_EQ(outputs(), expected);
  EXPECT_STREQ(std::setlocale(LC_ALL, nullptr), german);
  std::setlocale(LC_ALL, "C");

  // A C++ host has a second global locale, which streams follow.
  struct Comma : std::numpunct<char> {
    char do_decimal_point() const override { return ','; }
    char do_thousands_sep() const override { return '.'; }
    std::string do_grouping() const override { return "\3"; }
  };
  const std::locale comma(std::locale::classic(), new Comma);
  std::locale::global(comma);
  EXPECT_EQ(outputs(), expected);
  EXPECT_TRUE(std::locale::global(std::locale::classic()) == comma);
}

}  // namespace
}  // namespace lockstep::testing
