#include "batch/settings.h"

#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "formats/gguf.h"
#include "formats/json_file.h"
#include "lockstep/embedding.h"
#include "lockstep/engine.h"
#include "os/file.h"
#include "runners/backend/loader.h"
#include "sampling/param_table.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::batch {
namespace {

// What a model computes for a short input shows its quantisation, the KV types and the arithmetic,
// and depends on nothing that changes only the speed.

Json describe_engine(Engine& engine) {
  constexpr Token sample[] = {0, 1};
  Branches branches = engine.branches();
  const Branch branch = branches.create();
  branches.decode(branch, sample);

  Json defaults = sampling::params_to_json(engine.options().defaults, sampling::Fields::deciding);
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

/// Hashes the files or keys that say how text is split into tokens, which no digest covers.
std::uint64_t hash_tokenizer_source(const std::filesystem::path& model) {
  std::uint64_t hash = 0;
  if (!std::filesystem::is_directory(model)) {
    const formats::Metadata metadata = formats::read_gguf_metadata(model);
    for (const auto& [key, value] : metadata.entries()) {
      if (key.starts_with("tokenizer.")) hash = hash_text(value.encoded, hash_text(key, hash));
    }
    return hash;
  }
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"}) {
    if (!std::filesystem::exists(model / name)) continue;
    hash = hash_text(read_text_file(model / name, kMaxJsonFileBytes), hash);
  }
  return hash;
}

Json describe_tokenizer(const Tokenizer& tokenizer, const ModelFacts& facts) {
  const tokenizer::Tokenizer& own = tokenizer.implementation();
  return Json::array({hash_tokenizer_source(facts.path), own.template_variables(),
                      hash_bytes(std::as_bytes(own.suppressed_tokens()))});
}

Json identify_engine(const Engine& engine) {
  const ModelSettings settings = engine.settings();
  const std::uint64_t projector =
      settings.mmproj.empty() ? 0 : hash_file(runners::locate_projector(settings.mmproj, {}));
  return Json::array({settings.digest, settings.template_digest, projector,
                      engine.options().context_length,
                      describe_tokenizer(engine.tokenizer(), engine.info().facts)});
}

Json identify_embedder(const Embedder& embedder) {
  // A reranker's template makes the prompt for each pair.
  return Json::array({embedder.tokenizer().implementation().chat_templates(),
                      embedder.context_length(),
                      describe_tokenizer(embedder.tokenizer(), embedder.facts())});
}

}  // namespace

BatchSettings hash_batch_settings(const server::Models& models,
                                  const server::ServiceOptions& options, int given_context) {
  const Json description =
      Json::array({models.engine != nullptr ? describe_engine(*models.engine) : Json(),
                   models.embedder != nullptr ? describe_embedder(*models.embedder) : Json(),
                   models.reranker != nullptr ? describe_embedder(*models.reranker) : Json(),
                   describe_service(options), given_context});
  const Json identities =
      Json::array({models.engine != nullptr ? identify_engine(*models.engine) : Json(),
                   models.embedder != nullptr ? identify_embedder(*models.embedder) : Json(),
                   models.reranker != nullptr ? identify_embedder(*models.reranker) : Json()});
  const std::uint64_t described = hash_text(dump_json(description));
  return {.format_1 = static_cast<std::uint32_t>(described),
          .format_2 = hash_text(dump_json(identities), described)};
}

}  // namespace lockstep::batch
