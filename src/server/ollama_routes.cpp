#include "server/ollama_routes.h"

#include <chrono>
#include <cstdint>
#include <string>
#include <utility>

#include "base/calendar.h"
#include "base/hash.h"
#include "base/strings.h"
#include "lockstep/version.h"
#include "protocol/ollama/models.h"

namespace lockstep::server {
namespace {

/// The release of Ollama whose API these routes follow. Clients turn features on and off by it.
constexpr std::string_view kOllamaVersion = "0.32.0";

/// Ollama has no word for "never", and gives a time centuries ahead. This is the start of 2260.
constexpr std::int64_t kNeverExpires = 9'151'488'000;

constexpr std::chrono::milliseconds kPullProgressInterval{100};

/// What /api/tags and /api/ps share.
Json ollama_entry(const ModelReport& model, std::uint64_t bytes) {
  return {{"name", model.served_name()},
          {"model", model.served_name()},
          {"size", bytes},
          {"digest", model.digest},
          {"details", protocol::ollama_details(model.facts)}};
}

HttpResponse list_ollama_models(Call& call) {
  Json models = Json::array();
  for (const ModelReport& model : call.service.registry.offered()) {
    Json& entry = models.emplace_back(ollama_entry(model, model.file_bytes));
    entry["modified_at"] = format_utc(kRfc3339, model.modified);
    if (!model.problem.empty()) entry["problem"] = model.problem;
  }
  return json_response(call, {{"models", std::move(models)}});
}

HttpResponse list_running_ollama_models(Call& call) {
  Json models = Json::array();
  for (const ModelReport& model : call.service.registry.loaded()) {
    Json& entry = models.emplace_back(ollama_entry(model, model.memory_bytes));
    entry["expires_at"] = format_utc(kRfc3339, model.expires.value_or(kNeverExpires));
    entry["size_vram"] = 0;
    entry["context_length"] = model.context_length;
  }
  return json_response(call, {{"models", std::move(models)}});
}

/// `name` is the older spelling. The route has read its other fields by now.
std::string ollama_model_name(const JsonReader& body) {
  const JsonReader name = body[body["model"].text_or().empty() && body["name"] ? "name" : "model"];
  if (name.text_or().empty()) name.reject("the name of a model");
  body.ignore({"name"});
  body.warn_of_unread();
  return name.text();
}

HttpResponse show_ollama_model(Call& call) {
  call.join_queue(Task::text);
  call.body->ignore({"verbose"});
  const ModelPreview model =
      call.service.registry.preview(ollama_model_name(*call.body), UnknownName::is_not_found);
  Json shown = protocol::ollama_show_json(served_model(model), model.options);
  shown["modified_at"] = format_utc(kRfc3339, model.report.modified);
  return json_response(call, std::move(shown));
}

/// Sends a download's progress as lines. The first waits until the download has begun, so that a
/// model that is not found, or cannot run, is an error status.
class PullProgress {
 public:
  // Clients keep a bar for each digest. There is one for all the files, so it need only be fixed.
  PullProgress(Call& call, std::string_view name)
      : call_(call), digest_(fmt::format("{:016x}", hash_text(name))) {}

  void report(const Progress& progress) {
    if (Clock::now() < due_ && progress.done < progress.total) return;
    due_ = Clock::now() + kPullProgressInterval;
    if (!std::exchange(call_.is_streaming, true)) send({{"status", "pulling manifest"}});
    send({{"status", fmt::format("pulling {}", progress.item)},
          {"digest", digest_},
          {"total", progress.total},
          {"completed", progress.done}});
  }

 private:
  void send(const Json& line) const { call_.request.send_events(dump_json(line) + '\n'); }

  Call& call_;
  std::string digest_;
  Clock::time_point due_;
};

HttpResponse pull_ollama_model(Call& call) {
  call.require_trust();
  call.join_queue(Task::text);
  const bool streams = (*call.body)["stream"].get_or(true) && call.can_stream;
  call.body->ignore({"insecure"});
  const std::string name = ollama_model_name(*call.body);
  PullProgress lines(call, name);
  // --request-timeout is for answers, and would end most downloads.
  call.service.registry.pull(name, [&](const Progress& progress) {
    if (streams) lines.report(progress);
    return !call.request.stop.stop_requested();
  });
  HttpResponse done = json_response(call, {{"status", "success"}});
  if (streams) {
    done.body += "\n";
    done.content_type = stream_form(call.request.path).content_type;
  }
  return done;
}

HttpResponse delete_ollama_model(Call& call) {
  call.require_trust();
  call.service.registry.remove(ollama_model_name(protocol::parse_body(call.request.body)));
  return json_response(call, {{"status", "success"}});
}

HttpResponse get_ollama_version(Call& call) {
  return json_response(call, {{"version", kOllamaVersion}, {"lockstep", version()}});
}

HttpResponse refuse_modelfiles(Call& call) {
  throw Failure(501, fmt::format("{:.100} is not offered, since Lockstep has no Modelfiles and no "
                                 "store of its own; put a GGUF file in --models-dir, or pull "
                                 "owner/name from Hugging Face",
                                 plain_path(call.request.path)));
}

constexpr Route kOllamaRoutes[] = {
    {"GET", "/api/tags", Task::none, list_ollama_models},
    {"GET", "/api/ps", Task::none, list_running_ollama_models},
    {"POST", "/api/show", Task::none, show_ollama_model},
    {"POST", "/api/pull", Task::none, pull_ollama_model},
    {"DELETE", "/api/delete", Task::none, delete_ollama_model},
    {"GET", "/api/version", Task::none, get_ollama_version},
    {"POST", "/api/create", Task::none, refuse_modelfiles, Route::Setup::queue},
    {"POST", "/api/copy", Task::none, refuse_modelfiles, Route::Setup::queue},
    {"POST", "/api/push", Task::none, refuse_modelfiles, Route::Setup::queue},
    {"GET", "/api/blobs/*", Task::none, refuse_modelfiles},
    {"POST", "/api/blobs/*", Task::none, refuse_modelfiles, Route::Setup::queue},
};

}  // namespace

std::span<const Route> ollama_routes() { return kOllamaRoutes; }

std::optional<HttpResponse> load_for_ollama(Call& call, protocol::OllamaRoute route) {
  const auto report = [&](std::string_view model, std::string_view reason) {
    return json_response(call, protocol::empty_ollama_response(call, route, model, reason));
  };
  const std::string name = call.model_name();
  const bool is_empty = protocol::is_empty_ollama_request(route, *call.body);
  if (is_empty && call.keep_alive && call.keep_alive->count() == 0) {
    call.service.registry.unload(name);
    return report(call.service.registry.describe(name).served_name(), "unload");
  }
  // An embedder can be loaded in this way too.
  call.use_model(is_empty ? Task::text : Task::generate, name, UnknownName::takes_default);
  if (!is_empty) return std::nullopt;
  return report(call.model->name, "load");
}

std::optional<HttpResponse> answer_ollama_probe(const HttpRequest& request) {
  const std::string_view accepted = request.header("accept");
  const bool is_program =
      contains(accepted, "application/json") || contains(accepted, "text/plain");
  if (!is_program || contains(accepted, "text/html")) return std::nullopt;
  return HttpResponse{.body = "Ollama is running",
                      .content_type = "text/plain; charset=utf-8",
                      .headers = {{"Cache-Control", "no-store"}}};
}

}  // namespace lockstep::server
