// An HTTP client over libcurl, for the hub and for `lockstep ps`.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "hub/settings.h"

namespace lockstep::hub {

struct HttpResponse {
  long status = 0;
  std::map<std::string, std::string, std::less<>> headers;  // names in upper case; printable ASCII
  std::string failure;    // why the exchange did not finish, if it did not
  bool was_sent = false;  // the request left this machine, whether or not an answer came
  std::string host;       // that answered, or failed to

  std::string_view header(std::string_view name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? std::string_view() : found->second;
  }
  /// How long it asks the client to wait, in Retry-After or else in RateLimit.
  std::optional<std::chrono::seconds> asked_wait() const;
  bool is_success() const { return failure.empty() && status / 100 == 2; }
};

/// Any callback may throw, which abandons the request.
struct HttpRequest {
  std::string url;
  long timeout_s = 0;
  std::uint64_t from_byte = 0;
  /// Takes the body of a 2xx response in pieces. Without it the request is a HEAD.
  std::function<void(const HttpResponse&, std::string_view)> receive;
  /// Whether a redirect already says enough, and need not be followed.
  std::function<bool(const HttpResponse&)> is_enough;
  /// Called about once a second while nothing arrives.
  std::function<void()> waiting;
};

/// Keeps its connections open between requests. The token goes to the endpoint's scheme, host and
/// port, and nowhere else.
class HttpClient {
 public:
  explicit HttpClient(Settings settings);

  const Settings& settings() const { return settings_; }

  /// Follows redirects.
  HttpResponse send(const HttpRequest& request);

 private:
  HttpResponse send_once(const std::string& url, const HttpRequest& request);

  Settings settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

/// Percent-encodes a path, keeping its slashes.
std::string escape_path(std::string_view path);

}  // namespace lockstep::hub
