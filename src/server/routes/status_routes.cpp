// The routes that tell about the server.

#include <algorithm>
#include <array>
#include <ctime>

#include "lockstep/version.h"
#include "sampling/param_table.h"
#include "server/page/page.h"
#include "server/routes/routes.h"
#include "server/run.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::server {
namespace {

int main_context_length(const Context& context) {
  if (context.models.engine != nullptr) return context.engine().options().context_length;
  return (context.models.embedder != nullptr ? context.embedder() : context.reranker())
      .context_length();
}

std::string iso_time(std::time_t time) {
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&time, &parts));
  return text.data();
}

/// With the fields of OpenAI, of Anthropic and of llama-server.
Json model_json(const Context& context, const ModelFacts& facts, std::string_view capability,
                int context_length) {
  const bool is_main = &facts == &context.main_model();
  return {{"id", context.name_of(facts)},
          {"object", "model"},
          {"created", context.started},
          {"owned_by", "lockstep"},
          {"type", "model"},
          {"display_name", context.name_of(facts)},
          {"created_at", iso_time(context.started)},
          {"lifecycle", "active"},
          {"max_input_tokens", context_length},
          {"aliases", is_main ? context.options.aliases : std::vector<std::string>()},
          {"task", capability},
          {"meta",
           {{"architecture", facts.architecture},
            {"quant", facts.quant},
            {"n_vocab", facts.vocabulary_size},
            {"n_ctx", context_length},
            {"n_ctx_train", facts.trained_context},
            {"n_embd", facts.width},
            {"n_params", facts.parameters},
            {"size", facts.file_bytes}}}};
}

Json model_list(const Context& context) {
  const auto& [engine, embedder, reranker] = context.models;
  Json list = Json::array();
  if (engine != nullptr) {
    list.push_back(
        model_json(context, engine->info().facts, "generate", engine->options().context_length));
  }
  if (embedder != nullptr) {
    list.push_back(model_json(context, embedder->facts(), "embed", embedder->context_length()));
  }
  if (reranker != nullptr) {
    list.push_back(model_json(context, reranker->facts(), "rerank", reranker->context_length()));
  }
  return list;
}

/// Numbers and switches only: the rest may hold text, which is not for other clients to see.
Json public_params(const Params& params) {
  const Json all = sampling::params_to_json(params, sampling::Fields::all);
  Json shown = Json::object();
  for (const auto& [name, value] : all.get_ref<const Json::object_t&>()) {
    if (value.is_number() || value.is_boolean()) shown[name] = value;
  }
  return shown;
}

void add_run(Json& slot, const Run& run) {
  const int limit = run.params().n_predict;
  const int generated = run.generated();
  const Json progress = {
      {"has_next_token", true},
      {"n_decoded", generated},
      {"n_remain",
       limit < 0 ? -1
                 : std::max(limit * std::int64_t{run.choices()} - generated, std::int64_t{0})}};
  slot.update({{"is_processing", true},
               {"id_task", run.number()},
               {"params", public_params(run.params())},
               {"next_token", Json::array({progress})}});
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

}  // namespace

HttpResponse get_health(Call& call) {
  const auto& [engine, embedder, reranker] = call.context.models;
  try {
    if (engine != nullptr) engine->check_model();
    if (embedder != nullptr) embedder->check_model();
    if (reranker != nullptr) reranker->check_model();
  } catch (const Error& error) {
    throw Failure(503, error.what());
  }
  return json_response(call, {{"status", "ok"}});
}

HttpResponse get_models(Call& call) {
  const Json list = model_list(call.context);
  return json_response(call, {{"object", "list"},
                              {"data", list},
                              {"has_more", false},
                              {"first_id", list.front()["id"]},
                              {"last_id", list.back()["id"]}});
}

