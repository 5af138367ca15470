// The routes of the API, behind one function from a request to its response. `serve`, `batch` and
// the C ABI all call it.

#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "options/service.h"
#include "server/exchange.h"

namespace lockstep::server {

using options::ServiceOptions;

/// How a service loads the installed models that requests name.
struct OnDemand {
  options::RegistryOptions options;
  /// For each of them, apart from `model`. It must have a runtime.
  EngineOptions engine;
  /// In place of `engine`, each for the installed model that its `model` names.
  std::vector<EngineOptions> own_options;
};

struct Models {
  // The fixed models, which are borrowed for the life of the service. The routes of a task that has
  // no model answer 501.
  Engine* engine = nullptr;
  Embedder* embedder = nullptr;
  Embedder* reranker = nullptr;

  std::optional<OnDemand> on_demand;
  /// Without `on_demand`, makes the name of any other model in the Hugging Face cache a 404.
  bool refuses_other_names = false;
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
