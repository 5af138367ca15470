// The command `serve`.

#include "base/log.h"
#include "cli/api_keys.h"
#include "cli/config_file.h"
#include "cli/flags.h"
#include "cli/on_demand_setup.h"
#include "cli/service_flags.h"
#include "cli/terminal/output.h"
#include "os/address_space.h"
#include "server/http/http_server.h"

namespace lockstep::cli {
namespace {

class ServeCommand : public Command {
 public:
  Flags flags() override {
    const Flag config = {"--config", "FILE",
                         "Reads any of these flags from a file, as name = value",
                         store(config_path_), "Server"};
    settable_ = flags_for(http_) + Flags{api_key_file_flag(http_.api_keys)} +
                flags_for(shared_.service, {"Server"}) + flags_for(registry_) + shared_.flags();
    const auto record = [this](const Flag& flag, const std::string&) {
      on_command_line_.push_back(flag);
    };
    return with_positional_model(Flags{config} + watched(settable_, record));
  }

  void run() override {
    ConfigFile config;
    if (config_path_) config = ConfigFile(*config_path_);
    const Flag verbose = {"-v,--verbose", "", "",
                          [](const std::string&) { show_log(LogLevel::debug); }};
    config.apply(settable_ + Flags{verbose}, on_command_line_);
    shared_.check();
    OnDemandSetup on_demand(shared_, registry_, config);
    read_key_variables(http_.api_keys);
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
