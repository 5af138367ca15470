// The table of routes, and their handlers.

#include "protocol/routes.h"

#include <algorithm>

#include "base/strings.h"
#include "server/page/page.h"
#include "server/run.h"

namespace lockstep::server {
namespace {

using namespace protocol;

HttpResponse object_response(const Call& call, LazyObject object) {
  call.add_warnings(object.fields());
  return {.body = object.text()};
}

HttpResponse json_response(const Call& call, Json object) {
  return object_response(call, LazyObject(std::move(object)));
}

template <auto read>
HttpResponse generate(Call& call) {
  GenerationRequest request = read(call, *call.body);
  call.body.reset();  // which takes many times the memory of the prompt
  return Run(call, std::move(request)).respond();
}

template <auto read>
std::size_t count_prompt_tokens(const Call& call) {
  const GenerationRequest request = read(call, *call.body);
  return call.model->engine->pin(request.prompts.front(), request.params).prompt.size();
}

template <auto read>
HttpResponse count_for_openai(Call& call) {
  const std::size_t count = count_prompt_tokens<read>(call);
  return json_response(call, {{"object", "response.input_tokens"}, {"input_tokens", count}});
}

HttpResponse count_for_anthropic(Call& call) {
  return json_response(call, {{"input_tokens", count_prompt_tokens<read_anthropic_request>(call)}});
}

template <auto answer>
HttpResponse answer_at_once(Call& call) {
  return object_response(call, answer(call, *call.body));
}

/// Stops the model between passes once the request is no longer wanted, and then says why.
template <auto answer>
HttpResponse embed(Call& call) try {
  EmbeddingAnswer done =
      answer(call, *call.body, [&](const Progress&) { return call.is_wanted(); });
  call.tenant.metrics.count_embedded(done.tokens);
  return {.body = std::move(done.body)};
} catch (const Error&) {
  call.check_wanted();
  throw;
}

HttpResponse control_chat(Call& call) {
  const std::string& id = (*call.body)["id"].text();
  (*call.body)["action"].one_of({"reasoning_end"});
  const std::lock_guard lock(call.service.runs_mutex);
  for (Run* run : call.service.runs) {
    if (&run->call().tenant != &call.tenant) continue;
    if (id != fmt::format("{}{}", kChatIdPrefix, run->call().id)) continue;
    run->end_reasoning();
    return json_response(call, {{"success", true}});
  }
  return json_response(call,
                       {{"success", false}, {"message", "no running completion has that id"}});
}

HttpResponse get_response(Call& call) { return {.body = call.responses->response(call.resource)}; }

HttpResponse delete_response(Call& call) {
  call.responses->erase(call.resource);
  return json_response(call, {{"id", call.resource}, {"object", "response"}, {"deleted", true}});
}

HttpResponse get_health(Call& call) {
  try {
    for (const auto& model : call.service.models) {
      model->engine != nullptr ? model->engine->check_model() : model->embedder->check_model();
    }
  } catch (const Error& error) {
    throw Failure(503, error.what());
  }
  return json_response(call, {{"status", "ok"}});
}

HttpResponse get_models(Call& call) {
  const auto& models = call.service.models;
  Json list = Json::array();
  for (const auto& model : models) list.push_back(model_json(*model, call.service.started));
  return json_response(call, {{"object", "list"},
                              {"data", std::move(list)},
                              {"has_more", false},
                              {"first_id", models.front()->name},
                              {"last_id", models.back()->name}});
}

HttpResponse get_model(Call& call) {
  const auto model = call.service.resolve(Task::none, call.resource);
  if (model->name != call.resource && std::ranges::count(model->aliases, call.resource) == 0) {
    fail(ErrorKind::not_found, "there is no model '{:.200}'; /v1/models lists them", call.resource);
  }
  return json_response(call, model_json(*model, call.service.started));
}

HttpResponse get_props(Call& call) {
  return json_response(call, props_json(call, call.service.slots));
}

HttpResponse get_tokenizer_info(Call& call) {
  return json_response(call, tokenizer_info_json(*call.model));
}

HttpResponse get_slots(Call& call) {
  Service::State& service = call.service;
  if (!call.options.show_slots) throw Failure(501, "/slots is turned off by --no-slots");
  const std::lock_guard lock(service.runs_mutex);
  if (contains(call.request.path, "fail_on_no_slot=1") &&
      std::ssize(service.runs) >= service.slots) {
    throw Failure(503, "no slot is free");
  }
  Json slots = Json::array();
  auto run = service.runs.begin();
  for (int id = 0; id < service.slots; ++id) {
    Json slot = {{"id", id}, {"n_ctx", call.model->context_length}, {"is_processing", false}};
    // Another tenant's runs are left out, so its slots look idle.
    run = std::find_if(run, service.runs.end(),
                       [&](const Run* each) { return &each->call().tenant == &call.tenant; });
    if (run != service.runs.end()) slot.update((*run++)->slot_json());
    slots.push_back(std::move(slot));
  }
  return {.body = dump_json(slots)};
}

/// The engine counts for all tenants together. Its load is no secret, since anyone can tell it from
/// the time that a request takes, but its other figures would give away the lengths of prompts.
void add_engine_metrics(Exposition& out, const Engine& engine, bool covers_all_tenants) {
  const Status status = engine.status();
  const MemoryPlan& plan = engine.info().memory;
  out.add("llamacpp:requests_processing", status.running, "Requests that are generating.");
  out.add("llamacpp:requests_deferred", status.waiting, "Requests that wait for a slot.");
  if (!covers_all_tenants) return;
  out.add("llamacpp:n_decode_total", status.steps, "Forward passes.");
  out.add("lockstep:evaluated_tokens_total", status.evaluated_tokens,
          "Tokens that the passes read: prompts, output and drafts.");
  out.add("lockstep:kv_bytes", status.state_bytes, "KV and recurrent state, running and cached.");
  out.add("lockstep:kv_planned_bytes", plan.context_bytes,
          "What the memory plan set aside for that. The cache may take spare memory past it.");
  out.add("lockstep:cache_entries", status.cache_entries, "Sequences in the prefix cache.");
  out.add("lockstep:cache_evictions_total", status.evictions, "Sequences dropped from the cache.");
  out.add("lockstep:cache_disk_loads_total", status.disk_loads, "Sequences read from --cache-dir.");
  out.add("lockstep:media_encodes_total", status.media_encodes,
          "Tiles of images and stretches of sound that the projector encoded.");
  out.add("lockstep:pauses_total", status.pauses, "Times that a request was paused for memory.");
}

HttpResponse get_metrics(Call& call) {
  const Service::State& service = call.service;
  Exposition out;
  const bool covers_all = call.request.tenant.empty();
  if (call.model->engine != nullptr) add_engine_metrics(out, *call.model->engine, covers_all);
  out.declare("lockstep:queue_requests", "gauge", "Requests that are running or waiting.");
  out.sample(R"({task="generate"})", service.generation_queue.size());
  out.sample(R"({task="embed"})", service.embedding_queue.size());
  out.sample(R"({task="rerank"})", service.rerank_queue.size());
  out.add("lockstep:queue_capacity", service.generation_queue.capacity(),
          "How many of those each task may have.");
  (covers_all ? service.metrics : call.tenant.metrics).write(out);
  return {.body = out.take(), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

HttpResponse get_page(Call& call) {
  if (!call.options.show_page) throw Failure(404, "the page is turned off by --no-webui");
  return {.body = std::string(page_html()),
          .content_type = "text/html; charset=utf-8",
          .headers = {{"Content-Security-Policy", std::string(page_content_security_policy())},
                      {"Cache-Control", "no-cache"}}};
}

constexpr Route kRoutes[] = {
    // OpenAI
    {"POST", "/v1/chat/completions", Task::generate, generate<read_chat_completion>},
    {"POST", "/chat/completions", Task::generate, generate<read_chat_completion>},
    {"POST", "/v1/chat/completions/input_tokens", Task::prompt,
     count_for_openai<read_chat_completion>},
    {"POST", "/v1/chat/completions/control", Task::text, control_chat},
    {"POST", "/v1/completions", Task::generate, generate<read_text_completion>},
    {"POST", "/v1/responses", Task::generate, generate<read_responses_request>},
    {"POST", "/responses", Task::generate, generate<read_responses_request>},
    {"POST", "/v1/responses/input_tokens", Task::prompt, count_for_openai<read_responses_request>},
    {"GET", "/v1/responses/*", Task::none, get_response},
    {"DELETE", "/v1/responses/*", Task::none, delete_response},
    {"POST", "/v1/embeddings", Task::embed, embed<answer_embeddings>},
    {"GET", "/v1/models", Task::none, get_models},
    {"GET", "/models", Task::none, get_models},
    {"GET", "/v1/models/*", Task::none, get_model},
    // Anthropic
    {"POST", "/v1/messages", Task::generate, generate<read_anthropic_request>},
    {"POST", "/v1/messages/count_tokens", Task::prompt, count_for_anthropic},
    // llama-server
    {"POST", "/completion", Task::generate, generate<read_native_completion>},
    {"POST", "/completions", Task::generate, generate<read_native_completion>},
    {"POST", "/infill", Task::generate, generate<read_native_infill>},
    {"POST", "/tokenize", Task::text, answer_at_once<answer_tokenize>},
    {"POST", "/detokenize", Task::text, answer_at_once<answer_detokenize>},
    {"POST", "/apply-template", Task::prompt, answer_at_once<answer_apply_template>},
    {"POST", "/embedding", Task::embed, embed<answer_native_embedding>},
    {"POST", "/embeddings", Task::embed, embed<answer_native_embedding>},
    {"POST", "/rerank", Task::rerank, embed<answer_rerank>},
    {"POST", "/reranking", Task::rerank, embed<answer_rerank>},
    {"POST", "/v1/rerank", Task::rerank, embed<answer_rerank>},
    {"POST", "/v1/reranking", Task::rerank, embed<answer_rerank>},
    // vLLM and Cohere
    {"GET", "/tokenizer_info", Task::none, get_tokenizer_info},
    {"POST", "/v2/rerank", Task::rerank, embed<answer_cohere_rerank>},
    // The server itself
    {"GET", "/health", Task::none, get_health},
    {"GET", "/v1/health", Task::none, get_health},
    {"GET", "/props", Task::none, get_props},
    {"GET", "/slots", Task::none, get_slots},
    {"GET", "/metrics", Task::none, get_metrics},
    {"GET", "/", Task::none, get_page},
};

}  // namespace

std::span<const Route> routes() { return kRoutes; }

}  // namespace lockstep::server
