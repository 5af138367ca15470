#include "hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <ctime>
#include <exception>

#include "base/error.h"
#include "hub/text.h"

namespace lockstep::hub {
namespace {

constexpr int kMaxRedirects = 10;
constexpr std::size_t kMaxResponseHeaders = 256;

// Up to the path, with any user name and password.
std::string_view origin_of(std::string_view url) {
  return url.substr(0, url.find_first_of("/?#", url.find("://") + 3));
}

// For messages, which must not show a password or the signature of a URL.
std::string_view host_of(std::string_view url) {
  const std::string_view origin = origin_of(url);
  return origin.substr(origin.find_last_of("/@") + 1);
}

// The callbacks of one request. An exception waits here, as it may not pass through libcurl.
struct Exchange {
  CURL* curl;
  const HttpRequest& request;
  HttpResponse response;
  std::exception_ptr error;

  template <class Action>
  bool guard(const Action& action) noexcept {
    try {
      action();
    } catch (...) {
      error = std::current_exception();
    }
    return !error;
  }

  void add_header(std::string_view line) {
    if (line.starts_with("HTTP/")) response.headers.clear();  // after a proxy's or interim reply
    const std::size_t colon = line.find(':');
    if (colon == std::string_view::npos) return;
    if (response.headers.size() == kMaxResponseHeaders) {
      fail(ErrorKind::limit_exceeded, "{} sent more than {} headers", response.host,
           kMaxResponseHeaders);
    }
    std::string value(trim(line.substr(colon + 1)));
    std::replace_if(
        value.begin(), value.end(), [](char c) { return c < ' ' || c > '~'; }, '?');
    response.headers[ascii_upper(line.substr(0, colon))] = std::move(value);
  }

  static std::size_t on_header(char* data, std::size_t, std::size_t size, void* erased) {
    auto& self = *static_cast<Exchange*>(erased);
    return self.guard([&] { self.add_header({data, size}); }) ? size : 0;
  }

  // The body of an error or a redirect is not wanted, and might never end.
  static std::size_t on_body(char* data, std::size_t, std::size_t size, void* erased) {
    auto& self = *static_cast<Exchange*>(erased);
    curl_easy_getinfo(self.curl, CURLINFO_RESPONSE_CODE, &self.response.status);
    if (!self.response.is_success()) return 0;
    return self.guard([&] { self.request.receive(self.response, {data, size}); }) ? size : 0;
  }

