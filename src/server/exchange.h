#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

/// A request and its response, free of any transport: a socket and a batch file both make them.
namespace lockstep::server {

using Headers = std::vector<std::pair<std::string, std::string>>;

inline constexpr std::string_view kEventStreamType = "text/event-stream";

struct HttpRequest {
  std::string method = "POST";
  std::string path;  // such as "/v1/chat/completions", with any query
  std::string body;
  Headers headers;  // names in lower case

  /// A stop ends the request's work within one step. Its response is then a 503.
  std::stop_token stop;
  /// Takes the text of server-sent events. Its first call commits the status 200. Without it,
  /// `"stream": true` is a 400.
  std::function<void(std::string events)> send_events;

  // For a caller that wants the same response every time. Otherwise chance and the clock give them.
  std::optional<std::string> id;     // what follows "chatcmpl-", "msg_" and so on
  std::optional<std::int64_t> time;  // `created` and the template's clock, in seconds since 1970
  std::optional<std::int64_t> seed;  // for a request that would get a random one
  /// Leaves out what depends on the cache, the drafts or the speed. Nothing is stored, either.
  bool repeatable = false;

  /// The first value of a header, or an empty text.
  std::string_view header(std::string_view name) const {
    for (const auto& [key, value] : headers) {
      if (key == name) return value;
    }
    return {};
  }
};

struct HttpResponse {
  int status = 200;
  /// JSON, for every POST route and every error. After a call of `send_events`, the last events.
  std::string body;
  std::string content_type = "application/json; charset=utf-8";
  Headers headers;
};

}  // namespace lockstep::server
