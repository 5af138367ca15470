#include "server/call.h"

#include <ctime>
#include <random>

namespace lockstep::server {
namespace {

constexpr std::size_t kIdLength = 32;

/// It must not be guessed, since anyone with the same API key can read a stored response by its id.
std::string random_id() {
  std::random_device source;
  std::string id;
  while (id.size() < kIdLength) id += fmt::format("{:08x}", source());
  return id;
}

Clock::time_point deadline_after(std::chrono::seconds limit) {
  return limit.count() > 0 ? Clock::now() + limit : Clock::time_point::max();
}

}  // namespace

Call::Call(Context& shared, const HttpRequest& given)
    : context(shared),
      request(given),
      tenant(shared.tenant(given.tenant)),
      id(given.id ? *given.id : random_id()),
      created(given.time ? *given.time : std::time(nullptr)),
      deadline(deadline_after(shared.options.request_timeout)) {}

void Call::check_wanted() const {
  if (request.stop.stop_requested()) throw Failure(503, "the request was stopped before its end");
  if (Clock::now() >= deadline) {
    throw Failure(504, fmt::format("the request took more than the {} s of --request-timeout",
                                   context.options.request_timeout.count()));
  }
}

void Call::emit(LazyText data) { unsent_ += "data: " + std::move(data) + "\n\n"; }

void Call::emit_named(const LazyObject& data) {
  unsent_ +=
      fmt::format("event: {}\ndata: ", string_field(data.fields(), "type")) + data.text() + "\n\n";
}

void Call::emit_text(std::string events) { unsent_ += std::move(events); }

void Call::flush() {
  if (committed_ && unsent_.empty()) return;
  committed_ = true;
  request.send_events(std::exchange(unsent_, {}));
}

HttpResponse Call::end_stream() {
  return {.body = std::exchange(unsent_, {}), .content_type = kEventStreamType};
}

HttpResponse json_response(const Call& call, Json body) {
  if (!body.empty()) add_warnings(body.is_array() ? body.front() : body, call.warnings());
  return {.body = dump_json(body)};
}

}  // namespace lockstep::server