  static int on_tick(void* erased, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
    auto& self = *static_cast<Exchange*>(erased);
    return !self.request.waiting || self.guard(self.request.waiting) ? 0 : 1;
  }
};

CURL* open_curl() {
  static const CURLcode initialised = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = initialised == CURLE_OK ? curl_easy_init() : nullptr;
  if (curl == nullptr) fail(ErrorKind::io, "cannot start libcurl");
  return curl;
}

}  // namespace

std::optional<std::chrono::seconds> HttpResponse::asked_wait() const {
  constexpr std::uint64_t kLongest = 1'000'000'000;  // so that sums of waits cannot overflow
  const std::string retry_after(header("RETRY-AFTER"));
  std::optional<std::uint64_t> seconds = parse_count(retry_after);
  if (const std::time_t date = seconds ? -1 : curl_getdate(retry_after.c_str(), nullptr);
      date >= 0) {
    seconds = std::max<std::time_t>(date - std::time(nullptr), 0);
  }
  if (!seconds) {
    // As in `"api";r=0;t=55`, where t is the seconds until the quota is renewed.
    for (const std::string_view part : words(header("RATELIMIT"), ";, ")) {
      if (part.starts_with("t=")) seconds = std::max(seconds, parse_count(part.substr(2)));
    }
  }
  if (!seconds) return std::nullopt;
  return std::chrono::seconds(std::min(*seconds, kLongest));
}

HttpClient::HttpClient(Settings settings)
    : settings_(std::move(settings)), curl_(open_curl(), curl_easy_cleanup) {}

HttpResponse HttpClient::send_once(const std::string& url, const HttpRequest& request) {
  CURL* curl = curl_.get();
  Exchange exchange{
      .curl = curl, .request = request, .response = {.host = std::string(host_of(url))}};
  const auto set = [&](CURLoption option, auto value) {
    return curl_easy_setopt(curl, option, value);
  };
  curl_easy_reset(curl);
  set(CURLOPT_URL, url.c_str());
  set(CURLOPT_USERAGENT, "lockstep");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_NOBODY, request.receive ? 0L : 1L);
  set(CURLOPT_BUFFERSIZE, 512L << 10);
  set(CURLOPT_CONNECTTIMEOUT, request.timeout_s);
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, request.timeout_s);
  set(CURLOPT_HEADERFUNCTION, &Exchange::on_header);
  set(CURLOPT_HEADERDATA, &exchange);
  set(CURLOPT_WRITEFUNCTION, &Exchange::on_body);
  set(CURLOPT_WRITEDATA, &exchange);
  set(CURLOPT_XFERINFOFUNCTION, &Exchange::on_tick);
  set(CURLOPT_XFERINFODATA, &exchange);
  set(CURLOPT_NOPROGRESS, 0L);
  if (!settings_.ca_file.empty()) set(CURLOPT_CAINFO, settings_.ca_file.c_str());
  // Windows's own TLS takes no folder of certificates. It also asks whether a certificate has been
  // revoked, which cannot be learnt behind many proxies, or of a private authority.
  const bool ignores_ca_folder =
      !settings_.ca_folder.empty() && set(CURLOPT_CAPATH, settings_.ca_folder.c_str()) != CURLE_OK;
  set(CURLOPT_SSL_OPTIONS, long{CURLSSLOPT_REVOKE_BEST_EFFORT});
  if (!settings_.unix_socket.empty()) set(CURLOPT_UNIX_SOCKET_PATH, settings_.unix_socket.c_str());
  if (settings_.avoids_proxy) set(CURLOPT_PROXY, "");
  if (request.from_byte > 0) set(CURLOPT_RANGE, fmt::format("{}-", request.from_byte).c_str());
  if (!settings_.token.empty() && origin_of(url) == origin_of(settings_.endpoint)) {
    set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    set(CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }

  const CURLcode code = curl_easy_perform(curl);
  if (exchange.error) std::rethrow_exception(exchange.error);
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &exchange.response.status);
  long request_bytes = 0;
  curl_easy_getinfo(curl, CURLINFO_REQUEST_SIZE, &request_bytes);
  exchange.response.was_sent = request_bytes > 0;
  if (code != CURLE_OK && exchange.response.status < 300) {
    exchange.response.failure = curl_easy_strerror(code);
    if (code == CURLE_PEER_FAILED_VERIFICATION && ignores_ca_folder) {
      exchange.response.failure += "; SSL_CERT_DIR cannot be used here, so set SSL_CERT_FILE";
    }
  }
  return std::move(exchange.response);
}

HttpResponse HttpClient::send(const HttpRequest& request) {
  std::string url = request.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    HttpResponse response = send_once(url, request);
    const std::string location(response.header("LOCATION"));
    if (response.status / 100 != 3 || location.empty()) return response;
    if (request.is_enough && request.is_enough(response)) return response;

    const std::unique_ptr<CURLU, void (*)(CURLU*)> parts(curl_url(), curl_url_cleanup);
    char* joined = nullptr;
    if (curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0) == CURLUE_OK &&
        curl_url_set(parts.get(), CURLUPART_URL, location.c_str(), 0) == CURLUE_OK) {
      curl_url_get(parts.get(), CURLUPART_URL, &joined, 0);
    }
    const std::unique_ptr<char, void (*)(void*)> owner(joined, curl_free);
    const std::string_view next = joined == nullptr ? "" : joined;
    if (!next.starts_with("https://") &&
        !(next.starts_with("http://") && url.starts_with("http://"))) {
      fail(ErrorKind::io, "{} redirects to an address that is not HTTPS", response.host);
    }
    url = next;
  }
  fail(ErrorKind::io, "{} redirects more than {} times", host_of(request.url), kMaxRedirects);
}

std::string escape_path(std::string_view path) {
  std::string escaped;
  for (const char c : path) {
    const std::string_view one(&c, 1);
    escaped += is_word(one, "/-._~") ? one : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return escaped;
}

}  // namespace lockstep::hub
