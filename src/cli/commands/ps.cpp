// The command `ps`, which asks a running server which models it has loaded.

#include <nlohmann/json.hpp>

#include "base/json_reader.h"
#include "cli/api_keys.h"
#include "cli/flags.h"
#include "cli/terminal/output.h"
#include "hub/http.h"

namespace lockstep::cli {
namespace {

constexpr long kServerTimeoutSeconds = 10;
constexpr std::size_t kMaxListBytes = std::size_t{16} << 20;

/// A URL is taken as it is.
std::string server_address(const options::HttpOptions& server, bool is_socket) {
  std::string host = is_socket ? "localhost" : server.host;
  if (!contains(host, "://")) {
    const auto colons = std::ranges::count(host, ':');
    if (colons > 1 && !host.starts_with('[')) host = "[" + host + "]";
    const bool has_port = colons == 1 || contains(host, "]:");
    host = "http://" + (has_port || is_socket ? host : fmt::format("{}:{}", host, server.port));
  }
  const std::string_view prefix = trim(server.path_prefix, "/");
  return fmt::format("{}{}{}", trim_end(host, "/"), prefix.empty() ? "" : "/", prefix);
}

std::string ask_for_loaded_models(const options::HttpOptions& server) {
  const bool is_socket = server.host.ends_with(".sock");
  const std::string address = server_address(server, is_socket);
  hub::HttpClient client({.endpoint = address,
                          .token = server.api_keys.empty() ? "" : server.api_keys.front(),
                          .unix_socket = is_socket ? server.host : "",
                          .avoids_proxy = true});
  std::string body;
  const auto receive = [&](const hub::HttpResponse& response, std::string_view piece) {
    if (body.append(piece).size() <= kMaxListBytes) return;
    fail(ErrorKind::limit_exceeded, "{} sent more than {} bytes", response.host, kMaxListBytes);
  };
  const hub::HttpResponse response =
      client.send({.url = address + "/api/ps",
                   .timeout_s = kServerTimeoutSeconds,
                   .receive = receive,
                   .is_enough = [](const hub::HttpResponse&) { return true; }});
  const std::string& place = is_socket ? server.host : response.host;
  if (!response.failure.empty()) {
    fail(ErrorKind::io,
         "no server answers at {}: {}. `lockstep serve` starts one; see --host and --port", place,
         response.failure);
  }
  if (response.status == 401) {
    fail(ErrorKind::io, "the server at {} {}; give --api-key, or set LOCKSTEP_API_KEY", place,
         server.api_keys.empty() ? "needs an API key" : "refused the API key");
  }
  if (!response.is_success()) {
    fail(ErrorKind::io, "the server at {} answered /api/ps with HTTP {}", place, response.status);
  }
  return body;
}

/// Ollama's routes give an RFC 3339 time, which lies centuries ahead for a model that stays.
std::string describe_expiry(const std::string& time) {
  if (time.empty() || time >= "2200") return "for ever";
  const std::size_t zone = time.find_first_of("Z+-", time.find('T'));
  if (zone == std::string::npos) return time;
  return fmt::format("{} {} {}", time.substr(0, 10), time.substr(time.find('T') + 1, 8),
                     time[zone] == 'Z' ? "UTC" : time.substr(zone));
}

class PsCommand : public Command {
 public:
  Flags flags() override {
    Flags address = flags_for(server_, {"host", "port", "api_keys", "path_prefix"});
    for (Flag& flag : address) {
      if (flag.option == "host")
        flag.help = "The server's host, URL or Unix socket. Default: " + server_.host;
      if (flag.option == "port") flag.help = fmt::format("Its port. Default: {}", server_.port);
      if (flag.option == "api_keys") flag.help = "The key to send. Unset is $LOCKSTEP_API_KEY";
    }
    const Flag json = {"--json", "", "Print the server's answer", assign(json_, true)};
    return Flags{json} + address + Flags{api_key_file_flag(server_.api_keys)};
  }

  void run() override {
    read_key_variables(server_.api_keys);
    const JsonReader answer =
        JsonReader::parse(ask_for_loaded_models(server_), "the server's answer");
    std::vector<std::vector<std::string>> rows = {{"NAME", "SIZE", "CONTEXT", "UNTIL"}};
    answer["models"].each([&](const JsonReader& model) {
      rows.push_back({model["name"].text(), format_bytes(model["size"].get<std::uint64_t>()),
                      std::to_string(model["context_length"].get_or(0)),
                      describe_expiry(model["expires_at"].text_or())});
    });
    json_ ? print_line(dump_json(answer.json())) : print_table(rows);
  }

 private:
  options::HttpOptions server_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> make_ps() { return std::make_unique<PsCommand>(); }

}  // namespace lockstep::cli
