#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/body.h"
#include "server/context.h"

namespace lockstep::server {

using Clock = std::chrono::steady_clock;

/// One request on its way through a route.
class Call {
 public:
  Call(Context& shared, const HttpRequest& given);

  /// Throws if the request has been stopped, or its time is up.
  void check_wanted() const;

  /// Adds a server-sent event, to go out with the next flush().
  void emit(const Json& data);
  /// The same, under the name in its field "type".
  void emit_named(const Json& data);
  void emit_text(std::string_view events);
  /// The first call commits the response to be a stream.
  void flush();
  bool committed() const { return committed_; }
  std::size_t unsent_bytes() const { return unsent_.size(); }
  /// The response of a stream, which holds its last events.
  HttpResponse end_stream();

  Context& context;
  const HttpRequest& request;
  const std::string id;  // without any prefix
  const std::int64_t created;
  const Clock::time_point deadline;

  std::string_view query;
  std::string resource;  // the end of a path such as /v1/models/ID, decoded
  std::optional<Queue::Place> place;
  Body body;

 private:
  std::string unsent_;
  bool committed_ = false;
};

inline HttpResponse json_response(const Json& body) { return {.body = dump_json(body)}; }

}  // namespace lockstep::server
