#include "cli/batch_settings.h"

#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "lockstep/embedding.h"
#include "lockstep/engine.h"
#include "sampling/param_table.h"

namespace lockstep::cli {
namespace {

// A model is known by what it computes for a short input. Those bits depend on the weights, their
// quantisation, the KV types and the arithmetic, and on nothing that changes only the speed.

Json describe_engine(Engine& engine) {
  constexpr Token sample[] = {0, 1};
  Branches branches = engine.branches();
  const Branch branch = branches.create();
  branches.decode(branch, sample);

  Json defaults = sampling::params_to_json(engine.options().defaults, sampling::Fields::set);
  for (const char* speed_only : {"draft", "speculative.n_max", "speculative.n_min",
                                 "speculative.p_min", "prediction", "cache_prompt"}) {
    defaults.erase(speed_only);
  }
  const EngineOptions& options = engine.options();
  Json json = Json::array({hash_bytes(std::as_bytes(branches.logits(branch))), std::move(defaults),
                           options.chat_template.value_or("")});
  if (!options.mmproj.empty()) {
    json.push_back(
        Json::array({options.mmproj, options.image_min_tokens, options.image_max_tokens}));
  }
  return json;
}

Json describe_embedder(const Embedder& embedder) {
  const Embedding sample = embedder.embed("a");
  return Json::array(
      {hash_bytes(std::as_bytes(std::span(sample.values))), pooling_name(embedder.pooling())});
}

Json describe_service(const server::ServiceOptions& options) {
  const ChatOptions& chat = options.chat;
  Json json = Json::array({options.aliases, options.spm_infill, chat.tool_choice, chat.tool_name,
                           chat.parallel_tool_calls, chat.reply_format, chat.reasoning_format,
                           chat.enable_thinking ? Json(*chat.enable_thinking) : Json(),
                           chat.chat_template_kwargs, chat.prefill_assistant,
                           options.embedding_normalize.value_or(2)});
  for (const Tool& tool : chat.tools) {
    json.push_back(Json::array({tool.name, tool.description, tool.parameters}));
  }
  for (const Message& message : options.opening_messages) json.push_back(message.content);
  return json;
}

}  // namespace

std::uint32_t hash_batch_settings(const server::Models& models,
                                  const server::ServiceOptions& options, int given_context) {
  const Json description =
      Json::array({models.engine != nullptr ? describe_engine(*models.engine) : Json(),
                   models.embedder != nullptr ? describe_embedder(*models.embedder) : Json(),
                   models.reranker != nullptr ? describe_embedder(*models.reranker) : Json(),
                   describe_service(options), given_context});
  return static_cast<std::uint32_t>(hash_text(dump_json(description)));
}

}  // namespace lockstep::cli
