// The routes about the server itself: its health, its models and their loading, its slots and its
// metrics. Only /models/load loads a model, so a monitor keeps none in memory.

#include <algorithm>

#include "protocol/routes.h"
#include "server/run.h"

namespace lockstep::server {
namespace {

HttpResponse get_health(Call& call) {
  try {
    call.service.registry.check_files();
  } catch (const Error& error) {
    throw Failure(503, error.what());
  }
  return json_response(call, {{"status", "ok"}});
}

/// llama-server's router has `value` and `failed`.
Json model_status(const ModelReport& model) {
  using State = ModelReport::State;
  if (model.state == State::loaded) {
    return {{"value", "loaded"},
            {"memory_bytes", model.memory_bytes},
            {"expires_at", model.expires ? Json(*model.expires) : Json()}};
  }
  Json status = {{"value", model.state == State::loading ? "loading" : "unloaded"}};
  if (!model.problem.empty()) status.update({{"failed", true}, {"error", model.problem}});
  return status;
}

Json listed_model(const Call& call, const ModelReport& model) {
  Json entry = protocol::model_json(model.served_name(), model.aliases, model.task, model.facts,
                                    model.context_length, call.service.started);
  entry["status"] = model_status(model);
  return entry;
}

HttpResponse get_models(Call& call) {
  Json list = Json::array();
  for (const ModelReport& model : call.service.registry.offered()) {
    list.push_back(listed_model(call, model));
  }
  const Json first = list.empty() ? Json() : list.front()["id"];
  const Json last = list.empty() ? Json() : list.back()["id"];
  return json_response(call, {{"object", "list"},
                              {"data", std::move(list)},
                              {"has_more", false},
                              {"first_id", first},
                              {"last_id", last}});
}

HttpResponse get_model(Call& call) {
  return json_response(call, listed_model(call, call.service.registry.describe(call.resource)));
}

/// For a body that has no other field but `keep_alive`.
const std::string& required_model(const Call& call) {
  const JsonReader name = (*call.body)["model"];
  if (name.text().empty()) name.reject("the name of a model");
  call.body->warn_of_unread();
  return name.text();
}

HttpResponse load_model(Call& call) {
  const std::string& name = required_model(call);
  call.join_queue(Task::text);
  try {
    call.service.registry.acquire(
        Task::text, name, UnknownName::is_not_found,
        {.keep_alive = call.keep_alive, .stop = call.request.stop, .deadline = call.deadline});
  } catch (const Error&) {
    call.check_wanted();
    throw;
  }
  return json_response(call, {{"success", true}});
}

HttpResponse unload_model(Call& call) {
  call.service.registry.unload(required_model(call));
  return json_response(call, {{"success", true}});
}

ModelPreview named_preview(Call& call) {
  call.join_queue(Task::text);
  return call.service.registry.preview(call.model_name(), UnknownName::takes_default);
}

HttpResponse get_tokenizer_info(Call& call) {
  return json_response(call, protocol::tokenizer_info_json(served_model(named_preview(call))));
}

HttpResponse get_props(Call& call) {
  const ModelPreview model = named_preview(call);
  Json props =
      protocol::props_json(served_model(model), model.options, call.options, call.service.slots);
  props["is_sleeping"] = model.report.state != ModelReport::State::loaded;
  return json_response(call, std::move(props));
}

HttpResponse get_slots(Call& call) {
  Service::State& service = call.service;
  if (!call.options.show_slots) throw Failure(501, "/slots is turned off by --no-slots");
  const ModelReport model =
      service.registry.describe(call.model_name(), UnknownName::takes_default);
  const auto is_on_model = [&](const Run* run) {
    return run->call().model->name == model.served_name();
  };
  const std::lock_guard lock(service.runs_mutex);
  if (call.query("fail_on_no_slot") == "1" &&
      std::ranges::count_if(service.runs, is_on_model) >= service.slots) {
    throw Failure(503, "no slot is free");
  }
  Json slots = Json::array();
  auto run = service.runs.begin();
  for (int id = 0; id < service.slots; ++id) {
    Json slot = {{"id", id}, {"n_ctx", model.context_length}, {"is_processing", false}};
    // Another tenant's runs are left out, so its slots look idle.
    run = std::find_if(run, service.runs.end(), [&](const Run* each) {
      return &each->call().tenant == &call.tenant && is_on_model(each);
    });
    if (run != service.runs.end()) slot.update((*run++)->slot_json());
    slots.push_back(std::move(slot));
  }
  return {.body = dump_json(slots)};
}

/// An engine counts for all tenants together. Its load is no secret, since anyone can tell it from
/// the time that a request takes, but its other figures would give away the lengths of prompts.
void add_engine_metrics(Exposition& out, const Activity& activity, bool covers_all_tenants) {
  const Status& status = *activity.engines;
  out.add("llamacpp:requests_processing", status.running, "Requests that are generating.");
  out.add("llamacpp:requests_deferred", status.waiting, "Requests that wait for a slot.");
  if (!covers_all_tenants) return;
  out.add("llamacpp:n_decode_total", status.steps, "Forward passes.");
  out.add("lockstep:evaluated_tokens_total", status.evaluated_tokens,
          "Tokens that the passes read: prompts, output and drafts.");
  out.add("lockstep:kv_bytes", status.state_bytes, "KV and recurrent state, running and cached.");
  out.add("lockstep:kv_planned_bytes", activity.context_bytes,
          "What the memory plan set aside for that. The cache may take spare memory past it.");
  out.add("lockstep:cache_entries", status.cache_entries, "Sequences in the prefix cache.");
  out.add("lockstep:cache_evictions_total", status.evictions, "Sequences dropped from the cache.");
  out.add("lockstep:cache_disk_loads_total", status.disk_loads, "Sequences read from --cache-dir.");
  out.add("lockstep:media_encodes_total", status.media_encodes,
          "Tiles of images and stretches of sound that the projector encoded.");
  out.add("lockstep:expert_hits_total", status.expert_hits,
          "Experts that a pass found in the cache of experts.");
  out.add("lockstep:expert_misses_total", status.expert_misses,
          "Experts that were read from the model's file for a pass.");
  out.add("lockstep:expert_read_bytes_total", status.expert_read_bytes,
          "Bytes of experts read, with those that were read ahead in vain.");
  out.add("lockstep:pauses_total", status.pauses, "Times that a request was paused for memory.");
}

void add_registry_metrics(Exposition& out, const Activity& activity) {
  out.add("lockstep:models_loaded", activity.loaded, "Models in memory.");
  out.add("lockstep:model_loads_total", activity.loads, "Loads on demand.");
  out.add("lockstep:model_unloads_total", activity.unloads, "Unloads, for any reason.");
  out.add("lockstep:models_planned_bytes", activity.planned_bytes,
          "What the models that were loaded on demand take with their contexts full.");
  out.add("lockstep:models_budget_bytes", activity.budget_bytes, "The most that those may take.");
}

HttpResponse get_metrics(Call& call) {
  Service::State& service = call.service;
  Exposition out;
  const bool covers_all = call.request.tenant.empty();
  const std::string named = call.model_name();
  const Activity activity = service.registry.activity(
      named.empty() ? "" : service.registry.describe(named, UnknownName::takes_default).name);
  if (activity.engines) add_engine_metrics(out, activity, covers_all);
  if (covers_all) add_registry_metrics(out, activity);
  out.declare("lockstep:queue_requests", "gauge", "Requests that are running or waiting.");
  out.sample(R"({task="generate"})", service.generation_queue.size());
  out.sample(R"({task="embed"})", service.embedding_queue.size());
  out.sample(R"({task="rerank"})", service.rerank_queue.size());
  out.add("lockstep:queue_capacity", service.generation_queue.capacity(),
          "How many of those each task may have.");
  (covers_all ? service.metrics : call.tenant.metrics).write(out);
  return {.body = out.take(), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

constexpr Route kStatusRoutes[] = {
    // OpenAI and Anthropic
    {"GET", "/v1/models", Task::none, get_models},
    {"GET", "/v1/models/*", Task::none, get_model},
    // llama-server
    {"GET", "/models", Task::none, get_models},
    {"POST", "/models/load", Task::none, load_model},
    {"POST", "/models/unload", Task::none, unload_model},
    {"GET", "/health", Task::none, get_health},
    {"GET", "/v1/health", Task::none, get_health},
    {"GET", "/props", Task::none, get_props},
    {"GET", "/slots", Task::none, get_slots},
    {"GET", "/metrics", Task::none, get_metrics},
    // vLLM
    {"GET", "/tokenizer_info", Task::none, get_tokenizer_info},
};

}  // namespace

std::span<const Route> status_routes() { return kStatusRoutes; }

}  // namespace lockstep::server
