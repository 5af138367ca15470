#include "server/call.h"

#include <ctime>

#include "base/spelling.h"
#include "base/strings.h"
#include "os/random.h"

namespace lockstep::server {
namespace {

constexpr int kTextQueueCapacity = 256;
constexpr std::size_t kIdLength = 32;

/// It must not be guessed, since anyone with the same API key can read a stored response by its id.
std::string random_id() {
  std::string id;
  while (id.size() < kIdLength) id += fmt::format("{:08x}", random_word());
  return id;
}

}  // namespace

void Queue::Place::take(int count, int limit) {
  int size = queue_.size_;
  do {
    if (size + count <= limit) continue;
    throw Failure(429, fmt::format("the queue is full: {} requests are running or waiting", size));
  } while (!queue_.size_.compare_exchange_weak(size, size + count));
  held_ += count;
}

Service::State::State(const Models& loaded, ServiceOptions given)
    : options(std::move(given)),
      registry(loaded, options),
      slots(registry.slots()),
      started(std::time(nullptr)),
      generation_queue(slots + options.max_queue),
      embedding_queue(slots + options.max_queue),
      rerank_queue(slots + options.max_queue),
      text_queue(kTextQueueCapacity) {}

Queue* Service::State::queue_for(Task task) {
  switch (task) {
    case Task::generate: return &generation_queue;
    case Task::embed: return &embedding_queue;
    case Task::rerank: return &rerank_queue;
    case Task::text:
    case Task::prompt: return &text_queue;
    case Task::none: break;
  }
  return nullptr;
}

Tenant& Service::State::tenant(const std::string& name) {
  const std::lock_guard lock(tenants_mutex);
  return tenants.try_emplace(name, metrics, options.stored_response_bytes).first->second;
}

Call::Call(Service::State& shared, const HttpRequest& given, Tenant& caller)
    : CallContext{.options = shared.options,
                  .id = given.id ? *given.id : random_id(),
                  .created = given.time ? *given.time : std::time(nullptr),
                  .template_time = given.time,
                  .repeatable = given.repeatable,
                  .responses = &caller.responses,
                  .can_stream = given.send_events != nullptr},
      service(shared),
      request(given),
      tenant(caller),
      deadline(options.request_timeout.count() > 0 ? Clock::now() + options.request_timeout
                                                   : Clock::time_point::max()) {}

void Call::check_wanted() const {
  if (request.stop.stop_requested()) throw Failure(503, "the request was stopped before its end");
  if (Clock::now() < deadline) return;
  throw Failure(504, fmt::format("the request took more than the {} s of --request-timeout",
                                 options.request_timeout.count()));
}

void Call::require_trust() const {
  if (request.is_trusted) return;
  throw Failure(403,
                "pulling and deleting models need an API key, or else a server on loopback and no "
                "proxy before it. Another site's page may never do it");
}

std::string Call::query(std::string_view name) const {
  const std::string_view path = request.path;
  const std::size_t start = path.find('?');
  if (start == std::string_view::npos) return "";
  for (const std::string_view pair : words(path.substr(start + 1), "&")) {
    if (pair.starts_with(name) && pair.substr(name.size()).starts_with('=')) {
      return percent_decode(pair.substr(name.size() + 1));
    }
  }
  return "";
}

std::string Call::model_name() const {
  if (body) {
    if (const JsonReader name = (*body)["model"]; name->is_string()) return name.text();
  }
  return query("model");
}

void Call::join_queue(Task task) {
  if (Queue* queue = service.queue_for(task); queue != nullptr && !place) place.emplace(*queue);
}

void Call::use_model(Task task, std::string_view name, UnknownName unknown) try {
  join_queue(task);
  const Clock::time_point start = Clock::now();
  const std::string autoload = query("autoload");
  const bool may_load =
      autoload.empty() ? service.registry.autoloads() : autoload == "true" || autoload == "1";
  model =
      service.registry.acquire(task, name, unknown, {keep_alive, may_load, request.stop, deadline});
  load_time = Clock::now() - start;
} catch (const Error& error) {
  if (error.kind() == ErrorKind::cancelled) check_wanted();
  throw;
}

HttpResponse object_response(const Call& call, LazyObject object) {
  call.add_warnings(object.fields());
  return {.body = object.text()};
}

HttpResponse json_response(const Call& call, Json object) {
  return object_response(call, LazyObject(std::move(object)));
}

}  // namespace lockstep::server
