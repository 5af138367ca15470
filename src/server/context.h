#pragma once

#include <cstdint>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "chat/prompt/formatter.h"
#include "lockstep/embedding.h"
#include "lockstep/engine.h"
#include "server/metrics.h"
#include "server/queue.h"
#include "server/routes/response_store.h"
#include "server/service.h"

namespace lockstep::server {

class Run;

/// What the requests of one tenant share, and no other tenant can see. See HttpRequest::tenant.
struct Tenant {
  Tenant(Metrics& server_metrics, std::size_t stored_response_bytes)
      : metrics(&server_metrics), responses(stored_response_bytes) {}

  Metrics metrics;
  ResponseStore responses;
  std::uint64_t runs_started = 0;  // guarded by Context::runs_mutex
};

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

  /// It is made on first use, and lasts as long as the context.
  Tenant& tenant(const std::string& name);

  const Models models;
  const ServiceOptions options;
  const int slots;
  const std::int64_t started;  // in seconds since 1970

  Queue generation_queue;
  Queue embedding_queue;
  Queue rerank_queue;
  Queue text_queue;  // for tokenizing and the like
  Metrics metrics;   // of all tenants together

  std::mutex runs_mutex;
  std::list<Run*> runs;  // running and waiting, in order of arrival

 private:
  std::mutex tenants_mutex_;
  std::map<std::string, Tenant> tenants_;
  std::mutex formatter_mutex_;
  std::optional<chat::Formatter> formatter_;
};

}  // namespace lockstep::server
