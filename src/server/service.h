// The routes of the API, behind one function from a request to its response. `serve`, `batch` and
// the C ABI all call it.

#pragma once

#include <memory>

#include "options/service.h"
#include "server/exchange.h"

namespace lockstep::server {

using options::ServiceOptions;

/// Borrowed for the life of the service. The routes of a model that is null answer 501.
struct Models {
  Engine* engine = nullptr;
  Embedder* embedder = nullptr;
  Embedder* reranker = nullptr;
};

/// Any threads may share one.
class Service {
 public:
  struct State;

  Service(const Models& models, ServiceOptions options);
  ~Service();

  /// Blocks until the work is done, and never throws: a failure is a status, with an error in the
  /// shape of the route's family, or at worst a bare_failure(). Calls from several threads run in
  /// the same steps.
  HttpResponse handle(const HttpRequest& request);

  /// How many generating requests run at once. It takes that many threads to fill the steps.
  int slots() const;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace lockstep::server
