#include "options/service.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/spelling.h"
#include "options/tables.h"

namespace lockstep::options {
namespace {

constexpr double kMaxSeconds = 1 << 27;

template <Strings HttpOptions::*keys>
void add_keys(std::string_view list, HttpOptions& options) {
  // An unset shell variable leaves no argument at all, so the next flag would become the key.
  if (list.starts_with('-') && list.find_first_not_of("-abcdefghijklmnopqrstuvwxyz") == list.npos) {
    fail(ErrorKind::invalid_argument, "the key is missing; {} looks like a flag", list);
  }
  for (std::string& key : split_list(list)) (options.*keys).push_back(std::move(key));
}

/// In seconds, from numbers that each have a unit after them.
std::optional<double> parse_go_duration(std::string_view text) {
  static constexpr std::pair<std::string_view, double> units[] = {
      {"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
  constexpr std::string_view digits = "0123456789.";
  const double sign = text.starts_with('-') ? -1 : 1;
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  double seconds = 0;
  do {
    const std::string_view number = text.substr(0, text.find_first_not_of(digits));
    text.remove_prefix(number.size());
    const std::string_view name = text.substr(0, text.find_first_of(digits));
    text.remove_prefix(name.size());
    const auto* unit = std::ranges::find(units, name, &std::pair<std::string_view, double>::first);
    const std::optional<double> count = parse_real(number);
    if (!count || unit == std::end(units)) return std::nullopt;
    seconds += *count * unit->second;
  } while (!text.empty());
  return sign * seconds;
}

void set_keep_alive(std::string_view text, RegistryOptions& options) {
  const auto time = parse_keep_alive(text);
  if (!time) {
    fail(ErrorKind::invalid_argument, "keep_alive is '{}'; expected {}", text, kKeepAliveForms);
  }
  options.keep_alive = std::chrono::ceil<std::chrono::seconds>(*time);
}

// clang-format off

Table<ServiceOptions> service_rows() {
  using S = ServiceOptions;
  Table<S> rows;
  rows.add("Routes", Effect::request, {
    {"chat", &S::chat, "Defaults for the chat options of requests."},
    {"system_prompt", {&S::chat, &ChatOptions::system_prompt}, "The same as in `chat`.",
     {.is_shorthand = true}},
    {"aliases", &S::aliases, "The model's names. Responses have the first.",
     {.flags = "-a --alias", .value_name = "NAME,...", .form = TextForm::comma_list}},
    {"spm_infill", &S::spm_infill, "For models that take the suffix before the prefix.",
     {.flags = "--spm-infill"}},
    {"embedding_normalize", &S::embedding_normalize,
     "Divides embeddings by -1 nothing, 0 the largest value over 32760, or else this p-norm. Unset "
     "is 2.",
     {.range = {-1}, .flags = "--embd-normalize"}},
    {"truncate", &S::truncate,
     "Cut a text to embed or rerank that is too long, unless its request says otherwise.",
     {.flags = "--truncate"}},
    {"request_timeout_seconds", &S::request_timeout,
     "For a request's wait and work together. 0 is no limit.",
     {.range = {0, kMaxSeconds}, .flags = "--request-timeout", .effect = Effect::speed}},
  });
  rows.add("Server", Effect::speed, {
    {"max_queue", &S::max_queue, "Requests that may wait for each task. One more gets a 429.",
     {.range = {0, kMaxQueue}, .flags = "--max-queue"}},
    {"ping_interval_seconds", &S::ping_interval,
     "Between comments in a silent stream. 0 or -1 sends none.",
     {.range = {-1, kMaxSeconds}, .flags = "--sse-ping-interval"}},
    {"stored_response_bytes", &S::stored_response_bytes,
     "Memory for the stored results of /v1/responses, for each API key."},
    {"show_slots", &S::show_slots, "Serve /slots.", {.flags = "--no-slots"}},
    {"show_page", &S::show_page, "Serve the page at /.", {.flags = "--no-webui --no-ui"}},
  });
  return rows;
}

Table<RegistryOptions> registry_rows() {
  using R = RegistryOptions;
  Table<R> rows;
  rows.add("Models on demand", Effect::speed, {
    {"models_dir", &R::models_dir, "Offer the models in this folder, and not the cache's.",
     {.flags = "--models-dir", .value_name = "DIR"}},
    {"default_model", &R::default_model, "The model for a request that names no installed one.",
     {.flags = "--default-model", .value_name = "NAME"}},
    {"models_max", &R::models_max, "The most models that are loaded at once. 0 is no limit.",
     {.range = {0}, .flags = "--models-max"}},
    {"models_memory_bytes", &R::models_memory_bytes,
     "The most memory for all models together. 0 is what the machine has.",
     {.flags = "--models-memory"}},
    {"keep_alive", &R::keep_alive,
     "How long an idle model stays loaded. The flag also takes 10m or 1h30m. -1 is for ever.",
     {.range = {-1, kMaxSeconds}, .flags = "--sleep-idle-seconds --keep-alive"},
     {.parse = set_keep_alive}},
    {"models_autoload", &R::models_autoload, "Load a model when a request names it.",
     {.flags = "--models-autoload --no-models-autoload"}},
  });
  return rows;
}

Table<HttpOptions> http_rows() {
  using H = HttpOptions;
  Table<H> rows;
  rows.add("Server", Effect::speed, {
    {"host", &H::host, "The address to listen on, or a Unix socket's path that ends in .sock.",
     {.flags = "--host", .value_name = "HOST"}},
    {"port", &H::port, "0 takes a free one.", {.range = {0, 65535}, .flags = "--port"}},
    {"socket_mode", &H::socket_mode, "Who may use a Unix socket: its owner, its group too, or all.",
     {.choices = {"600", "660", "666"}, .flags = "--socket-mode"}},
    {"api_keys", &H::api_keys, "Keys that clients must send. Unset is $LOCKSTEP_API_KEY, or none.",
     {.flags = "--api-key", .value_name = "KEY,..."}, {.parse = add_keys<&H::api_keys>}},
    {"metrics_keys", &H::metrics_keys, "Keys for /metrics alone, which show everyone's requests.",
     {.flags = "--metrics-key", .value_name = "KEY,..."}, {.parse = add_keys<&H::metrics_keys>}},
    {"allowed_hosts", &H::allowed_hosts, "Host headers to accept besides loopback's. * is any.",
     {.flags = "--allowed-hosts", .value_name = "NAME,...", .form = TextForm::comma_list}},
    {"cors_origins", &H::cors_origins, "Web sites that may call the server. * is any.",
     {.flags = "--cors-origins", .value_name = "ORIGIN,...", .form = TextForm::comma_list}},
    {"path_prefix", &H::path_prefix, "Goes before every route.",
     {.flags = "--api-prefix", .value_name = "PATH"}},
    {"max_body_bytes", &H::max_body_bytes, "The largest request.",
     {.range = {kMiB, 1024 * kMiB}, .flags = "--max-body-size"}},
    {"timeout", &H::timeout, "For a client that sends or reads nothing.",
     {.range = {1, kMaxSeconds}, .flags = "-to --timeout"}},
    {"shutdown_timeout", &H::shutdown_timeout, "For running requests to finish after SIGTERM.",
     {.range = {0, kMaxSeconds}, .flags = "--shutdown-timeout"}},
  });
  return rows;
}

}  // namespace

template <> const Table<ServiceOptions>& table() { return made_once<service_rows>(); }
template <> const Table<RegistryOptions>& table() { return made_once<registry_rows>(); }
template <> const Table<HttpOptions>& table() { return made_once<http_rows>(); }

// clang-format on

std::optional<std::chrono::milliseconds> parse_keep_alive(std::string_view text) {
  std::optional<double> seconds = parse_real(trim(text));
  if (!seconds) seconds = parse_go_duration(ascii_lower(trim(text)));
  if (!seconds || std::isnan(*seconds)) return std::nullopt;
  // More than four years is as good as for ever, and a clock's arithmetic need not hold it.
  if (*seconds < 0 || *seconds > kMaxSeconds) return std::chrono::seconds(-1);
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(*seconds));
}

}  // namespace lockstep::options
