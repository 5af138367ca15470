#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/chat.h"
#include "server/exchange.h"

namespace lockstep {
class Embedder;
class Engine;
}  // namespace lockstep

namespace lockstep::server {

/// Borrowed for the life of the service. The routes of a model that is null answer 501.
struct Models {
  Engine* engine = nullptr;
  Embedder* embedder = nullptr;
  Embedder* reranker = nullptr;
};

/// With the most prompts of one request, it stays within what an engine keeps waiting.
inline constexpr int kMaxQueue = 2048;

struct ServiceOptions {
  ChatOptions chat;                       // for what a chat request leaves out
  std::vector<Message> opening_messages;  // go before a conversation that has no system message
  std::vector<std::string> aliases;       // the first is the model's name in responses
  bool spm_infill = false;
  std::optional<int> embedding_normalize;  // as EmbedOptions::normalize
  bool show_slots = true;
  bool show_page = true;
  std::size_t stored_response_bytes = std::size_t{32} << 20;  // for each tenant

  int max_queue = 256;  // requests that may wait for each model; one more gets a 429
  std::chrono::seconds request_timeout{0};  // for waiting and generating together; 0 is none
  std::chrono::seconds ping_interval{30};   // of a silent stream; 0 sends none
};

/// Every route of the API. Any threads may share one.
class Service {
 public:
  Service(const Models& models, ServiceOptions options);
  ~Service();

  /// Blocks until the work is done, and never throws: a failure is a status, with an error in the
  /// shape of the route's family, or at worst a bare_failure(). Calls from several threads run in
  /// the same steps.
  HttpResponse handle(const HttpRequest& request);

  /// How many generating requests run at once. It takes that many threads to fill the steps.
  int slots() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep::server
