#include "server/service.h"

#include <charconv>

#include "base/log.h"
#include "server/routes/routes.h"

namespace lockstep::server {
namespace {

/// Which model a route needs, and so which queue it waits in.
enum class Task { none, text, generate, embed, rerank };

struct Route {
  std::string_view method;
  std::string_view path;  // one that ends with "/*" takes any longer path
  Task task;
  HttpResponse (*handle)(Call&);
};

constexpr Route kRoutes[] = {
    {"POST", "/v1/chat/completions", Task::generate, post_chat_completions},
    {"POST", "/chat/completions", Task::generate, post_chat_completions},
    {"POST", "/v1/chat/completions/input_tokens", Task::text, post_chat_input_tokens},
    {"POST", "/v1/chat/completions/control", Task::text, post_chat_control},
    {"POST", "/v1/completions", Task::generate, post_completions},
    {"POST", "/v1/responses", Task::generate, post_responses},
    {"POST", "/responses", Task::generate, post_responses},
    {"POST", "/v1/responses/input_tokens", Task::text, post_responses_input_tokens},
    {"GET", "/v1/responses/*", Task::none, get_response},
    {"DELETE", "/v1/responses/*", Task::none, delete_response},
    {"POST", "/v1/embeddings", Task::embed, post_embeddings},
    {"GET", "/v1/models", Task::none, get_models},
    {"GET", "/models", Task::none, get_models},
    {"GET", "/v1/models/*", Task::none, get_model},

    {"POST", "/v1/messages", Task::generate, post_messages},
    {"POST", "/v1/messages/count_tokens", Task::text, post_count_tokens},

    {"POST", "/completion", Task::generate, post_native_completion},
    {"POST", "/completions", Task::generate, post_native_completion},
    {"POST", "/infill", Task::generate, post_infill},
    {"POST", "/tokenize", Task::text, post_tokenize},
    {"POST", "/detokenize", Task::text, post_detokenize},
    {"POST", "/apply-template", Task::text, post_apply_template},
    {"POST", "/embedding", Task::embed, post_native_embedding},
    {"POST", "/embeddings", Task::embed, post_native_embedding},
    {"POST", "/rerank", Task::rerank, post_rerank},
    {"POST", "/reranking", Task::rerank, post_rerank},
    {"POST", "/v1/rerank", Task::rerank, post_rerank},
    {"POST", "/v1/reranking", Task::rerank, post_rerank},
    {"GET", "/health", Task::none, get_health},
    {"GET", "/v1/health", Task::none, get_health},
    {"GET", "/props", Task::none, get_props},
    {"GET", "/slots", Task::none, get_slots},
    {"GET", "/metrics", Task::none, get_metrics},
    {"GET", "/", Task::none, get_page},
};

/// nginx's status for a client that has gone. It is counted, and never sent.
constexpr int kStoppedStatus = 499;

/// This much of a body is written before its status is sent, which is all of most bodies. So they
/// have a known length, and a failure to write them is still an error status.
constexpr std::size_t kEagerBodyBytes = std::size_t{1} << 20;

bool serves(const Route& route, std::string_view path) {
  if (!route.path.ends_with('*')) return route.path == path;
  return path.starts_with(route.path.substr(0, route.path.size() - 1));
}

std::string percent_decode(std::string_view text) {
  std::string decoded;
  for (; !text.empty(); text.remove_prefix(1)) {
    unsigned char byte = 0;
    const bool is_escape = text.size() > 2 && text[0] == '%' &&
                           std::from_chars(&text[1], &text[2] + 1, byte, 16).ptr == &text[2] + 1;
    decoded += is_escape ? static_cast<char>(byte) : text[0];
    if (is_escape) text.remove_prefix(2);
  }
  return decoded;
}

HttpResponse no_such_route(const HttpRequest& request, std::string_view path) {
  std::string allowed;
  for (const Route& route : kRoutes) {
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

/// A missing model is reported before anything about the request.
Queue* queue_for(Task task, Context& context) {
  switch (task) {
    case Task::generate: context.engine(); return &context.generation_queue;
    case Task::embed: context.embedder(); return &context.embedding_queue;
    case Task::rerank: context.reranker(); return &context.rerank_queue;
    case Task::text: return &context.text_queue;
    case Task::none: break;
  }
  return nullptr;
}

HttpResponse follow_route(const Route& route, Call& call) {
  const HttpRequest& request = call.request;
  if (const std::size_t mark = request.path.find('?'); mark != std::string::npos) {
    call.query = std::string_view(request.path).substr(mark + 1);
  }
  if (route.path.ends_with('*')) {
    call.resource = percent_decode(plain_path(request.path).substr(route.path.size() - 1));
  }
  try {
    if (Queue* queue = queue_for(route.task, call.context)) call.place.emplace(*queue);
    if (route.method == "POST") call.body = Body::parse(request.body);
    HttpResponse response = route.handle(call);
    if (!call.committed()) response.body.peek(kEagerBodyBytes);
    return response;
  } catch (const std::exception&) {
    call.body = {};  // which may be what took the memory
    const Failure failure = current_failure();
    const std::vector<std::string> warnings = call.warnings();
    if (failure.status == 500)
      notify(LogLevel::warning, "{} failed: {}", route.path, failure.what());
    if (!call.committed()) return error_response(failure, route.path, warnings);
    call.emit_text(error_event(failure, route.path, warnings));
    HttpResponse last = call.end_stream();
    last.status = failure.status;
    return last;
  }
}

}  // namespace

struct Service::State : Context {
  using Context::Context;
};

Service::Service(const Models& models, ServiceOptions options)
    : state_(std::make_unique<State>(models, std::move(options))) {}

Service::~Service() = default;

HttpResponse Service::handle(const HttpRequest& request) {
  const std::string_view path = plain_path(request.path);
  try {
    for (const Route& route : kRoutes) {
      if (route.method != request.method || !serves(route, path)) continue;
      Call call(*state_, request);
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
