#include "batch/settings.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <string_view>

#include "base/error.h"
#include "base/hash.h"
#include "formats/gguf.h"
#include "formats/json_file.h"
#include "lockstep/embedding.h"
#include "lockstep/engine.h"
#include "model/fingerprint.h"
#include "model/towers/projector_file.h"
#include "options/tables.h"
#include "options/tools.h"
#include "os/file.h"
#include "runners/backend/loader.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::batch {
namespace {

// What release 0.1.0, which wrote format 1, used without -m.
constexpr std::string_view kFormat1Model = "HuggingFaceTB/SmolLM2-360M-Instruct";
constexpr std::string_view kFormat1SystemPrompt = "You are a helpful assistant.";

// The describe functions give all that format 1 hashed, and are frozen. What a model computes for a
// short input shows its quantisation, the KV types and the arithmetic.

Json describe_engine(Engine& engine, Json defaults) {
  constexpr Token sample[] = {0, 1};
  Branches branches = engine.branches();
  const Branch branch = branches.create();
  branches.decode(branch, sample);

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

Json describe_service(const Setup& setup) {
  const options::ServiceOptions& options = setup.options;
  const ChatOptions& chat = options.chat;
  Json json = Json::array({options.aliases, options.spm_infill, chat.tool_choice, chat.tool_name,
                           chat.parallel_tool_calls, chat.reply_format, chat.reasoning_format,
                           chat.enable_thinking ? Json(*chat.enable_thinking) : Json(),
                           chat.chat_template_kwargs, chat.prefill_assistant,
                           options.embedding_normalize.value_or(2)});
  for (const Tool& tool : chat.tools) {
    json.push_back(Json::array({tool.name, tool.description, tool.parameters}));
    if (tool.strict || tool.text_input) json.push_back(options::tool_json(tool));
  }
  if (chat.system_prompt) json.push_back(*chat.system_prompt);
  return json;
}

Json deciding_defaults(const Setup& setup) {
  const Engine* engine = setup.models.engine;
  return engine != nullptr ? options::to_json(engine->options().defaults, options::Fields::deciding)
                           : Json();
}

std::tuple<Engine*, Embedder*, Embedder*> fixed_models(const Setup& setup) {
  return {setup.models.engine, setup.models.embedder, setup.models.reranker};
}

std::uint64_t hash_description(const Setup& setup, const Json& defaults) {
  const auto [engine, embedder, reranker] = fixed_models(setup);
  return hash_text(
      dump_json(Json::array({engine != nullptr ? describe_engine(*engine, defaults) : Json(),
                             embedder != nullptr ? describe_embedder(*embedder) : Json(),
                             reranker != nullptr ? describe_embedder(*reranker) : Json(),
                             describe_service(setup), setup.given.context_length})));
}

// The rest is what format 2 adds.

/// The options that decide tokens and that nothing else here covers. So a new row of a table joins
/// the hash by itself, but only when it is not at its default.
Json other_options(const Setup& setup) {
  using options::Fields;
  using options::table;
  Json json =
      table<EngineOptions>()
          .without({"model", "quant", "runner", "cache_type_k", "cache_type_v", "context_length",
                    "chat_template", "defaults", "lora", "lora_init_without_apply", "mmproj",
                    "mmproj_auto", "image_min_tokens", "image_max_tokens"})
          .write(setup.given, Fields::deciding);
  json.update(table<options::ServiceOptions>()
                  .without({"chat", "aliases", "spm_infill", "embedding_normalize"})
                  .write(setup.options, Fields::deciding));
  json.update(table<ChatOptions>()
                  .without({"system_prompt", "tools", "tool_choice", "parallel_tool_calls",
                            "reply_format", "enable_thinking", "reasoning_format",
                            "chat_template_kwargs", "prefill_assistant"})
                  .write(setup.options.chat, Fields::deciding));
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
  if (!exists(model / "tokenizer.json") && exists(model / "tekken.json")) {
    hash = hash_text(read_text_file(model / "tekken.json", kMaxJsonFileBytes), hash);
  }
  return hash;
}

Json describe_tokenizer(const Tokenizer& tokenizer, const ModelFacts& facts) {
  const tokenizer::Tokenizer& own = tokenizer.implementation();
  return Json::array({hash_tokenizer_source(facts.path), own.template_variables(),
                      hash_bytes(std::as_bytes(own.suppressed_tokens()))});
}

/// The towers in a folder are no part of the model's digest. It is 0 without a projector.
std::uint64_t hash_projector(const std::filesystem::path& path) {
  if (path.empty()) return 0;
  if (!std::filesystem::is_directory(path)) return hash_file(path);
  // Only the towers are read, since the folder's files also hold the far larger model.
  std::optional<model::ModelFile> towers = model::import_projector(path, "none");
  if (!towers) fail(ErrorKind::io, "{} has changed since it was loaded", path.string());
  model::Fingerprint fingerprint(*towers);
  ThreadPool pool(1);
  fingerprint.seal(pool);
  return fingerprint.digest();
}

Json identify_engine(const Engine& engine) {
  const ModelSettings settings = engine.settings();
  const std::uint64_t projector = hash_projector(engine.info().facts.projector);
  Json json = Json::array({settings.digest, settings.template_digest, projector,
                           engine.options().context_length,
                           describe_tokenizer(engine.tokenizer(), engine.info().facts)});
  // A line chooses adapters by their ids, and the default scales are among the defaults.
  for (const LoadedAdapter& adapter : settings.adapters) json.push_back(adapter.digest);
  return json;
}

Json identify_embedder(const Embedder& embedder) {
  // A reranker's template makes the prompt for each pair.
  return Json::array({embedder.digest(), embedder.tokenizer().implementation().chat_templates(),
                      embedder.context_length(),
                      describe_tokenizer(embedder.tokenizer(), embedder.facts())});
}

}  // namespace

std::uint64_t hash_settings(const Setup& setup) {
  const auto [engine, embedder, reranker] = fixed_models(setup);
  Json identities = Json::array({engine != nullptr ? identify_engine(*engine) : Json(),
                                 embedder != nullptr ? identify_embedder(*embedder) : Json(),
                                 reranker != nullptr ? identify_embedder(*reranker) : Json()});
  if (Json others = other_options(setup); !others.empty()) identities.push_back(std::move(others));
  return hash_text(dump_json(identities), hash_description(setup, deciding_defaults(setup)));
}

Format1Match match_format_1(const Setup& setup, std::uint64_t stored_hash) {
  Json defaults = deciding_defaults(setup);
  const auto matches = [&](const Setup& tried) {
    return static_cast<std::uint32_t>(hash_description(tried, defaults)) == stored_hash;
  };
  if (matches(setup)) return Format1Match::yes;
  if (setup.models.engine == nullptr) {
    // The hash covered the system prompt even in a batch that only embeds, where it has no effect.
    Setup with_prompt = setup;
    with_prompt.options.chat.system_prompt = kFormat1SystemPrompt;
    return matches(with_prompt) ? Format1Match::yes : Format1Match::no;
  }
  const Json from_flags = options::to_json(setup.given.defaults, options::Fields::set);
  for (const char* name : {"typical_p", "presence_penalty", "frequency_penalty"}) {
    if (!from_flags.contains(name)) defaults.erase(name);
  }
  return matches(setup) ? Format1Match::without_newer_defaults : Format1Match::no;
}

std::string format_1_advice(const Setup& setup) {
  if (setup.models.engine == nullptr || setup.given.model != kDefaultModel) return "";
  return fmt::format(" (if release 0.1.0 began it without -m, add -m {} -sys \"{}\")",
                     kFormat1Model,
                     setup.options.chat.system_prompt.value_or(std::string(kFormat1SystemPrompt)));
}

}  // namespace lockstep::batch
