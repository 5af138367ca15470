// The flags that `serve` and `batch` share: which models to load, and the defaults of requests.

#pragma once

#include <optional>
#include <string>

#include "cli/command.h"
#include "cli/request_flags.h"
#include "lockstep/embedding.h"
#include "lockstep/engine.h"
#include "server/service.h"

namespace lockstep::cli {

struct LoadedModels {
  std::optional<Engine> engine;
  std::optional<Embedder> embedder;
  std::optional<Embedder> reranker;

  server::Models borrow();
};

class ServiceFlags {
 public:
  Flags flags();

  /// Throws a UsageError if the flags contradict one another.
  void check() const;

  /// Whether the flags ask for a model that generates, an embedder or a reranker.
  bool names_a_model() const { return request.model_is_named || embedder_ || reranker_; }

  /// Gives the model of -m and its drafter their paths, if they are in `request.folder`.
  void resolve_names();

  /// With a progress bar. Without -c, `earlier_context` takes the place of a fitted size. They
  /// share the runtime of `request.engine`, or else a new one.
  LoadedModels load(int earlier_context = 0) const;
  server::ServiceOptions options() const;

  RequestFlags request;
  server::ServiceOptions service;
  /// Whether installed models load beside these. The model's flags then describe those, and the
  /// default model is not loaded in the absence of -m.
  bool has_models_on_demand = false;

 private:
  /// Whether the model of -m embeds or reranks.
  bool model_is_taken() const { return embedder_ == "" || reranker_ == ""; }
  std::optional<std::string> embedder_model() const;
  EmbedderOptions embedder_options(const std::string& named, std::string_view usual) const;

  // An empty name stands for the model of -m.
  std::optional<std::string> embedder_;
  std::optional<std::string> reranker_;
  EmbedderOptions pooled_;  // for --pooling
  std::string reasoning_effort_;
};

}  // namespace lockstep::cli
