#include "server/call.h"

#include <algorithm>
#include <ctime>
#include <random>

#include "engine/options.h"

namespace lockstep::server {
namespace {

constexpr int kTextQueueCapacity = 256;
constexpr std::size_t kIdLength = 32;

/// It must not be guessed, since anyone with the same API key can read a stored response by its id.
std::string random_id() {
  std::random_device source;
  std::string id;
  while (id.size() < kIdLength) id += fmt::format("{:08x}", source());
  return id;
}

std::vector<std::shared_ptr<const ServedModel>> served_models(const Models& loaded,
                                                              const ServiceOptions& options) {
  std::vector<std::shared_ptr<const ServedModel>> models;
  const auto add = [&](ServedModel model) {
    if (models.empty()) model.aliases = options.aliases;
    model.name = model.aliases.empty() ? model.facts.name : model.aliases.front();
    models.push_back(std::make_shared<const ServedModel>(std::move(model)));
  };
  if (Engine* engine = loaded.engine) {
    add({.task = "generate",
         .facts = engine->info().facts,
         .tokenizer = engine->tokenizer(),
         .context_length = engine->options().context_length,
         .engine = engine});
  }
  for (const auto& [task, embedder] :
       {std::pair("embed", loaded.embedder), {"rerank", loaded.reranker}}) {
    if (embedder == nullptr) continue;
    add({.task = task,
         .facts = embedder->facts(),
         .tokenizer = embedder->tokenizer(),
         .context_length = embedder->context_length(),
         .embedder = embedder});
  }
  return models;
}

int slots_of(const Engine* engine) {
  const int chosen = engine != nullptr ? engine->options().parallel : 0;
  return chosen != 0 ? chosen : engine::Options().max_running;
}

}  // namespace

void Queue::Place::take(int count, int limit) {
  int size = queue_.size_;
  do {
    if (size + count <= limit) continue;
    throw Failure(429, fmt::format("the queue is full: {} requests are running or waiting", size));
  } while (!queue_.size_.compare_exchange_weak(size, size + count));
  held_ += count;
}

Service::State::State(const Models& loaded, ServiceOptions given)
    : options(std::move(given)),
      models(served_models(loaded, options)),
      slots(slots_of(loaded.engine)),
      started(std::time(nullptr)),
      generation_queue(slots + options.max_queue),
      embedding_queue(slots + options.max_queue),
      rerank_queue(slots + options.max_queue),
      text_queue(kTextQueueCapacity) {}

std::shared_ptr<const ServedModel> Service::State::resolve(Task task, std::string_view name) const {
  const bool takes_any = task == Task::none || task == Task::text;
  const std::string_view needed = task == Task::embed    ? "embed"
                                  : task == Task::rerank ? "rerank"
                                                         : "generate";
  std::shared_ptr<const ServedModel> first;
  for (const auto& model : models) {
    if (!takes_any && model->task != needed) continue;
    if (model->name == name || std::ranges::count(model->aliases, name) > 0) return model;
    if (!first) first = model;
  }
  if (first) return first;
  throw Failure(
      501, task == Task::embed    ? "no model is loaded for embeddings; start with --embedding"
           : task == Task::rerank ? "no model is loaded for reranking; start with --rerank"
                                  : "no model is loaded for generating text; start with -m MODEL, "
                                    "and give --embedding and --rerank models of their own");
}

Queue* Service::State::queue_for(Task task) {
  switch (task) {
    case Task::generate: return &generation_queue;
    case Task::embed: return &embedding_queue;
    case Task::rerank: return &rerank_queue;
    case Task::text:
    case Task::prompt: return &text_queue;
    case Task::none: break;
  }
  return nullptr;
}

Tenant& Service::State::tenant(const std::string& name) {
  const std::lock_guard lock(tenants_mutex);
  return tenants.try_emplace(name, metrics, options.stored_response_bytes).first->second;
}

Call::Call(Service::State& shared, const HttpRequest& given, Tenant& caller)
    : CallContext{.options = shared.options,
                  .id = given.id ? *given.id : random_id(),
                  .created = given.time ? *given.time : std::time(nullptr),
                  .template_time = given.time,
                  .repeatable = given.repeatable,
                  .responses = &caller.responses},
      service(shared),
      request(given),
      tenant(caller),
      deadline(options.request_timeout.count() > 0 ? Clock::now() + options.request_timeout
                                                   : Clock::time_point::max()) {}

void Call::check_wanted() const {
  if (request.stop.stop_requested()) throw Failure(503, "the request was stopped before its end");
  if (Clock::now() < deadline) return;
  throw Failure(504, fmt::format("the request took more than the {} s of --request-timeout",
                                 options.request_timeout.count()));
}

}  // namespace lockstep::server