HttpResponse get_model(Call& call) {
  for (const Json& model : model_list(call.context)) {
    const Json& aliases = model["aliases"];
    if (model["id"] == call.resource ||
        std::count(aliases.begin(), aliases.end(), call.resource) > 0) {
      return json_response(call, model);
    }
  }
  fail(ErrorKind::not_found, "there is no model '{:.200}'; /v1/models lists them", call.resource);
}

HttpResponse get_props(Call& call) {
  const Context& context = call.context;
  const tokenizer::Tokenizer& tokenizer = context.tokenizer().implementation();
  const Engine* engine = context.models.engine;
  const Params defaults = engine != nullptr ? engine->options().defaults : Params();
  const auto own_template = tokenizer.chat_templates().find("default");
  std::string source = own_template != tokenizer.chat_templates().end() ? own_template->second : "";
  if (engine != nullptr) source = engine->options().chat_template.value_or(source);
  const auto piece = [&](std::optional<Token> token) {
    return token ? tokenizer.piece(*token) : "";
  };
  return json_response(call,
                       {{"default_generation_settings",
                         {{"n_ctx", main_context_length(context)},
                          {"params", sampling::params_to_json(defaults, sampling::Fields::all)}}},
                        {"total_slots", context.slots},
                        {"model_alias", context.name_of(context.main_model())},
                        {"model_path", context.main_model().path.string()},
                        {"chat_template", source},
                        {"bos_token", piece(tokenizer.special().bos)},
                        {"eos_token", piece(tokenizer.special().eos)},
                        {"modalities",
                         {{"vision", context.main_model().reads_images},
                          {"audio", context.main_model().reads_audio}}},
                        {"media_marker", kMediaMarker},
                        {"endpoint_slots", context.options.show_slots},
                        {"endpoint_metrics", true},
                        {"is_sleeping", false},
                        {"build_info", fmt::format("lockstep-{}", version())}});
}

HttpResponse get_slots(Call& call) {
  Context& context = call.context;
  if (!context.options.show_slots) throw Failure(501, "/slots is turned off by --no-slots");
  const std::lock_guard lock(context.runs_mutex);
  if (call.query.find("fail_on_no_slot=1") != std::string_view::npos &&
      std::ssize(context.runs) >= context.slots) {
    throw Failure(503, "no slot is free");
  }
  Json slots = Json::array();
  auto run = context.runs.begin();
  for (int id = 0; id < context.slots; ++id) {
    Json slot = {{"id", id}, {"n_ctx", main_context_length(context)}, {"is_processing", false}};
    // Another tenant's runs are left out, so its slots look idle.
    run = std::find_if(run, context.runs.end(),
                       [&](const Run* each) { return each->belongs_to(call.tenant); });
    if (run != context.runs.end()) add_run(slot, **run++);
    slots.push_back(std::move(slot));
  }
  return json_response(call, slots);
}

HttpResponse get_metrics(Call& call) {
  const Context& context = call.context;
  Exposition out;
  const bool covers_all = call.request.tenant.empty();
  if (context.models.engine != nullptr) add_engine_metrics(out, context.engine(), covers_all);
  out.declare("lockstep:queue_requests", "gauge", "Requests that are running or waiting.");
  out.sample(R"({task="generate"})", context.generation_queue.size());
  out.sample(R"({task="embed"})", context.embedding_queue.size());
  out.sample(R"({task="rerank"})", context.rerank_queue.size());
  out.add("lockstep:queue_capacity", context.generation_queue.capacity(),
          "How many of those each task may have.");
  (covers_all ? context.metrics : call.tenant.metrics).write(out);
  return {.body = out.take(), .content_type = "text/plain; version=0.0.4; charset=utf-8"};
}

HttpResponse get_page(Call& call) {
  if (!call.context.options.show_page) throw Failure(404, "the page is turned off by --no-webui");
  return {.body = std::string(page_html()),
          .content_type = "text/html; charset=utf-8",
          .headers = {{"Content-Security-Policy", std::string(page_content_security_policy())},
                      {"Cache-Control", "no-cache"}}};
}

}  // namespace lockstep::server
