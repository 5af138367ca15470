#include <algorithm>
#include <cstdlib>

#include "base/log.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "cli/service_flags.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "os/address_space.h"
#include "server/http/http_server.h"

namespace lockstep::cli {
namespace {

constexpr int kMaxPort = 65535;
constexpr int kMaxBodyMebibytes = 1024;

/// One on each line, but for empty lines and comments.
std::vector<std::string> read_api_keys(const std::string& path) {
  const std::string text = read_input(path);
  std::vector<std::string> keys;
  constexpr std::string_view space = " \t\r\n";
  for (std::size_t begin = 0; (begin = text.find_first_not_of(space, begin)) != text.npos;) {
    const std::size_t end = std::min(text.find('\n', begin), text.size());
    const std::size_t last = text.find_last_not_of(space, end - 1);
    if (text[begin] != '#') keys.push_back(text.substr(begin, last + 1 - begin));
    begin = end;
  }
  // Going on without one would leave the server open.
  if (keys.empty()) fail(ErrorKind::invalid_file, "{} has no API key", path);
  return keys;
}

/// An unset shell variable leaves no argument at all, so the next flag would become the key.
Apply append_keys(std::vector<std::string>& keys) {
  return [&keys](const std::string& list) {
    if (list.starts_with('-') &&
        list.find_first_not_of("-abcdefghijklmnopqrstuvwxyz") == list.npos) {
      fail(ErrorKind::invalid_argument, "the key is missing; {} looks like a flag", list);
    }
    append_names(keys)(list);
  };
}

class ServeCommand : public Command {
 public:
  Flags flags() override {
    server::AccessOptions& access = http_.access;
    const Flags own = {
        {"--host", "HOST", "The address to listen on (default: 127.0.0.1)", store(http_.host)},
        {"--port", "PORT", "0 takes a free one (default: 8080)",
         store_integer(http_.port, 0, kMaxPort)},
        {"--api-key", "KEY,...", "Keys that clients must send (default: $LOCKSTEP_API_KEY)",
         append_keys(access.api_keys)},
        {"--api-key-file", "FILE", "The same, one on each line",
         [&access](const std::string& path) {
           for (std::string& key : read_api_keys(path)) access.api_keys.push_back(std::move(key));
         }},
        {"--metrics-key", "KEY,...", "Keys for /metrics alone, which show every API key's requests",
         append_keys(access.metrics_keys)},
        {"--allowed-hosts", "NAME,...", "Host headers to accept besides loopback's; * is any",
         append_names(access.allowed_hosts)},
        {"--cors-origins", "ORIGIN,...",
         "Web sites that may call the server; * is any (default: none)",
         append_names(access.cors_origins)},
        {"--api-prefix", "PATH", "Goes before every route", store(access.path_prefix)},
        {"--max-queue", "N",
         "Requests that may wait for each model; one more gets a 429 (default: 256)",
         store_integer(max_queue_, 0, server::kMaxQueue)},
        {"--max-body-size", "MIB", "The largest request (default: 32)",
         [this](const std::string& size) {
           http_.max_body_bytes = parse_integer(size, 1, kMaxBodyMebibytes) * kMiB;
         }},
        {"-to,--timeout", "SECONDS", "For a client that sends or reads nothing (default: 60)",
         store_seconds(http_.timeout, 1)},
        {"--shutdown-timeout", "SECONDS",
         "For running requests to finish after SIGTERM (default: 30)",
         store_seconds(http_.shutdown_timeout, 0)},
        {"--sse-ping-interval", "SECONDS",
         "Between comments in a silent stream; -1 is none (default: 30)",
         store_seconds(ping_interval_, -1)},
        {"--no-slots", "", "Turn /slots off", assign(show_slots_, false)},
        {"--no-webui,--no-ui", "", "Turn the page at / off", assign(show_page_, false)},
    };
    return in_group("Server", own) + shared_.flags();
  }

  void run() override {
    shared_.check();
    read_key_variables();
    if (http_.access.api_keys.empty() && !http_.access.metrics_keys.empty()) {
      throw UsageError("--metrics-key needs --api-key, without which /metrics is open to all");
    }
    fit_allocator_to_address_limit();
    // A port that is taken should not wait for the weights.
    server::HttpServer http(http_);
    if (!http.on_loopback() && http_.access.api_keys.empty()) {
      notify(LogLevel::warning, "anyone who can reach {} can use it; see --api-key", http_.host);
    }
    LoadedModels models = shared_.load();
    server::Service service(models.borrow(), service_options());
    http.serve([&](const server::HttpRequest& request) { return service.handle(request); },
               [&] { note("listening on " + http.url()); });
  }

 private:
  /// llama-server's variable counts too, or a server put in its place would be left open.
  void read_key_variables() {
    for (const char* name : {"LOCKSTEP_API_KEY", "LLAMA_API_KEY"}) {
      const char* keys = std::getenv(name);
      if (keys == nullptr || !http_.access.api_keys.empty()) continue;
      try {
        append_names(http_.access.api_keys)(keys);
      } catch (const Error&) {
        // This is what a missing secret looks like, and going on would leave the server open.
        fail(ErrorKind::invalid_argument,
             "{} is set but empty; give it an API key, or unset it to serve without one", name);
      }
    }
  }

  server::ServiceOptions service_options() const {
    server::ServiceOptions options = shared_.options();
    options.max_queue = max_queue_;
    options.ping_interval = ping_interval_;
    options.show_slots = show_slots_;
    options.show_page = show_page_;
    return options;
  }

  ServiceFlags shared_;
  server::HttpOptions http_;
  int max_queue_ = server::ServiceOptions().max_queue;
  std::chrono::seconds ping_interval_ = server::ServiceOptions().ping_interval;
  bool show_slots_ = true;
  bool show_page_ = true;
};

}  // namespace

std::unique_ptr<Command> make_serve() { return std::make_unique<ServeCommand>(); }

}  // namespace lockstep::cli
