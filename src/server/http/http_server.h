// Puts a handler of requests on a socket.

#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "server/exchange.h"
#include "server/http/gatekeeper.h"

namespace lockstep::server {

/// HTTP/1.1. One thread does all the reading and writing, and each request is handled on a thread
/// of its own, which never waits for its client. Without the memory or the thread for a request,
/// the answer is a 503. A response that has begun waits until there is memory to go on with it.
class HttpServer {
 public:
  using Handler = std::function<HttpResponse(const HttpRequest&)>;

  /// Listens at once, and answers 503 until serve() is called.
  explicit HttpServer(HttpOptions options);
  ~HttpServer();

  /// Such as "http://127.0.0.1:8080" or "unix:///run/lockstep.sock".
  std::string url() const;
  Reach reach() const;

  /// Returns after SIGTERM or SIGINT, once the running requests have ended. A second signal ends
  /// them at once. `handler` must not throw. `on_ready` is called when requests can reach it.
  void serve(Handler handler, const std::function<void()>& on_ready);

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace lockstep::server
