#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/exchange.h"

namespace lockstep::server {

struct AccessOptions {
  std::vector<std::string> api_keys;       // none lets everyone in
  std::vector<std::string> metrics_keys;   // open /metrics alone, for all tenants together
  std::vector<std::string> allowed_hosts;  // besides the names of loopback; "*" is any
  std::vector<std::string> cors_origins;   // whose pages may call the server; "*" is any
  std::string path_prefix;                 // such as "/llm", before every route
};

/// Decides from the head of a request whether its body is read.
class Gatekeeper {
 public:
  explicit Gatekeeper(AccessOptions options);

  /// A refusal or the answer to a preflight, or nothing if the request may go on. It takes the
  /// prefix off the path, and names the tenant. `on_loopback` is whether the server listens there
  /// alone.
  std::optional<HttpResponse> screen(HttpRequest& request, bool on_loopback) const;

  /// For any response to this request.
  Headers cors_headers(const HttpRequest& request) const;

 private:
  using Digest = std::array<unsigned char, 32>;

  static Digest digest(std::string_view key);
  void check_host(std::string_view host) const;
  void check_origin(const HttpRequest& request) const;
  static std::optional<Digest> find_key(const HttpRequest& request,
                                        const std::vector<Digest>& keys);
  std::string tenant_of(const HttpRequest& request) const;

  AccessOptions options_;
  std::vector<Digest> keys_;
  std::vector<Digest> metrics_keys_;
};

}  // namespace lockstep::server
