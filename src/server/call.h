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

#include "protocol/request.h"
#include "protocol/response_store.h"
#include "server/metrics.h"
#include "server/service.h"

namespace lockstep::server {

using Clock = std::chrono::steady_clock;
using protocol::ServedModel;

class Run;

/// What a route needs, which decides its model and its queue.
enum class Task {
  none,    ///< It tells about the server or its main model, and never waits.
  text,    ///< Any model's tokenizer.
  prompt,  ///< The template of a model that generates.
  generate,
  embed,
  rerank,
};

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
};

struct Service::State {
  State(const Models& loaded, ServiceOptions given);

  /// The model for one call: the one of that name if it can do the task, and otherwise the first
  /// that can. Having none is a 501.
  std::shared_ptr<const ServedModel> resolve(Task task, std::string_view name = {}) const;
  /// Null for a task that never waits.
  Queue* queue_for(Task task);
  /// It is made on first use, and lasts as long as the service.
  Tenant& tenant(const std::string& name);

  const ServiceOptions options;
  const std::vector<std::shared_ptr<const ServedModel>> models;  // the main one first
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

  Service::State& service;
  const HttpRequest& request;
  Tenant& tenant;
  const Clock::time_point deadline;

  std::string resource;  // the end of a path such as /v1/models/ID, decoded
  std::optional<Queue::Place> place;
  std::optional<JsonReader> body;                // for a POST, until it has been read
  std::unique_ptr<protocol::Response> response;  // for a route that generates
  bool is_streaming = false;                     // The status 200 has been sent.
};

struct Route {
  std::string_view method;
  std::string_view path;  // one that ends with "/*" takes any longer path
  Task task;
  HttpResponse (*handle)(Call&);  // A failure is an exception.
};

/// In routes.cpp.
std::span<const Route> routes();

}  // namespace lockstep::server
