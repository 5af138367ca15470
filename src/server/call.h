#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/lazy_json.h"
#include "base/log.h"
#include "server/body.h"
#include "server/context.h"

namespace lockstep::server {

using Clock = std::chrono::steady_clock;

/// One request on its way through a route. It stays on the thread that made it.
class Call {
 public:
  Call(Context& shared, const HttpRequest& given);

  /// Throws if the request has been stopped, or its time is up.
  void check_wanted() const;

  /// Those that this thread has logged since the call began.
  const std::vector<std::string>& warnings() const { return collector_.warnings(); }

  /// Adds a server-sent event with this JSON text, to go out with the next flush().
  void emit(LazyText data);
  /// The same, under the name in its field "type".
  void emit_named(const LazyObject& data);
  void emit_text(std::string events);
  /// The first call commits the response to be a stream.
  void flush();
  bool committed() const { return committed_; }
  std::size_t unsent_bytes() const { return unsent_.held_bytes(); }
  /// The response of a stream, which holds its last events.
  HttpResponse end_stream();

  Context& context;
  const HttpRequest& request;
  Tenant& tenant;
  const std::string id;  // without any prefix
  const std::int64_t created;
  const Clock::time_point deadline;

  std::string_view query;
  std::string resource;  // the end of a path such as /v1/models/ID, decoded
  std::optional<Queue::Place> place;
  Body body;

 private:
  WarningCollector collector_;
  LazyText unsent_;
  bool committed_ = false;
};

/// Adds the call's warnings to `body`. A list has no room for them, so its first item gets them.
HttpResponse json_response(const Call& call, Json body);

}  // namespace lockstep::server
