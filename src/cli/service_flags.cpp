#include "cli/service_flags.h"

#include <memory>
#include <nlohmann/json.hpp>

#include "cli/flags.h"
#include "cli/llama_server_compat.h"
#include "cli/terminal/progress_bar.h"

namespace lockstep::cli {

server::Models LoadedModels::borrow() {
  return {engine ? &*engine : nullptr, embedder ? &*embedder : nullptr,
          reranker ? &*reranker : nullptr};
}

Flags ServiceFlags::flags() {
  const Flags own = {
      {"--embedding,--embeddings", "[MODEL]",
       "A model for embeddings, beside that of -m; with no name, -m is that model",
       store(embedder_)},
      {"--rerank,--reranking", "[MODEL]", "A model for reranking, likewise", store(reranker_)},
  };
  return in_group("Routes", own + flags_for(pooled_, {"pooling"})) +
         flags_for(service, {"Routes"}) +
         with_llama_server_flags(request.engine_and_request_flags(), request.engine,
                                 reasoning_effort_);
}

void ServiceFlags::check() const {
  request.check();
  if (pooled_.pooling && !embedder_ && !reranker_) throw UsageError("--pooling needs --embedding");
  if (pooled_.pooling && pooled_.pooling != Pooling::rank && !embedder_model()) {
    throw UsageError("--pooling is for --embedding; a reranker has the pooling rank");
  }
}

/// llama-server's users ask for a reranker with `--embedding --pooling rank`, or with both flags.
std::optional<std::string> ServiceFlags::embedder_model() const {
  const bool is_reranker = (pooled_.pooling == Pooling::rank && !reranker_) ||
                           (embedder_ == "" && reranker_ == "" && request.model_is_named);
  return is_reranker ? std::nullopt : embedder_;
}

void ServiceFlags::resolve_names() {
  if (request.model_is_named || (!names_a_model() && !has_models_on_demand)) {
    std::string name = request.folder.resolve(request.engine.model, request.engine.quant);
    // Responses would otherwise give its path for its name.
    if (!name.empty() && service.aliases.empty() && !model_is_taken()) {
      service.aliases.push_back(std::move(name));
    }
  }
  request.folder.resolve_drafter(request.engine);
}

LoadedModels ServiceFlags::load(int earlier_context) const {
  LoadedModels models;
  const std::shared_ptr<Runtime> runtime =
      request.engine.runtime
          ? request.engine.runtime
          : std::make_shared<Runtime>(RuntimeOptions{.threads = request.engine.threads});
  const bool loads_engine =
      request.model_is_named ? !model_is_taken() : !names_a_model() && !has_models_on_demand;
  if (!request.engine.lora.empty() && !loads_engine &&
      (request.model_is_named || !has_models_on_demand)) {
    throw UsageError(
        "--lora is for a model that generates; merge an embedder's or a reranker's adapter into "
        "it with PEFT");
  }
  // The small models go first, so that the context is fitted to the memory that they leave.
  if (const std::optional<std::string> named = embedder_model()) {
    EmbedderOptions options = embedder_options(*named, kDefaultEmbeddingModel);
    if (pooled_.pooling != Pooling::rank) options.pooling = pooled_.pooling;
    options.runtime = runtime;
    models.embedder = load_embedder(options);
  }
  if (reranker_ || (embedder_ && !models.embedder)) {
    EmbedderOptions options =
        embedder_options(reranker_ ? *reranker_ : *embedder_, kDefaultRerankModel);
    options.pooling = Pooling::rank;
    options.runtime = runtime;
    models.reranker = load_embedder(options);
  }
  if (loads_engine) {
    EngineOptions options = request.engine;
    if (options.context_length == 0) options.context_length = earlier_context;
    options.runtime = runtime;
    models.engine = load_engine(options);
  }
  return models;
}

/// -c, --quant and the runner describe the model of -m, so they apply only when that is this one.
EmbedderOptions ServiceFlags::embedder_options(const std::string& named,
                                               std::string_view usual) const {
  const EngineOptions& engine = request.engine;
  EmbedderOptions options{.model = named,
                          .threads = engine.threads,
                          .isa = engine.isa,
                          .batch_size = engine.batch_size};
  if (named.empty()) options.model = request.model_is_named ? engine.model : std::string(usual);
  if (request.model_is_named ? named.empty() : !has_models_on_demand) {
    options.quant = engine.quant;
    options.runner = engine.runner;
    options.offload = engine.offload;
    options.rope = engine.rope;
    options.context_length = engine.context_length;
  }
  request.folder.resolve(options.model, options.quant);
  return options;
}

server::ServiceOptions ServiceFlags::options() const {
  server::ServiceOptions options = service;
  options.chat = request.chat;
  apply_reasoning_effort(reasoning_effort_, options.chat);
  return options;
}

}  // namespace lockstep::cli
