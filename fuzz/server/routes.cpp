// The first byte chooses a route, and the rest is its body. No body may give a server error, or
// a response that is not JSON.

#include <array>
#include <cstdint>
#include <cstdlib>

#include "base/json.h"
#include "lockstep/embedding.h"
#include "lockstep/engine.h"
#include "server/service.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace lockstep;
  constexpr std::array paths{"/v1/chat/completions",
                             "/v1/completions",
                             "/v1/responses",
                             "/v1/messages",
                             "/v1/embeddings",
                             "/completion",
                             "/infill",
                             "/tokenize",
                             "/detokenize",
                             "/apply-template",
                             "/embedding",
                             "/rerank",
                             "/api/chat",
                             "/api/generate",
                             "/api/embed",
                             "/api/embeddings",
                             "/api/show"};
  static Engine engine({.model = FIXTURES "/models/llama", .context_length = 64, .threads = 1});
  static Embedder embedder({.model = FIXTURES "/embedders/bert", .threads = 1});
  static Embedder reranker({.model = FIXTURES "/embedders/bert-classifier", .threads = 1});
  static server::Service service({&engine, &embedder, &reranker},
                                 {.request_timeout = std::chrono::seconds(1)});
  if (size == 0) return 0;
  const server::HttpRequest request{
      .path = paths[data[0] % paths.size()],
      .body = std::string(data + 1, data + size),
      .send_events = [](LazyText events) { std::move(events).str(); }};
  server::HttpResponse response = service.handle(request);
  if (response.status == 500) std::abort();
  const std::string body = std::move(response.body).str();
  if (!server::is_stream_type(response.content_type) && !Json::accept(body)) std::abort();
  return 0;
}
