#include "server/http/outbox.h"

#include <utility>

#include "server/failure.h"

namespace lockstep::server {

void Outbox::add_events(LazyText events) {
  events_ += std::move(events);
  streams_ = true;
}

void Outbox::finish(HttpResponse response) noexcept {
  streams_ |= response.content_type == kEventStreamType;
  lacks_error_ = response.status == bare_failure().status && response.body.empty();
  ending_ = std::move(response);
}

HttpResponse& Outbox::ending(std::string_view path) {
  if (lacks_error_) {
    const Failure failure(ending_->status, "out of memory or threads");
    ending_ =
        streams_ ? HttpResponse{.body = error_event(failure, path)} : error_response(failure, path);
    lacks_error_ = false;
  }
  return *ending_;
}

}  // namespace lockstep::server
