#include "server/service.h"

#include "base/log.h"
#include "base/spelling.h"
#include "server/call.h"

namespace lockstep::server {
namespace {

/// nginx's status for a client that has gone. It is counted, and never sent.
constexpr int kStoppedStatus = 499;

/// This much of a body is written before its status is sent, which is all of most bodies. So they
/// have a known length, and a failure to write them is still an error status.
constexpr std::size_t kEagerBodyBytes = std::size_t{1} << 20;

bool serves(const Route& route, std::string_view path) {
  if (!route.path.ends_with('*')) return route.path == path;
  return path.starts_with(route.path.substr(0, route.path.size() - 1));
}

std::optional<std::chrono::milliseconds> read_keep_alive(const JsonReader& value) {
  if (!value) return std::nullopt;
  const auto time = options::parse_keep_alive(value->is_number()   ? dump_json(value.json())
                                              : value->is_string() ? value.text()
                                                                   : "");
  if (!time) value.reject(options::kKeepAliveForms);
  return time;
}

HttpResponse no_such_route(const HttpRequest& request, std::string_view path) {
  std::string allowed;
  for (const Route& route : routes()) {
    if (serves(route, path))
      allowed += fmt::format("{}{}", allowed.empty() ? "" : ", ", route.method);
  }
  if (allowed.empty())
    return error_response({404, fmt::format("there is no route {:.200}", path)}, path);
  HttpResponse response = error_response(
      {405, fmt::format("{:.200} takes {}, not {:.20}", path, allowed, request.method)}, path);
  response.headers.emplace_back("Allow", allowed);
  return response;
}

HttpResponse follow_route(const Route& route, Call& call) {
  if (route.path.ends_with('*')) {
    call.resource = percent_decode(plain_path(call.request.path).substr(route.path.size() - 1));
  }
  try {
    // A missing model and a full queue are reported before any memory is spent on the body.
    call.service.registry.check_offers(route.task);
    call.join_queue(route.task);
    if (route.method == "POST" && route.setup >= Route::Setup::body) {
      const HttpRequest& request = call.request;
      call.body.emplace(route.parse != nullptr
                            ? route.parse(request.body, request.header("content-type"))
                            : protocol::parse_body(request.body));
      call.keep_alive = read_keep_alive((*call.body)["keep_alive"]);
    }
    if (route.task != Task::none && route.setup == Route::Setup::model) {
      call.use_model(route.task, call.model_name(), UnknownName::takes_default);
    }
    HttpResponse response = route.handle(call);
    if (!call.is_streaming) response.body.peek(kEagerBodyBytes);
    return response;
  } catch (const std::exception&) {
    call.body.reset();  // which may be what took the memory
    const Failure failure = protocol::current_failure();
    HttpResponse last{.status = failure.status,
                      .content_type = stream_form(route.path).content_type};
    if (!call.is_streaming) {
      last = error_response(failure, route.path, call.collector.warnings());
    } else if (call.response) {
      call.response->write_failure(failure);
      last.body = call.response->take_events();
    } else {
      last.body =
          error_event(failure, protocol::error_shape(route.path), call.collector.warnings());
    }
    if (failure.status == 500)
      notify(LogLevel::warning, "{} failed: {}", route.path, failure.what());
    return last;
  }
}

}  // namespace

Service::Service(const Models& models, ServiceOptions options)
    : state_(std::make_unique<State>(models, std::move(options))) {}

Service::~Service() = default;

HttpResponse Service::handle(const HttpRequest& request) {
  const std::string_view path = plain_path(request.path);
  try {
    for (const Route& route : routes()) {
      if (route.method != request.method || !serves(route, path)) continue;
      Call call(*state_, request, state_->tenant(request.tenant));
      HttpResponse response = follow_route(route, call);
      const bool stopped = response.status == 503 && request.stop.stop_requested();
      call.tenant.metrics.count_response(route.path, stopped ? kStoppedStatus : response.status);
      return response;
    }
    return no_such_route(request, path);
  } catch (const std::exception&) {
    return bare_failure();
  }
}

int Service::slots() const { return state_->slots; }

}  // namespace lockstep::server
