#include "cli/service_flags.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "cli/engine_flags.h"
#include "cli/flags.h"
#include "cli/loading.h"

namespace lockstep::cli {
namespace {

constexpr std::string_view kChatMl =
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// llama-server takes -1 for some counts, to choose by itself or to have no limit.
void accept_minus_one(Flag& flag, Apply instead) {
  flag.apply = [usual = flag.apply, instead = std::move(instead)](const std::string& value) {
    (value == "-1" ? instead : usual)(value);
  };
}

/// So that a command line written for llama-server works. None of them changes an answer there.
Flags llama_server_flags() {
  const Apply nothing = [](const std::string&) {};
  const Flags flags = {
      {"--jinja,--metrics,--slots,--webui,--ui,-cb,--cont-batching,-kvu,--kv-unified", "",
       "Always so", nothing},
      {"--mlock,--mmap,--no-mmap,--warmup,--no-warmup,--swa-full", "", "Have no effect", nothing},
      {"--no-mmproj,-nkvo,--no-kv-offload,-no-kvu,--no-kv-unified,--log-disable", "",
       "Have no effect", nothing},
      {"--prio,--poll,-dt,--defrag-thold,-sps,--slot-prompt-similarity,-ngld,--gpu-layers-draft",
       "N", "Have no effect", nothing},
      {"-ub,--ubatch-size,-tb,--threads-batch,--threads-http,--cache-reuse", "N",
       "Have no effect; see -b and -t", nothing},
      {"-fa,--flash-attn", "[MODE]", "Has no effect", nothing},
  };
  return in_group("For llama-server's command lines", flags);
}

}  // namespace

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
      {"--pooling", "TYPE", "none, mean, cls, last, max or rank (default: the model's own)",
       [this](const std::string& name) { pooling_ = parse_pooling(name); }},
      {"--embd-normalize", "N",
       "Divide embeddings by: -1 nothing, 0 the largest value over 32760, else this norm (default: "
       "2)",
       [this](const std::string& norm) {
         service_.embedding_normalize = parse_integer(norm, -1, kMaxCount);
       }},
      {"-a,--alias", "NAME,...", "The model's name in responses", append_names(service_.aliases)},
      {"--spm-infill", "", "For models that take the suffix before the prefix",
       assign(service_.spm_infill, true)},
      {"--request-timeout", "SECONDS",
       "For a request's wait and work together; 0 is none (default)",
       store_seconds(service_.request_timeout, 0)},
  };
  return in_group("Routes", own) + request_flags() + llama_server_flags();
}

/// Those of `run`, less what is about one answer, and with some that only a client needs.
Flags ServiceFlags::request_flags() {
  Flags flags = request_.engine_and_request_flags();
  for (Flag& flag : flags) {
    if (flag.names == model_flag(request_.engine.model).names) flag.names += ",-hf,--hf-repo";
    if (flag.names.starts_with("-t,")) accept_minus_one(flag, assign(request_.engine.threads, 0));
    if (flag.names.starts_with("-cram,")) {
      accept_minus_one(flag, assign(request_.engine.cache_bytes, SIZE_MAX));
    }
    if (flag.names != parallel_flag(request_.engine).names) continue;
    accept_minus_one(flag, assign(request_.engine.parallel, 0));
    flag.help =
        "Requests at once, each with room for a full context (default: up to 16 share that room)";
  }
  const Flags chat = {
      {"--chat-template", "JINJA", "As --chat-template-file, but the source itself, or chatml",
       [this](const std::string& source) {
         const bool is_name = source.find('{') == std::string::npos;
         if (is_name && source != "chatml") {
           fail(ErrorKind::invalid_argument, "only chatml is built in; give Jinja source");
         }
         request_.engine.chat_template = is_name ? kChatMl : source;
       }},
      {"--reasoning-effort", "LEVEL", "The template's variable reasoning_effort",
       store(reasoning_effort_)},
      {"--no-prefill-assistant", "", "Take a last message from the assistant for a finished turn",
       assign(request_.chat.prefill_assistant, false)},
  };
  return flags + in_group("Chat", chat);
}

void ServiceFlags::check() const {
  request_.check();
  if (pooling_ && !embedder_ && !reranker_) throw UsageError("--pooling needs --embedding");
  if (pooling_ && pooling_ != Pooling::rank && !embedder_model()) {
    throw UsageError("--pooling is for --embedding; a reranker has the pooling rank");
  }
}

/// llama-server's users ask for a reranker with `--embedding --pooling rank`, or with both flags.
std::optional<std::string> ServiceFlags::embedder_model() const {
  const bool is_reranker = (pooling_ == Pooling::rank && !reranker_) ||
                           (embedder_ == "" && reranker_ == "" && request_.model_is_named());
  return is_reranker ? std::nullopt : embedder_;
}

LoadedModels ServiceFlags::load(int earlier_context) const {
  LoadedModels models;
  const bool is_taken = embedder_ == "" || reranker_ == "";
  // The small models go first, so that the context is fitted to the memory that they leave.
  if (const std::optional<std::string> named = embedder_model()) {
    EmbedderOptions options = embedder_options(*named, kDefaultEmbeddingModel);
    if (pooling_ != Pooling::rank) options.pooling = pooling_;
    models.embedder = load_embedder(options);
  }
  if (reranker_ || (embedder_ && !models.embedder)) {
    EmbedderOptions options =
        embedder_options(reranker_ ? *reranker_ : *embedder_, kDefaultRerankModel);
    options.pooling = Pooling::rank;
    models.reranker = load_embedder(options);
  }
  if (request_.model_is_named() ? !is_taken : !embedder_ && !reranker_) {
    EngineOptions options = request_.engine;
    if (options.context_length == 0) options.context_length = earlier_context;
    models.engine = load_engine(options);
  }
  return models;
}

/// -c, --quant and the runner describe the model of -m, so they apply only when that is this one.
EmbedderOptions ServiceFlags::embedder_options(const std::string& named,
                                               std::string_view usual) const {
  const EngineOptions& engine = request_.engine;
  EmbedderOptions options{.model = named,
                          .threads = engine.threads,
                          .isa = engine.isa,
                          .batch_size = engine.batch_size};
  if (named.empty()) options.model = request_.model_is_named() ? engine.model : std::string(usual);
  if (named.empty() || !request_.model_is_named()) {
    options.quant = engine.quant;
    options.runner = engine.runner;
    options.offload = engine.offload;
    options.context_length = engine.context_length;
  }
  return options;
}

server::ServiceOptions ServiceFlags::options() const {
  server::ServiceOptions options = service_;
  options.chat = request_.chat;
  options.opening_messages = request_.opening_messages();
  if (!reasoning_effort_.empty() && reasoning_effort_ != "default") {
    std::string& text = options.chat.chat_template_kwargs;
    Json variables = text.empty() ? Json::object() : parse_json(text, "--chat-template-kwargs");
    variables["reasoning_effort"] = reasoning_effort_;
    text = dump_json(variables);
    if (reasoning_effort_ == "none") options.chat.enable_thinking = false;
  }
  return options;
}

}  // namespace lockstep::cli
