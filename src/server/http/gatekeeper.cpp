#include "server/http/gatekeeper.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/crypto.h>
#include <openssl/sha.h>

#include <algorithm>
#include <set>

#include "base/strings.h"

namespace lockstep::server {
namespace {

/// Of "host:port", in lower case.
std::string host_name(std::string_view authority) {
  const std::size_t colon = authority.rfind(':');
  const bool has_port =
      colon != std::string_view::npos &&
      authority.find_first_not_of("0123456789", colon + 1) == std::string_view::npos;
  return ascii_lower(has_port ? authority.substr(0, colon) : authority);
}

bool names_loopback(std::string_view name) {
  if (name.ends_with('.')) name.remove_suffix(1);
  // host.docker.internal is how a container of Docker Desktop reaches its host's loopback.
  if (name == "0.0.0.0" || name == "host.docker.internal") return true;
  return name == "localhost" || name.ends_with(".localhost") || name == "[::1]" ||
         (name.starts_with("127.") &&
          name.find_first_not_of("0123456789.") == std::string_view::npos);
}

bool is_listed(const std::vector<std::string>& list, std::string_view name) {
  return std::any_of(list.begin(), list.end(),
                     [&](const std::string& entry) { return entry == "*" || entry == name; });
}

/// Whether the origin, in lower case, is that of a program's own pages in a web view. No web site
/// and no browser extension can have one of these.
bool is_installed_program(std::string_view origin) {
  constexpr std::string_view kSchemes[] = {"app://",   "capacitor://",   "ionic://",
                                           "tauri://", "vscode-file://", "vscode-webview://",
                                           "wails://"};
  // On Windows, Tauri serves its pages under a reserved name instead of a scheme.
  return origin == "http://tauri.localhost" || origin == "https://tauri.localhost" ||
         std::ranges::any_of(kSchemes, [&](auto scheme) { return origin.starts_with(scheme); });
}

bool is_web_origin(std::string_view origin) {
  return origin == "null" || origin.starts_with("http://") || origin.starts_with("https://");
}

/// Behind a proxy that rewrites Host, only Sec-Fetch-Site shows that the page is the server's own.
bool is_own_page(const HttpRequest& request) {
  return ascii_lower(request.header("origin"))
             .ends_with("://" + ascii_lower(request.header("host"))) ||
         request.header("sec-fetch-site") == "same-origin";
}

/// A proxy on this machine connects from loopback, whoever its client is.
bool came_through_proxy(const HttpRequest& request) {
  constexpr std::string_view kMarks[] = {
      "forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-forwarded-proto", "x-real-ip"};
  const std::string host = host_name(request.header("host"));
  return (!host.empty() && !names_loopback(host)) ||
         std::ranges::any_of(kMarks, [&](auto name) { return !request.header(name).empty(); });
}

/// Health checks carry no key, and the page asks its user for one.
bool needs_no_key(std::string_view path) {
  path = plain_path(path);
  return path == "/" || path == "/health" || path == "/v1/health";
}

HttpResponse preflight_response(const HttpRequest& request) {
  return {.status = 204,
          .headers = {{"Access-Control-Allow-Methods", "GET, POST, DELETE"},
                      {"Access-Control-Allow-Headers",
                       std::string(request.header("access-control-request-headers"))},
                      {"Access-Control-Max-Age", "600"}}};
}

}  // namespace

Gatekeeper::Gatekeeper(HttpOptions options) : options_(std::move(options)) {
  for (const std::string& key : options_.api_keys) keys_.push_back(digest(key));
  for (const std::string& key : options_.metrics_keys) metrics_keys_.push_back(digest(key));
  // With one key there is one tenant, so that key may see the metrics of the whole server.
  if (std::set(keys_.begin(), keys_.end()).size() == 1) metrics_keys_.push_back(keys_.front());
  for (std::string& host : options_.allowed_hosts) host = host_name(host);
  for (std::string& origin : options_.cors_origins) {
    origin = ascii_lower(origin);
    if (origin.ends_with('/')) origin.pop_back();
  }
  std::string& prefix = options_.path_prefix;
  if (!prefix.starts_with('/')) prefix.insert(0, "/");
  if (prefix.ends_with('/')) prefix.pop_back();
}

std::optional<HttpResponse> Gatekeeper::screen(HttpRequest& request, Reach reach) const {
  const std::string& prefix = options_.path_prefix;
  try {
    if (reach == Reach::loopback || !options_.allowed_hosts.empty())
      check_host(request.header("host"));
    check_origin(request);
    // The page's links are relative, so they need the last slash.
    if (request.path == prefix)
      return HttpResponse{.status = 308, .headers = {{"Location", prefix + '/'}}};
    if (!request.path.starts_with(prefix + '/')) {
      throw Failure(404, fmt::format("every route starts with {}/", prefix));
    }
    request.path.erase(0, prefix.size());
    if (request.method == "OPTIONS" && !cors_headers(request).empty())
      return preflight_response(request);
    if (!keys_.empty() && !needs_no_key(request.path)) request.tenant = tenant_of(request);
    const bool is_local = reach != Reach::network && !came_through_proxy(request);
    request.is_trusted =
        (keys_.empty() ? is_local : !request.tenant.empty()) && !has_foreign_origin(request);
    return std::nullopt;
  } catch (const Failure& failure) {
    return error_response(failure, request.path);
  }
}

Headers Gatekeeper::cors_headers(const HttpRequest& request) const {
  const std::string_view origin = request.header("origin");
  if (!may_read_responses(ascii_lower(origin))) return {};
  return {{"Access-Control-Allow-Origin", std::string(origin)},
          {"Access-Control-Expose-Headers", "Retry-After"},
          {"Vary", "Origin"}};
}

bool Gatekeeper::may_read_responses(std::string_view origin) const {
  return !origin.empty() &&
         (is_listed(options_.cors_origins, origin) || is_installed_program(origin));
}

bool Gatekeeper::has_foreign_origin(const HttpRequest& request) const {
  const std::string origin = ascii_lower(request.header("origin"));
  if (origin.empty() || is_installed_program(origin) || is_own_page(request)) return false;
  return is_web_origin(origin) || !is_listed(options_.cors_origins, origin);
}

Gatekeeper::Digest Gatekeeper::digest(std::string_view key) {
  Digest result{};
  SHA256(reinterpret_cast<const unsigned char*>(key.data()), key.size(), result.data());
  return result;
}

/// A web site can point its own name at 127.0.0.1, but its requests still carry that name.
void Gatekeeper::check_host(std::string_view host) const {
  const std::string name = host_name(host);
  if (name.empty() || names_loopback(name) || is_listed(options_.allowed_hosts, name)) return;
  throw Failure(403, fmt::format("the Host '{:.100}' is not allowed; see --allowed-hosts", host));
}

/// Without CORS headers another site cannot read a response, but could still make the server work.
/// An origin of another scheme, such as a browser extension's, may send what needs no preflight.
void Gatekeeper::check_origin(const HttpRequest& request) const {
  const std::string origin = ascii_lower(request.header("origin"));
  if (origin.empty() || may_read_responses(origin)) return;
  if (!is_web_origin(origin) && request.method != "OPTIONS") return;
  if (is_own_page(request)) return;
  throw Failure(403,
                fmt::format("the Origin '{:.100}' is not allowed; see --cors-origins", origin));
}

/// It compares digests, which have one length, and never stops early. So the time that it takes
/// tells nothing about a key.
std::optional<Gatekeeper::Digest> Gatekeeper::find_key(const HttpRequest& request,
                                                       const std::vector<Digest>& keys) {
  constexpr std::string_view scheme = "bearer ";
  std::string_view bearer = request.header("authorization");
  if (ascii_lower(bearer.substr(0, scheme.size())) == scheme) bearer.remove_prefix(scheme.size());
  std::optional<Digest> found;
  // If both headers hold a valid key, the later one counts.
  for (const Digest& given : {digest(request.header("x-api-key")), digest(bearer)}) {
    for (const Digest& key : keys) {
      if (CRYPTO_memcmp(given.data(), key.data(), key.size()) == 0) found = key;
    }
  }
  return found;
}

/// A tenant is named by the digest of its key. That name is the same after a restart, so the tenant
/// finds its own files in a cache folder again, and those files do not hold the key.
std::string Gatekeeper::tenant_of(const HttpRequest& request) const {
  if (plain_path(request.path) == "/metrics" && find_key(request, metrics_keys_)) return "";
  const std::optional<Digest> key = find_key(request, keys_);
  if (!key) throw Failure(401, "Invalid API Key");
  return fmt::format("{:02x}", fmt::join(*key, ""));
}

}  // namespace lockstep::server
