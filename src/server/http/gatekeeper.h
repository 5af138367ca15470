// Who may use the server. From the head of a request alone, it checks the Host, the Origin, the
// path prefix and the API key, and so decides whether the body is read.

#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "options/service.h"
#include "server/exchange.h"

namespace lockstep::server {

using options::HttpOptions;

/// Where a server listens, which decides who can connect to it.
enum class Reach { socket_file, loopback, network };

class Gatekeeper {
 public:
  explicit Gatekeeper(HttpOptions options);

  /// A refusal or the answer to a preflight, or nothing if the request may go on. It takes the
  /// prefix off the path, names the tenant, and says whether the caller is trusted.
  std::optional<HttpResponse> screen(HttpRequest& request, Reach reach) const;

  /// For any response to this request.
  Headers cors_headers(const HttpRequest& request) const;

 private:
  using Digest = std::array<unsigned char, 32>;

  static Digest digest(std::string_view key);
  void check_host(std::string_view host) const;
  /// `origin` is in lower case.
  bool may_read_responses(std::string_view origin) const;
  void check_origin(const HttpRequest& request) const;
  /// Whether it is from another site's page, or from a browser extension that is not listed.
  bool has_foreign_origin(const HttpRequest& request) const;
  static std::optional<Digest> find_key(const HttpRequest& request,
                                        const std::vector<Digest>& keys);
  std::string tenant_of(const HttpRequest& request) const;

  HttpOptions options_;
  std::vector<Digest> keys_;
  std::vector<Digest> metrics_keys_;
};

}  // namespace lockstep::server
