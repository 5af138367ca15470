#include "server/call.h"

#include <ctime>
#include <random>

namespace lockstep::server {
namespace {

constexpr std::size_t kIdLength = 32;

/// It must not be guessed, since it is all that it takes to read a stored response.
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

void Call::emit(const Json& data) { unsent_ += fmt::format("data: {}\n\n", dump_json(data)); }

void Call::emit_named(const Json& data) {
  unsent_ += fmt::format("event: {}\n", string_field(data, "type"));
  emit(data);
}

void Call::emit_text(std::string_view events) { unsent_ += events; }

void Call::flush() {
  if (committed_ && unsent_.empty()) return;
  committed_ = true;
  request.send_events(std::exchange(unsent_, {}));
}

HttpResponse Call::end_stream() {
  return {.body = std::move(unsent_), .content_type = std::string(kEventStreamType)};
}

}  // namespace lockstep::server
