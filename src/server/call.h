// The state of a service: what all its calls share, and what one call has. These are the parts of
// server/ that a route works with. Its JSON is in protocol/, and its socket in http/.

#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/lazy_json.h"
#include "protocol/request.h"
#include "protocol/response_store.h"
#include "server/metrics.h"
#include "server/models/registry.h"
#include "server/service.h"

namespace lockstep::server {

class Run;

/// Counts the requests that are running or waiting, and turns away those past a limit.
class Queue {
 public:
  explicit Queue(int capacity) : capacity_(capacity) {}

  int size() const { return size_; }
  int capacity() const { return capacity_; }

  /// A request's place, from before its body is parsed to its end. No room is a 429.
  class Place {
   public:
    explicit Place(Queue& queue) : queue_(queue) { take(1, queue_.capacity_); }
    ~Place() { queue_.size_ -= held_; }
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;

    /// Each prompt counts as a request. They may overfill the queue, or a long list could never
    /// run.
    void widen(int prompts) {
      if (prompts > held_) take(prompts - held_, queue_.capacity_ + protocol::kMaxChoices);
    }

   private:
    void take(int count, int limit);

    Queue& queue_;
    int held_ = 0;
  };

 private:
  int capacity_;
  std::atomic<int> size_ = 0;
};

/// What the calls of one tenant share, and no other tenant can see. See HttpRequest::tenant.
struct Tenant {
  Tenant(Metrics& server_metrics, std::size_t stored_response_bytes)
      : metrics(&server_metrics), responses(stored_response_bytes) {}

  Metrics metrics;
  protocol::ResponseStore responses;
  std::uint64_t runs_started = 0;  // guarded by Service::State::runs_mutex

  std::mutex lora_mutex;
  std::map<std::string, std::vector<LoraScale>> lora;  // default scales, by the model's name
};

struct Service::State {
  State(const Models& loaded, ServiceOptions given);

  /// Null for a task that never waits.
  Queue* queue_for(Task task);
  /// It is made on first use, and lasts as long as the service.
  Tenant& tenant(const std::string& name);

  const ServiceOptions options;
  Registry registry;
  const int slots;
  const std::int64_t started;  // in seconds since 1970

  Queue generation_queue;
  Queue embedding_queue;
  Queue rerank_queue;
  Queue text_queue;
  Metrics metrics;  // of all tenants together

  std::mutex runs_mutex;
  std::list<Run*> runs;  // running and waiting, in order of arrival
  std::mutex tenants_mutex;
  std::map<std::string, Tenant> tenants;
};

/// One request on its way through a route. It stays on the thread that made it.
struct Call : protocol::CallContext {
  Call(Service::State& shared, const HttpRequest& given, Tenant& caller);

  /// Throws if the request has been stopped, or its time is up.
  void check_wanted() const;
  bool is_wanted() const { return !request.stop.stop_requested() && Clock::now() < deadline; }
  /// Throws a 403 unless the caller may download and delete models.
  void require_trust() const;

  /// A parameter of the path's query, decoded, or an empty text.
  std::string query(std::string_view name) const;
  /// The body's `model`, or else the query's. Empty if neither is a text.
  std::string model_name() const;

  /// Takes a place in the task's queue, unless the call has one. A full queue is a 429.
  void join_queue(Task task);
  /// Does that, and sets `model`, waiting for its load if need be. A route whose task is not `none`
  /// finds this done.
  void use_model(Task task, std::string_view name, UnknownName unknown);

  Service::State& service;
  const HttpRequest& request;
  Tenant& tenant;
  const Clock::time_point deadline;

  std::string resource;  // the end of a path such as /v1/models/ID, decoded
  std::optional<Queue::Place> place;
  std::optional<JsonReader> body;                       // for a POST, until it has been read
  std::unique_ptr<protocol::Response> response;         // for a route that generates
  std::optional<std::chrono::milliseconds> keep_alive;  // from the body; see Demand
  bool is_streaming = false;                            // The status 200 has been sent.
};

struct Route {
  /// How much is done before the handler is called. Each stage includes those before it.
  enum class Setup {
    queue,  ///< The call has its place in the task's queue.
    body,   ///< The body of a POST has been parsed.
    model,  ///< It has the task's model.
  };

  std::string_view method;
  std::string_view path;  // one that ends with "/*" takes any longer path
  Task task;
  HttpResponse (*handle)(Call&);  // A failure is an exception.
  Setup setup = Setup::model;
  /// For a body that need not be JSON.
  JsonReader (*parse)(std::string_view body, std::string_view content_type) = nullptr;
};

/// Both add the call's warnings.
HttpResponse object_response(const Call& call, LazyObject object);
HttpResponse json_response(const Call& call, Json object);

/// All of them. In routes.cpp.
std::span<const Route> routes();
/// Those about the server and its models. In status_routes.cpp.
std::span<const Route> status_routes();

}  // namespace lockstep::server
