#include "server/context.h"

#include <ctime>

#include "engine/options.h"

namespace lockstep::server {
namespace {

constexpr int kTextQueueCapacity = 256;

int slots_of(const Engine* engine) {
  const int chosen = engine != nullptr ? engine->options().parallel : 0;
  return chosen != 0 ? chosen : engine::Options().max_running;
}

template <class Model>
Model& present(Model* model, std::string_view job, std::string_view flags) {
  if (model != nullptr) return *model;
  throw Failure(501, fmt::format("no model is loaded for {}; start with {}", job, flags));
}

}  // namespace

Context::Context(const Models& loaded, ServiceOptions given)
    : models(loaded),
      options(std::move(given)),
      slots(slots_of(loaded.engine)),
      started(std::time(nullptr)),
      generation_queue(slots + options.max_queue),
      embedding_queue(slots + options.max_queue),
      rerank_queue(slots + options.max_queue),
      text_queue(kTextQueueCapacity) {}

Tenant& Context::tenant(const std::string& name) {
  const std::lock_guard lock(tenants_mutex_);
  return tenants_.try_emplace(name, metrics, options.stored_response_bytes).first->second;
}

Engine& Context::engine() const {
  return present(models.engine, "generating text",
                 "-m MODEL, and give --embedding and --rerank models of their own");
}

const Embedder& Context::embedder() const {
  return present(models.embedder, "embeddings", "--embedding");
}

const Embedder& Context::reranker() const {
  return present(models.reranker, "reranking", "--rerank");
}

const chat::Formatter& Context::formatter() {
  const std::lock_guard lock(formatter_mutex_);
  if (!formatter_) {
    formatter_.emplace(engine().tokenizer().implementation(), engine().options().chat_template);
  }
  return *formatter_;
}

const ModelFacts& Context::main_model() const {
  if (models.engine != nullptr) return models.engine->info().facts;
  return (models.embedder != nullptr ? embedder() : reranker()).facts();
}

const Tokenizer& Context::tokenizer() const {
  if (models.engine != nullptr) return models.engine->tokenizer();
  return (models.embedder != nullptr ? embedder() : reranker()).tokenizer();
}

const std::string& Context::name_of(const ModelFacts& model) const {
  return &model == &main_model() && !options.aliases.empty() ? options.aliases.front() : model.name;
}

}  // namespace lockstep::server
