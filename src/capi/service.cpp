// The functions of a service and its exchanges. The routes block, so each exchange has a thread, as
// each of the server's requests does.

#include "server/service.h"

#include <condition_variable>
#include <limits>
#include <thread>

#include "capi/objects.h"

namespace lockstep::capi {

template <>
struct Object<lockstep_service> : Resource {
  static constexpr std::string_view kName = "service";

  Object(lockstep_engine* engine, lockstep_embedder* embedder, lockstep_embedder* reranker,
         server::ServiceOptions options)
      : value({hold(engine), hold(embedder), hold(reranker)}, std::move(options)) {}

  template <class Handle>
  decltype(Object<Handle>::value)* hold(Handle* handle) {
    if (handle == nullptr) return nullptr;
    const auto model = find(handle);
    models.push_back(model);
    return &model->value;
  }

  std::vector<std::shared_ptr<Resource>> models;  // before `value`, which borrows them
  server::Service value;
};

template <>
struct Object<lockstep_exchange> : Resource {
  static constexpr std::string_view kName = "exchange";
  static constexpr std::size_t kWholeText = std::numeric_limits<std::size_t>::max();

  Object(std::shared_ptr<Object<lockstep_service>> source, server::HttpRequest given)
      : service(std::move(source)), request(std::move(given)) {
    request.stop = stop.get_token();
    request.send_events = [this](LazyText events) {
      publish([&] { outbox.add_events(std::move(events)); });
    };
    try {
      worker = std::thread([this] { work(); });
    } catch (const std::exception&) {
      outbox.finish(server::bare_failure());
    }
  }

  ~Object() override {
    stop.request_stop();
    if (worker.joinable()) worker.join();
  }

  void close() noexcept override {
    waker.close();
    stop.request_stop();
  }

  void work() {
    server::HttpResponse response = service->value.handle(request);
    try {
      // The caller gets such a body in one read, which must not hold up its event loop.
      if (!server::is_stream_type(response.content_type)) response.body.peek(kWholeText);
    } catch (const std::bad_alloc&) {
      response = server::bare_failure();
    }
    publish([&] { outbox.finish(std::move(response)); });
  }

  template <class Change>
  void publish(const Change& change) {
    {
      const std::lock_guard lock(mutex);
      change();
    }
    changed.notify_all();
    waker.wake();
  }

  lockstep_status read_head(int32_t timeout_ms, char** json) {
    std::unique_lock lock(mutex);
    if (!changed.wait_until(lock, deadline_in(timeout_ms), [&] { return outbox.has_begun(); })) {
      return LOCKSTEP_PENDING;
    }
    Json head = {{"status", 200},
                 {"content_type", server::stream_form(request.path).content_type},
                 {"headers", Json::object()}};
    if (!outbox.streams()) {
      const server::HttpResponse& response = outbox.ending(request.path);
      head["status"] = response.status;
      head["content_type"] = response.content_type;
      for (const auto& [name, value] : response.headers) head["headers"][name] = value;
    }
    give(dump_json(head), json);
    return LOCKSTEP_OK;
  }

  lockstep_status read_body(int32_t timeout_ms, char** data, size_t* size) {
    std::unique_lock lock(mutex);
    const auto is_ready = [&] { return outbox.has_news(); };
    if (!changed.wait_until(lock, deadline_in(timeout_ms), is_ready)) return LOCKSTEP_PENDING;
    LazyText& unread = outbox.next_text(request.path);
    if (unread.empty()) return LOCKSTEP_END;
    const std::string_view text = outbox.streams() ? whole_events(unread) : unread.peek(kWholeText);
    if (outbox.streams()) {
      give(server::escape_line_separators(text), data, size);
    } else {
      give(text, data, size);
    }
    unread.drop(text.size());
    return LOCKSTEP_OK;
  }

  /// The first events, as many as fill about a block, and at least one.
  std::string_view whole_events(LazyText& events) const {
    const std::string_view separator = server::stream_form(request.path).separator;
    std::string_view text = events.peek(LazyText::kBlockBytes);
    while (!events.is_written() && text.rfind(separator) == std::string_view::npos) {
      text = events.peek(2 * text.size());
    }
    return events.is_written() ? text : text.substr(0, text.rfind(separator) + separator.size());
  }

  std::shared_ptr<Object<lockstep_service>> service;
  server::HttpRequest request;
  std::stop_source stop;
  Waker waker;

  std::mutex mutex;
  std::condition_variable changed;
  server::Outbox outbox;

  std::thread worker;
};

namespace {

void read_exchange_options(const JsonReader& fields, server::HttpRequest& request) {
  fields["tenant"].read(request.tenant);
  request.id = fields["id"].optional<std::string>();
  request.time = fields["time"].optional<std::int64_t>();
  request.seed = fields["seed"].optional<std::int64_t>();
  fields["repeatable"].read(request.repeatable);
}

}  // namespace
}  // namespace lockstep::capi

using namespace lockstep;
using namespace lockstep::capi;

lockstep_service* lockstep_service_create(lockstep_engine* engine, lockstep_embedder* embedder,
                                          lockstep_embedder* reranker, const char* options) {
  return construct<lockstep_service>([&] {
    if (engine == nullptr && embedder == nullptr && reranker == nullptr) {
      fail_call("engine, embedder and reranker are all null");
    }
    return make<lockstep_service>(engine, embedder, reranker,
                                  options_argument<server::ServiceOptions>(options));
  });
}

void lockstep_service_free(lockstep_service* service) { destroy(service); }

lockstep_exchange* lockstep_exchange_start(lockstep_service* service, const char* method,
                                           const char* path, const char* body, size_t body_size,
                                           const char* options) {
  return construct<lockstep_exchange>([&] {
    server::HttpRequest request;
    request.method = required(method, "method");
    request.path = required(path, "path");
    request.body = text_argument(body, body_size, "body");
    read_options(options,
                 [&](const JsonReader& fields) { read_exchange_options(fields, request); });
    return make<lockstep_exchange>(find(service), std::move(request));
  });
}

void lockstep_exchange_free(lockstep_exchange* exchange) { destroy(exchange); }

lockstep_status lockstep_exchange_head(lockstep_exchange* exchange, int32_t timeout_ms,
                                       char** json) {
  clear_outputs(json);
  return guard([&] { return find(exchange)->read_head(timeout_ms, required(json, "json")); });
}

lockstep_status lockstep_exchange_next(lockstep_exchange* exchange, int32_t timeout_ms, char** data,
                                       size_t* size) {
  clear_outputs(data, size);
  return guard([&] { return find(exchange)->read_body(timeout_ms, required(data, "data"), size); });
}

lockstep_status lockstep_exchange_on_ready(lockstep_exchange* exchange, lockstep_wake_fn wake,
                                           void* user) {
  return guard([&] { find(exchange)->waker.set(wake, user); });
}

lockstep_status lockstep_exchange_cancel(lockstep_exchange* exchange) {
  return guard([&] { find(exchange)->stop.request_stop(); });
}
