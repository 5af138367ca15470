// Faults during a request to the server's routes, called directly and through the C ABI.

#include <cstring>
#include <optional>

#include "base/json.h"
#include "faults/tiny.h"
#include "lockstep/lockstep_c.h"
#include "server/service.h"

namespace lockstep::testing {
namespace {

struct ServedModels {
  explicit ServedModels(const std::string& model) : engine(small_engine(model)) {}

  Engine engine;
  Embedder embedder{small_embedder(fixture("embedders/bert"))};
  server::Service service{{.engine = &engine, .embedder = &embedder}, {}};
};

void sweep_route(const std::string& path, const std::string& body) {
  const TinyGguf model("models/llama");
  std::string events;
  events.reserve(1 << 16);
  const server::HttpRequest request{
      .path = path,
      .body = body,
      .send_events = [&](LazyText text) { events += std::move(text).str(); },
      .id = "1",
      .time = 1,
      .seed = 1,
      .repeatable = true};
  const auto whole = [&](const server::HttpResponse& response) {
    std::string text = events + LazyText(response.body).str();
    EXPECT_EQ(response.status, 200) << text;
    events.clear();
    return text;
  };
  const std::string expected = whole(ServedModels(model.path()).service.handle(request));

  std::optional<ServedModels> served;
  sweep({Resource::memory, Resource::files}, [&](Trial& trial) {
    if (!served) {
      served.emplace(model.path());
      whole(served->service.handle(request));
    }
    served->engine.clear_cache();
    server::HttpResponse response;
    ASSERT_TRUE(trial.attempt([&] { response = served->service.handle(request); }));
    if (response.status == 200) {
      EXPECT_EQ(whole(response), expected);
    } else {
      // Only a lack of memory is sure to pass.
      EXPECT_TRUE(response.status == 503 ||
                  (response.status == 500 && trial.expected_kind() == ErrorKind::io))
          << response.status << " " << std::move(response.body).str();
      events.clear();
    }
    EXPECT_EQ(whole(served->service.handle(request)), expected);
  });
}

TEST(RouteFaults, ChatStream) {
  sweep_route("/v1/chat/completions", R"({"messages": [{"role": "user", "content": "Hi"}],
                                          "max_tokens": 1, "stream": true})");
}

TEST(RouteFaults, CompletionsWithProbabilities) {
  sweep_route("/v1/completions", R"({"prompt": "Hi", "max_tokens": 2, "logprobs": 2})");
}

TEST(RouteFaults, NativeCompletion) {
  sweep_route("/completion", R"({"prompt": "Hi", "n_predict": 2, "n_probs": 1})");
}

TEST(RouteFaults, Responses) {
  sweep_route("/v1/responses", R"({"input": "Hi", "max_output_tokens": 1})");
}

TEST(RouteFaults, Messages) {
  sweep_route("/v1/messages", R"({"messages": [{"role": "user", "content": "Hi"}],
                                  "max_tokens": 1})");
}

TEST(RouteFaults, OllamaStream) {
  sweep_route("/api/generate", R"({"prompt": "Hi", "raw": true, "options": {"num_predict": 1}})");
}

TEST(RouteFaults, Embeddings) { sweep_route("/v1/embeddings", R"({"input": ["a", "water"]})"); }

/// Streams one response through the C ABI into `body`, and gives its HTTP status. If a function
/// fails, it gives 0.
int exchange_through_c(lockstep_service* service, std::string& body) {
  constexpr std::string_view kRequest = R"({"prompt": "Hi", "max_tokens": 1, "stream": true})";
  lockstep_exchange* exchange =
      lockstep_exchange_start(service, "POST", "/v1/completions", kRequest.data(), kRequest.size(),
                              R"({"id": "1", "time": 1, "seed": 1, "repeatable": true})");
  if (exchange == nullptr) return 0;
  body.clear();
  char* text = nullptr;
  lockstep_status status = lockstep_exchange_head(exchange, -1, &text);
  const bool is_unavailable = status == LOCKSTEP_OK && std::strstr(text, "503") != nullptr;
  for (lockstep_free(text); status == LOCKSTEP_OK; lockstep_free(text)) {
    status = lockstep_exchange_next(exchange, -1, &text, nullptr);
    if (status == LOCKSTEP_OK) body += text;
  }
  lockstep_exchange_free(exchange);
  return status != LOCKSTEP_END ? 0 : is_unavailable ? 503 : 200;
}

TEST(RouteFaults, ThroughTheCAbi) {
  const TinyGguf model("models/llama");
  const std::string options = dump_json({{"model", model.path()}, {"threads", 1}});
  lockstep_service* service = nullptr;
  std::string expected;
  std::string body;
  body.reserve(1 << 16);
  sweep({Resource::memory, Resource::threads}, [&](Trial& trial) {
    if (service == nullptr) {
      lockstep_engine* engine = lockstep_engine_load(options.c_str(), nullptr, nullptr);
      service = lockstep_service_create(engine, nullptr, nullptr, nullptr);
      ASSERT_EQ(exchange_through_c(service, expected), 200) << lockstep_last_error();
    }
    int status = 0;
    trial.attempt([&] { status = exchange_through_c(service, body); });
    if (status == 0) {
      EXPECT_STREQ(lockstep_last_error_kind(), "out_of_memory") << lockstep_last_error();
    } else if (status == 200 && body != expected) {
      // A stream that has begun reports its failure in its last event.
      EXPECT_NE(body.find(R"("error")"), std::string::npos) << body;
    }
    EXPECT_EQ(exchange_through_c(service, body), 200);
    EXPECT_EQ(body, expected);
  });
}

}  // namespace
}  // namespace lockstep::testing
