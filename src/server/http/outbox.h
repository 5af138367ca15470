// Holds what a route has produced until its transport, a socket or the C ABI, takes it.
#pragma once

#include <optional>
#include <string_view>

#include "server/exchange.h"

namespace lockstep::server {

/// One response, whole or streamed. Its owner guards it with a mutex.
class Outbox {
 public:
  void add_events(LazyText events);
  /// It allocates nothing, so a response can always be ended. A bare_failure() gets its error
  /// later, when the transport reads it.
  void finish(HttpResponse response) noexcept;

  /// Whether the status is known. That of a stream is 200, however it ends.
  bool has_begun() const { return streams_ || ending_; }
  bool streams() const { return streams_; }
  /// Whether next_text() is the end of the body.
  bool is_at_ending() const { return ending_ && events_.empty(); }
  /// Whether next_text() has any text, or never will again.
  bool has_news() const { return ending_ || !events_.empty(); }
  /// Roughly the memory that the unread events take.
  std::size_t backlog_bytes() const { return events_.held_bytes(); }

  // `path` is that of the request, which decides the shape of an error.

  /// The response that finish() was given.
  HttpResponse& ending(std::string_view path);
  /// The part of the body that comes next, for the transport to consume.
  LazyText& next_text(std::string_view path) {
    return is_at_ending() ? ending(path).body : events_;
  }

 private:
  LazyText events_;
  bool streams_ = false;
  std::optional<HttpResponse> ending_;
  bool lacks_error_ = false;
};

}  // namespace lockstep::server
