// The command `serve`.

#include <algorithm>
#include <cstdlib>

#include "base/log.h"
#include "base/utf8.h"
#include "cli/config_file.h"
#include "cli/flags.h"
#include "cli/on_demand_setup.h"
#include "cli/service_flags.h"
#include "cli/terminal/input.h"
#include "cli/terminal/output.h"
#include "os/address_space.h"
#include "server/http/http_server.h"

namespace lockstep::cli {
namespace {

/// Adds a key from each line, but for empty lines and comments.
void read_api_keys(const std::string& path, std::vector<std::string>& keys) {
  const std::size_t before = keys.size();
  for (const std::string& line : lines(clean_text(read_input_bytes(path), path))) {
    if (!trim(line).empty() && !trim(line).starts_with('#')) keys.emplace_back(trim(line));
  }
  // Going on without one would leave the server open.
  if (keys.size() == before) fail(ErrorKind::invalid_file, "{} has no API key", path);
}

class ServeCommand : public Command {
 public:
  Flags flags() override {
    const Flag key_file = {"--api-key-file", "FILE", "Reads API keys from a file, one on each line",
                           [this](const std::string& path) { read_api_keys(path, http_.api_keys); },
                           "Server"};
    const Flag config = {"--config", "FILE",
                         "Reads any of these flags from a file, as name = value",
                         store(config_path_), "Server"};
    settable_ = flags_for(http_) + Flags{key_file} + flags_for(shared_.service, {"Server"}) +
                flags_for(registry_) + shared_.flags();
    return Flags{config} + watched(settable_, [this](const Flag& flag, const std::string&) {
             on_command_line_.push_back(flag);
           });
  }

  void run() override {
    ConfigFile config;
    if (config_path_) config = ConfigFile(*config_path_);
    const Flag verbose = {"-v,--verbose", "", "",
                          [](const std::string&) { show_log(LogLevel::debug); }};
    config.apply(settable_ + Flags{verbose}, on_command_line_);
    shared_.check();
    OnDemandSetup on_demand(shared_, registry_, config);
    read_key_variables();
    if (http_.api_keys.empty() && !http_.metrics_keys.empty()) {
      throw UsageError("--metrics-key needs --api-key, without which /metrics is open to all");
    }
    fit_allocator_to_address_limit();
    // A port that is taken should not wait for the weights.
    server::HttpServer http(http_);
    if (http.reach() == server::Reach::network && http_.api_keys.empty()) {
      notify(LogLevel::warning, "anyone who can reach {} can use it; see --api-key", http_.host);
    }
    LoadedModels loaded = shared_.load();
    server::Models models = loaded.borrow();
    models.on_demand = on_demand.prepare();
    models.refuses_other_names = true;
    server::Service service(models, shared_.options());
    http.serve([&](const server::HttpRequest& request) { return service.handle(request); },
               [&] { note("listening on " + http.url()); });
  }

 private:
  /// llama-server's variable counts too, or a server put in its place would be left open.
  void read_key_variables() {
    for (const char* name : {"LOCKSTEP_API_KEY", "LLAMA_API_KEY"}) {
      const char* keys = std::getenv(name);
      if (keys == nullptr || !http_.api_keys.empty()) continue;
      try {
        http_.api_keys = split_list(keys);
      } catch (const Error&) {
        // This is what a missing secret looks like, and going on would leave the server open.
        fail(ErrorKind::invalid_argument,
             "{} is set but empty; give it an API key, or unset it to serve without one", name);
      }
    }
  }

  ServiceFlags shared_;
  server::HttpOptions http_;
  options::RegistryOptions registry_;
  std::optional<std::string> config_path_;
  Flags settable_;  // by the config file
  Flags on_command_line_;
};

}  // namespace

std::unique_ptr<Command> make_serve() { return std::make_unique<ServeCommand>(); }

}  // namespace lockstep::cli
