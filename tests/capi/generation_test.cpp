// Engines, generations and the server's routes.

#include <bit>
#include <sstream>

#include "capi/client.h"
#include "support/system.h"

namespace lockstep::testing {
namespace {

Json chat_request(const Json& fields = Json::object()) {
  Json request = short_request(fields);
  request.erase("prompt");
  request["messages"] = Json::array({{{"role", "user"}, {"content", "hi"}}});
  return request;
}

TEST(Load, ReportsProgressAndCanBeStopped) {
  const std::string options = options_for("models/llama");
  std::pair<uint64_t, uint64_t> last;
  const auto note = [](void* user, const char* stage, const char*, uint64_t done, uint64_t total) {
    EXPECT_STREQ(stage, "load");
    *static_cast<std::pair<uint64_t, uint64_t>*>(user) = {done, total};
    return 0;
  };
  const HeldEngine engine(lockstep_engine_load(options.c_str(), note, &last));
  EXPECT_GT(last.first, 0U);
  EXPECT_EQ(last.first, last.second);

  const auto stop = [](void*, const char*, const char*, uint64_t, uint64_t) { return 1; };
  EXPECT_TRUE(failed(lockstep_engine_load(options.c_str(), stop, nullptr), LOCKSTEP_EXCEPTION,
                     "cancelled", "stopped"));
}

TEST(Load, TakesBackTheOptionsThatItReports) {
  const HeldEngine engine = load_tiny({{"context_length", 96}, {"defaults", {{"n_predict", 3}}}});
  const Json options = json_of(lockstep_engine_info, engine)["options"];
  EXPECT_EQ(options["context_length"], 96);
  const HeldEngine again(lockstep_engine_load(options.dump().c_str(), nullptr, nullptr));
  EXPECT_EQ(json_of(lockstep_engine_info, again)["options"], options);
  EXPECT_EQ(generate(again, {{"prompt", "a"}, {"ignore_eos", true}})["tokens_predicted"], 3);
}

TEST(Fit, TellsFittingFromNotFittingFromAnError) {
  const auto fit = [](const std::string& options, Json& info) {
    char* text = nullptr;
    const int32_t verdict = lockstep_model_fit(options.c_str(), nullptr, nullptr, &text);
    info = text != nullptr ? Json::parse(take(text)) : Json();
    return verdict;
  };
  Json info;
  ASSERT_EQ(fit(options_for("models/llama", {{"fit_margin_bytes", 0}}), info), 0);
  // 2 layers of keys and values, for 2 heads of 32 halves and 4096 tokens.
  const Json host = info["breakdown"][0];
  EXPECT_NEAR(host["context"].get<double>(), 2, 0.1);
  EXPECT_DOUBLE_EQ(
      host["self"].get<double>(),
      host["model"].get<double>() + host["context"].get<double>() + host["compute"].get<double>());
  EXPECT_EQ(fit(options_for("models/llama", {{"fit_margin_bytes", 1ULL << 60}}), info), 1);
  EXPECT_EQ(info["fits"], false);
  EXPECT_EQ(fit(options_for("prose.txt"), info), 2);
  EXPECT_TRUE(info.is_null());
}

TEST(Generate, PollingAndCallbacksAndTheResultAgree) {
  const HeldEngine engine = load_tiny();
  const Json result = generate(engine, chat_request());

  const HeldGeneration polled = start(engine, chat_request({{"n_probs", 2}}));
  std::string content;
  Tokens tokens;
  Json chunk;
  char* piece = nullptr;
  char* json = nullptr;
  for (lockstep_status status = 0;
       (status = lockstep_generation_next(polled, 1, &piece, &json)) != LOCKSTEP_END;) {
    if (status == LOCKSTEP_PENDING) continue;
    check(status);
    lockstep_free(piece);
    chunk = Json::parse(take(json));
    content += chunk["delta"].value("content", "");
    for (const Json& token : chunk["tokens"]) tokens.push_back(token);
    EXPECT_EQ(chunk.value("completion_probabilities", Json()).size(), chunk["tokens"].size());
  }
  EXPECT_EQ(tokens.size(), 12U);
  EXPECT_EQ(result["tokens"], tokens);
  EXPECT_EQ(result["message"]["content"], content);
  EXPECT_EQ(chunk["finish_reason"], "length");

  std::string letters;
  const Json spelled = short_request({{"grammar", "root ::= [a-z]{9}"}, {"ignore_eos", false}});
  const auto append = [](void* user, const char* text, const char*) {
    *static_cast<std::string*>(user) += text;
    return 0;
  };
  check(lockstep_generation_stream(start(engine, spelled), append, &letters));
  EXPECT_EQ(letters.size(), 9U);
  EXPECT_EQ(generate(engine, spelled)["content"], letters);
}

TEST(Generate, ADescriptorWakesAnEventLoop) {
  const HeldEngine engine = load_tiny();
  const WakeChannel channel;
  HeldGeneration generation = start(engine, short_request({{"n_predict", 200}}));
  void* descriptor = std::bit_cast<void*>(channel.writer());
  check(lockstep_generation_on_ready(generation, lockstep_wake_descriptor, descriptor));
  for (lockstep_status status = 0;
       (status = lockstep_generation_next(generation, 0, nullptr, nullptr)) != LOCKSTEP_END;) {
    ASSERT_GE(status, 0);
    if (status == LOCKSTEP_OK) continue;
    ASSERT_TRUE(channel.wait());
  }
  EXPECT_EQ(result_of(generation)["tokens"].size(), 200U);
}

TEST(Generate, APinnedRequestShowsItsTemplateAndRepeatsTheAnswer) {
  const HeldEngine engine = load_tiny();
  const Json pinned =
      json_of(lockstep_engine_pin, engine, chat_request({{"seed", -1}}).dump().c_str());
  EXPECT_EQ(pinned["prompt"], "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n");
  Json request = pinned["params"];
  request["prompt"] = pinned["tokens"];
  EXPECT_EQ(generate(engine, request)["tokens"],
            generate(engine, chat_request({{"seed", request["seed"]}}))["tokens"]);
}

TEST(Generate, AnotherEngineFinishesAndVerifiesAResult) {
  const Json whole = generate(load_tiny(), short_request());
  Json partial = whole;
  partial["tokens"].get_ref<Json::array_t&>().resize(5);
  const HeldEngine other = load_tiny({{"threads", 2}});
  const HeldGeneration resumed(lockstep_generation_replay(other, partial.dump().c_str()));
  EXPECT_EQ(result_of(resumed)["tokens"], whole["tokens"]);

  EXPECT_EQ(json_of(lockstep_engine_verify, other, whole.dump().c_str())["match"], true);
  Json forged = whole;
  forged["tokens"][7] = forged["tokens"][7] == 9 ? 10 : 9;
  EXPECT_EQ(json_of(lockstep_engine_verify, other, forged.dump().c_str())["mismatch"]["index"], 7);
}

TEST(Session, CarriesAPrefixToAnotherEngine) {
  const TempDir folder;
  const std::string path = (folder / "session").string();
  const Tokens prompt(70, 42);
  const HeldEngine first = load_tiny();
  const Json expected = generate(first, short_request({{"prompt", prompt}}));
  check(lockstep_engine_save_session(first, path.c_str(), prompt.data(), prompt.size()));

  const HeldEngine second = load_tiny();
  lockstep_token* tokens = nullptr;
  std::size_t count = 0;
  check(lockstep_engine_load_session(second, path.c_str(), &tokens, &count));
  EXPECT_EQ(take(tokens, count), prompt);
  const Json result = generate(second, short_request({{"prompt", prompt}}));
  EXPECT_EQ(result["tokens"], expected["tokens"]);
  EXPECT_GE(result["tokens_cached"], 64);
  check(lockstep_engine_clear_cache(second));
  EXPECT_EQ(json_of(lockstep_engine_status, second)["cache_entries"], 0);
}

TEST(Bench, NamesItsTestsAndCanBeStopped) {
  const HeldEngine engine = load_tiny();
  const char* options = R"({"tests": [{"prompt_tokens": 8}, {"steps": 4}], "repeats": 1})";
  const Json results = json_of(lockstep_engine_bench, engine, options, nullptr, nullptr)["results"];
  EXPECT_EQ(results[0]["test"], "pp8");
  EXPECT_EQ(results[1]["test"], "tg4");
  const auto stop = [](void*, const char*, const char*, uint64_t, uint64_t) { return 1; };
  char* json = nullptr;
  EXPECT_TRUE(failed(lockstep_engine_bench(engine, options, stop, nullptr, &json),
                     LOCKSTEP_EXCEPTION, "cancelled", "stopped"));
}

TEST(ModelFiles, AConvertedModelGivesTheSameTokens) {
  const TempDir folder;
  const std::string path = (folder / "tiny.gguf").string();
  check(lockstep_model_convert(fixture("models/llama").string().c_str(), path.c_str(),
                               R"({"quant": "Q8_0", "threads": 1})", nullptr, nullptr));
  EXPECT_EQ(text_of(lockstep_model_pull, path.c_str(), nullptr, nullptr, nullptr), path);
  EXPECT_EQ(generate(load_tiny({{"model", path}}), short_request())["tokens"],
            generate(load_tiny(), short_request())["tokens"]);
  EXPECT_TRUE(json_of(lockstep_model_list).is_array());
}

HeldExchange post(lockstep_service* service, const char* path, const Json& body,
                  const char* options = nullptr) {
  const std::string text = body.dump();
  return HeldExchange(
      lockstep_exchange_start(service, "POST", path, text.data(), text.size(), options));
}

std::string body_of(lockstep_exchange* exchange) {
  std::string body;
  char* data = nullptr;
  for (lockstep_status status = 0;
       (status = lockstep_exchange_next(exchange, -1, &data, nullptr)) != LOCKSTEP_END;) {
    check(status);
    body += take(data);
  }
  return body;
}

HeldService serve(lockstep_engine* engine, const char* options = nullptr) {
  return HeldService(lockstep_service_create(engine, nullptr, nullptr, options));
}

TEST(Service, AnswersAndStreamsInOpenAisShape) {
  const HeldEngine engine = load_tiny();
  const HeldService service = serve(engine, R"({"aliases": ["tiny"]})");
  const Json content = generate(engine, chat_request())["message"]["content"];
  const Json whole = Json::parse(body_of(post(service, "/v1/chat/completions", chat_request())));
  EXPECT_EQ(whole["choices"][0]["message"]["content"], content);
  EXPECT_EQ(whole["model"], "tiny");

  const HeldExchange stream =
      post(service, "/v1/chat/completions", chat_request({{"stream", true}}));
  EXPECT_EQ(json_of(lockstep_exchange_head, stream, -1)["content_type"], "text/event-stream");
  std::istringstream events(body_of(stream));
  std::string joined;
  std::string line;
  while (std::getline(events, line) && line != "data: [DONE]") {
    if (line.empty()) continue;
    const Json piece = Json::parse(line.substr(6))["choices"][0]["delta"]["content"];
    if (piece.is_string()) joined += piece.get<std::string>();
  }
  EXPECT_EQ(line, "data: [DONE]");
  EXPECT_EQ(content, joined);
}

TEST(Service, ABadRequestIsAnErrorResponse) {
  const HeldService service = serve(load_tiny());
  const auto status_of = [&](const char* path, const Json& body) {
    return json_of(lockstep_exchange_head, post(service, path, body), -1)["status"];
  };
  EXPECT_EQ(status_of("/v1/completions", short_request({{"top_p", "high"}})), 400);
  EXPECT_EQ(status_of("/nowhere", short_request()), 404);
  EXPECT_EQ(status_of("/v1/embeddings", {{"input", "a"}}), 501);
  EXPECT_TRUE(refused(lockstep_service_create(nullptr, nullptr, nullptr, nullptr), "all null"));
}

TEST(Service, TwoGiveTheSameBytesForAPinnedExchange) {
  const Json options = {{"chat_template", "{{ strftime_now('%Y') }}{{ messages[0].content }}"}};
  const char* pins = R"({"id": "x", "time": 86400, "seed": 11, "repeatable": true})";
  const auto answer = [&](const char* path) {
    return body_of(post(serve(load_tiny(options)), path, chat_request({{"seed", -1}}), pins));
  };
  EXPECT_EQ(answer("/v1/chat/completions"), answer("/v1/chat/completions"));
  EXPECT_EQ(Json::parse(answer("/apply-template"))["prompt"], "1970hi");
}

TEST(Service, CancellingOrFreeingEndsAnExchange) {
  HeldService service = serve(load_tiny());
  const HeldExchange cancelled = post(service, "/completion", endless_request());
  const HeldExchange abandoned = post(service, "/completion", endless_request());
  service.reset();
  char* json = nullptr;
  EXPECT_EQ(lockstep_exchange_head(cancelled, 5, &json), LOCKSTEP_PENDING);
  check(lockstep_exchange_cancel(cancelled));
  EXPECT_EQ(json_of(lockstep_exchange_head, cancelled, -1)["status"], 503);
}

}  // namespace
}  // namespace lockstep::testing
