#include "hub/settings.h"

#include <algorithm>
#include <initializer_list>

#include "base/error.h"
#include "hub/text.h"
#include "os/environment.h"
#include "os/file.h"

namespace lockstep::hub {
namespace {

thread_local int offline_scopes = 0;

// The first that is set.
std::string variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    std::string value = environment_variable(name).value_or("");
    if (!value.empty()) return value;
  }
  return {};
}

bool is_switched_on(std::initializer_list<const char*> names) {
  const std::string value = ascii_upper(variable(names));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

// A leading ~ is expanded, since .env files and service units pass it on as it is.
std::filesystem::path path_variable(std::initializer_list<const char*> names) {
  return std::filesystem::path(with_home_expanded(variable(names))).make_preferred();
}

// Empty if nothing says where it is.
std::filesystem::path home_folder() {
  if (auto home = path_variable({"HF_HOME"}); !home.empty()) return home;
  if (auto cache = path_variable({"XDG_CACHE_HOME"}); !cache.empty()) return cache / "huggingface";
  if (auto user = path_variable({kHomeVariable}); !user.empty())
    return user / ".cache" / "huggingface";
  return {};
}

std::filesystem::path named_cache_folder() {
  return path_variable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"});
}

long timeout_s(const char* name) {
  constexpr long kDefault = 10;
  constexpr long kDay = 86400;  // libcurl refuses weeks
  const std::string text = variable({name});
  if (text.empty()) return kDefault;
  const auto seconds = parse_count(text);
  if (!seconds) {
    fail(ErrorKind::invalid_argument, "{} is '{}'; expected a whole number of seconds", name, text);
  }
  return *seconds == 0 ? kDefault : static_cast<long>(std::min<std::uint64_t>(*seconds, kDay));
}

std::string read_token() {
  if (is_switched_on({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return {};
  std::string source = "HF_TOKEN";
  std::string token(trim(variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})));
  if (token.empty()) {
    std::filesystem::path file = path_variable({"HF_TOKEN_PATH"});
    if (file.empty() && !home_folder().empty()) file = home_folder() / "token";
    if (!exists(file)) return {};
    source = file.string();
    token = trim(read_text_file(file, 64 << 10));
  }
  if (std::any_of(token.begin(), token.end(), [](char c) { return c <= ' ' || c > '~'; })) {
    fail(ErrorKind::invalid_argument, "the token in {} is not one word of ASCII", source);
  }
  return token;
}

std::string read_endpoint() {
  std::string endpoint(trim(variable({"HF_ENDPOINT"})));
  if (endpoint.empty()) return "https://huggingface.co";
  while (endpoint.ends_with('/')) endpoint.pop_back();
  if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
    fail(ErrorKind::invalid_argument, "HF_ENDPOINT must start with https:// or http://");
  }
  return endpoint;
}

}  // namespace

bool has_cache_folder() { return !named_cache_folder().empty() || !home_folder().empty(); }

std::filesystem::path cache_folder() {
  if (auto cache = named_cache_folder(); !cache.empty()) return cache;
  if (!has_cache_folder()) {
    fail(ErrorKind::not_found, "there is no folder for the model cache; set {} or HF_HOME",
         kHomeVariable);
  }
  return home_folder() / "hub";
}

bool may_make_links() { return !is_switched_on({"HF_HUB_DISABLE_SYMLINKS"}); }

bool is_offline() {
  return offline_scopes > 0 || is_switched_on({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
}

std::string_view offline_cause() {
  return offline_scopes > 0 ? "loading on demand" : "HF_HUB_OFFLINE";
}

OfflineScope::OfflineScope() { ++offline_scopes; }
OfflineScope::~OfflineScope() { --offline_scopes; }

Settings read_settings() {
  Settings settings{.endpoint = read_endpoint(),
                    .token = read_token(),
                    .metadata_timeout_s = timeout_s("HF_HUB_ETAG_TIMEOUT"),
                    .download_timeout_s = timeout_s("HF_HUB_DOWNLOAD_TIMEOUT"),
                    .ca_file = variable({"SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"}),
                    .ca_folder = variable({"SSL_CERT_DIR"})};
  if (settings.ca_file.empty()) settings.ca_file = certificate_bundle().string();
  return settings;
}

}  // namespace lockstep::hub
