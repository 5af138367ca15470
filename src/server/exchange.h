// A request and its response, free of any transport: a socket, a batch file and the C ABI all make
// them.

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/lazy_text.h"
#include "protocol/call.h"

namespace lockstep::server {

using protocol::Failure;

using Headers = std::vector<std::pair<std::string, std::string>>;

/// How a stream sets its events apart.
struct StreamForm {
  std::string_view content_type;
  std::string_view separator;  // It ends each event, and is never inside one.
};

/// Ollama's routes send lines of JSON, and all others server-sent events.
StreamForm stream_form(std::string_view path);
bool is_stream_type(std::string_view content_type);

/// Every transport does this to a stream. JSON allows U+0085, U+2028 and U+2029 as they are, but
/// httpx, and so Ollama's client, ends a line at each. A stream has them only inside strings.
std::string escape_line_separators(std::string_view events);

/// Without the query, or the slashes that joining a base URL to a route tends to add.
inline std::string_view plain_path(std::string_view path) {
  path = path.substr(0, path.find('?'));
  while (path.starts_with("//")) path.remove_prefix(1);
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return path;
}

struct HttpRequest {
  std::string method = "POST";
  std::string path;  // such as "/v1/chat/completions", with any query
  std::string body;
  Headers headers;  // names in lower case
  /// Who is asking. Tenants share no cached prefix, draft history, stored response, slot or metric.
  /// The default tenant has the empty name, and its /metrics covers all of them.
  std::string tenant;
  /// Whether the caller may download and delete models. Only the HTTP server's gatekeeper sets it.
  bool is_trusted = false;

  /// A stop ends the request's work within one step. Its response is then a 503.
  std::stop_token stop;
  /// Takes whole events of a stream. Its first call commits the status 200. Without it,
  /// `"stream": true` is a 400.
  std::function<void(LazyText events)> send_events;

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
  /// JSON, for every error and POST route but a plain transcript. After a call of `send_events`,
  /// the last events. It owns what it needs to write its large parts, so it may outlive the
  /// service.
  LazyText body;
  std::string_view content_type = "application/json; charset=utf-8";  // a literal
  Headers headers;
};

/// The response for when memory or threads have run out so far that no error can be written. Making
/// it allocates nothing.
inline HttpResponse bare_failure() noexcept { return {.status = 503}; }

/// Its body has the shape that the clients of `path` expect.
HttpResponse error_response(const Failure& failure, std::string_view path,
                            std::span<const std::string> warnings = {});

/// Holds one response, whole or streamed, until its transport takes it. Its owner guards it with a
/// mutex.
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
  /// Whether a reader need not wait: there are events, or the response has ended.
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
