// The options of the routes and of the HTTP server. Their rows in service.cpp say what each means.

#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/chat.h"
#include "lockstep/options.h"

namespace lockstep::options {

/// The limit of `max_queue`. A full queue and one request of 1,024 prompts must together fit among
/// the 4,096 requests that an engine keeps waiting.
inline constexpr int kMaxQueue = 2048;

struct ServiceOptions {
  ChatOptions chat;
  std::vector<std::string> aliases;
  bool spm_infill = false;
  std::optional<int> embedding_normalize;
  bool truncate = false;
  bool show_slots = true;
  bool show_page = true;
  std::uint64_t stored_response_bytes = 32 * kMiB;
  int max_queue = 256;
  std::chrono::seconds request_timeout{0};
  std::chrono::seconds ping_interval{30};
};

/// For a server that loads the installed models on demand.
struct RegistryOptions {
  std::filesystem::path models_dir;
  std::string default_model;
  int models_max = 4;
  std::uint64_t models_memory_bytes = 0;
  std::chrono::seconds keep_alive{300};
  bool models_autoload = true;
};

/// How long an idle model stays loaded, as Ollama spells it: seconds, or a duration of Go's such as
/// "1h30m". Below 0 is for ever. Any other text gives nothing.
std::optional<std::chrono::milliseconds> parse_keep_alive(std::string_view text);
inline constexpr std::string_view kKeepAliveForms =
    "seconds, a duration such as 90s, 10m or 1h30m, or -1 for ever";

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string socket_mode = "600";
  std::vector<std::string> api_keys;
  std::vector<std::string> metrics_keys;
  std::vector<std::string> allowed_hosts;
  std::vector<std::string> cors_origins;
  std::string path_prefix;
  std::uint64_t max_body_bytes = 32 * kMiB;
  std::chrono::seconds timeout{60};
  std::chrono::seconds shutdown_timeout{30};
};

}  // namespace lockstep::options
