#pragma once

#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <string>

#include "chat/formatter.h"
#include "lockstep/embedding.h"
#include "lockstep/engine.h"
#include "server/metrics.h"
#include "server/queue.h"
#include "server/response_store.h"
#include "server/service.h"

namespace lockstep::server {

class Run;

/// All that requests share.
class Context {
 public:
  Context(const Models& loaded, ServiceOptions given);

  // Each of these is a 501 if the server has no such model.

  Engine& engine() const;
  const Embedder& embedder() const;
  const Embedder& reranker() const;
  const chat::Formatter& formatter();

  // The main model is the first that there is of those three.

  const ModelFacts& main_model() const;
  const Tokenizer& tokenizer() const;
  /// The main model's first alias, or else the name that the model was loaded by.
  const std::string& name_of(const ModelFacts& model) const;

  const Models models;
  const ServiceOptions options;
  const int slots;
  const std::int64_t started;  // in seconds since 1970

  Queue generation_queue;
  Queue embedding_queue;
  Queue rerank_queue;
  Queue text_queue;  // for tokenizing and the like
  Metrics metrics;
  ResponseStore responses;

  std::mutex runs_mutex;
  std::list<Run*> runs;  // running and waiting, in order of arrival
  std::uint64_t runs_started = 0;

 private:
  std::mutex formatter_mutex_;
  std::optional<chat::Formatter> formatter_;
};

}  // namespace lockstep::server
