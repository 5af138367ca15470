#include "lockstep/engine.h"

#include <nlohmann/json.hpp>

#include <mutex>

#include "api/generation_state.h"
#include "api/measure/measure.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/typed_errors.h"
#include "chat/prompt/formatter.h"
#include "engine/infill.h"
#include "engine/loop/admission.h"
#include "grammar/compiler.h"
#include "kernels/kernels.h"
#include "lockstep/version.h"
#include "os/machine.h"
#include "runners/backend/loader.h"
#include "sampling/param_table.h"
#include "sampling/public_sampler.h"

namespace lockstep {
namespace {

std::string digest_text(std::uint64_t hash) { return fmt::format("xxh3:{:016x}", hash); }

/// Adds to a hash what each of the model's tokens means in an output.
std::uint64_t hash_vocabulary(const tokenizer::Tokenizer& tokenizer, int size, std::uint64_t seed) {
  std::string pieces;
  for (Token token = 0; token < size; ++token) {
    pieces += tokenizer.piece(token);
    pieces += tokenizer.is_end(token) ? '\1' : '\0';
  }
  return hash_text(pieces, seed);
}

std::uint64_t hash_templates(const tokenizer::Tokenizer& tokenizer, const EngineOptions& options) {
  const tokenizer::ChatTemplates templates =
      options.chat_template ? tokenizer::ChatTemplates{{"default", *options.chat_template}}
                            : tokenizer.chat_templates();
  std::uint64_t hash = 0;
  for (const auto& [name, source] : templates) hash = hash_text(source, hash_text(name, hash));
  return hash;
}

}  // namespace

class Engine::Parts {
 public:
  Parts(const EngineOptions& given, runners::Backend& backend)
      : options(given), info(backend.info()), tokenizer(backend.read_tokenizer()) {
    options.runner = info.facts.runner;
    options.context_length = info.memory.context_length;
    options.isa = kernels::find_kernels(given.isa).name;
    if (options.threads == 0) options.threads = available_cores();
    options.defaults = given.defaults.over(sampling::params_from_metadata(backend.metadata()));
    defaults = std::make_shared<const Params>(options.defaults);
    // A mistake in the caller's template should not wait for the weights.
    if (options.chat_template) formatter();

    runners::Runners runners = backend.load();
    projector = std::move(runners.projector);
    check_files = std::move(runners.check_files);
    const tokenizer::Tokenizer& vocabulary = tokenizer.implementation();
    settings = {.model = options.model,
                .quant = info.facts.quant,
                .cache_type_k = options.cache_type_k,
                .cache_type_v = options.cache_type_v,
                .runner = options.runner,
                .release = std::string(version()),
                .mmproj = options.mmproj,
                .image_min_tokens = options.image_min_tokens,
                .image_max_tokens = options.image_max_tokens,
                .digest = digest_text(
                    hash_vocabulary(vocabulary, info.facts.vocabulary_size, runners.digest)),
                .template_digest = digest_text(hash_templates(vocabulary, options))};
    generator =
        runners::start_generator(std::move(runners), tokenizer.implementation(), options, info);
    options.on_progress = nullptr;
  }

  /// With `must_fit`, a prompt far past the context is refused before all of it is tokenized.
  api::PreparedRequest prepare(const Prompt& prompt, const Params& given, bool must_fit) {
    Params params = given.over(options.defaults);
    params.validate();
    if (params.n_ctx == 0) params.n_ctx = options.context_length;
    sampling::pin_seed(params);
    tokenizer::TokenBudget budget;
    if (must_fit) budget = engine::prompt_budget(params, "the prompt");
    return std::visit(
        [&](const auto& kind) { return prepare_kind(kind, std::move(params), budget); }, prompt);
  }

  /// `queued` has what the step loop needs beyond the prepared request.
  Generation submit(api::PreparedRequest request, engine::Request queued) {
    queued.prompt = request.pinned.prompt;
    queued.params = request.pinned.params;
    queued.reasoning_is_parsed = request.pinned.reasoning_is_parsed;
    queued.media = std::exchange(request.chunks, {});
    Stream stream = generator->submit(std::move(queued));
    return Generation(std::make_unique<Generation::State>(
        Generation::State{std::move(stream), std::move(request), tokenizer, settings, defaults}));
  }

  EngineOptions options;
  ModelInfo info;
  Tokenizer tokenizer;
  ModelSettings settings;
  std::shared_ptr<const Params> defaults;  // those of `options`, for results that outlive us
  std::function<void()> check_files;
  std::shared_ptr<const model::Projector> projector;  // null without `mmproj`
  std::shared_ptr<engine::Generator> generator;

 private:
  /// Made on first use, so that a model whose template is broken or absent still continues text.
  const chat::Formatter& formatter() {
    const std::lock_guard lock(formatter_mutex_);
    if (!formatter_) formatter_.emplace(tokenizer.implementation(), options.chat_template);
    return *formatter_;
  }

  static api::PreparedRequest prepare_kind(std::vector<Token> tokens, Params params,
                                           tokenizer::TokenBudget& /*budget*/) {
    return {{.prompt = std::move(tokens), .params = std::move(params)}};
  }

  api::PreparedRequest prepare_kind(const std::string& text, Params params,
                                    tokenizer::TokenBudget& budget) const {
    // With a projector, a marker here has lost its item.
    if (projector && text.find(kMediaMarker) != std::string::npos) {
      return prepare_kind(MediaPrompt{text}, std::move(params), budget);
    }
    return prepare_kind(tokenizer.implementation().encode(text, {.budget = &budget}),
                        std::move(params), budget);
  }

  api::PreparedRequest prepare_kind(const MediaPrompt& prompt, Params params,
                                    tokenizer::TokenBudget& budget) const {
    std::vector<Token> tokens;
    const auto media =
        api::tokenize_around_media(tokenizer.implementation(), prompt, budget, tokens);
    return with_media(prepare_kind(std::move(tokens), std::move(params), budget), media);
  }

  api::PreparedRequest prepare_kind(const Infill& infill, Params params,
                                    tokenizer::TokenBudget& budget) const {
    return prepare_kind(engine::infill_prompt(tokenizer.implementation(), infill, &budget),
                        std::move(params), budget);
  }

  api::PreparedRequest prepare_kind(const Conversation& conversation, Params params,
                                    tokenizer::TokenBudget& budget) {
    const ChatOptions& chat_options = conversation.options;
    chat::Prompt prompt =
        formatter().prepare(conversation.messages, chat_options, std::move(params), &budget);
    api::PreparedRequest request = {
        {.prompt = std::move(prompt.tokens),
         .params = std::move(prompt.params),
         .reasoning_is_parsed = chat_options.reasoning_format != ReasoningFormat::none,
         .template_time = prompt.template_time,
         .reply_layout = dump_json(chat::to_json(prompt.layout))},
        std::move(prompt.syntax)};
    return with_media(std::move(request), prompt.media);
  }

  api::PreparedRequest with_media(api::PreparedRequest request,
                                  std::span<const Attachment> media) const {
    request.chunks = api::insert_media(projector.get(), media, request.pinned);
    return request;
  }

  std::mutex formatter_mutex_;
  std::optional<chat::Formatter> formatter_;
};

Engine::Engine(const EngineOptions& options) try {
  const FloatMode float_mode;
  parts_ = std::make_unique<Parts>(options, *runners::open_backend(options));
} catch (...) {
  rethrow_as_error();
}

Engine::~Engine() = default;
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;

Generation Engine::generate(const Prompt& prompt, const Params& params,
                            std::string_view tenant) try {
  const WarningCollector collector;
  return parts_->submit(parts_->prepare(prompt, params, /*must_fit=*/true),
                        {.tenant = std::string(tenant)});
} catch (...) {
  rethrow_as_error();
}

Generation Engine::chat(std::vector<Message> messages, const Params& params, ChatOptions options) {
  return generate(Conversation{std::move(messages), std::move(options)}, params);
}

PinnedRequest Engine::pin(const Prompt& prompt, const Params& params) const try {
  return parts_->prepare(prompt, params, /*must_fit=*/false).pinned;
} catch (...) {
  rethrow_as_error();
}

Generation Engine::replay(Record record) try {
  api::MediaChunks chunks = api::read_chunks(parts_->projector.get(), record.request);
  api::PreparedRequest request = {.pinned = std::move(record.request), .chunks = std::move(chunks)};
  if (const std::string& layout = request.pinned.reply_layout; !layout.empty()) {
    request.syntax = chat::make_syntax(chat::read_reply_layout(parse_json(layout, "reply_layout")),
                                       tokenizer().implementation());
  }
  return parts_->submit(std::move(request), {.known_tokens = std::move(record.tokens)});
} catch (...) {
  rethrow_as_error();
}

Branches Engine::branches() try {
  return Branches(parts_->generator, parts_->options.defaults);
} catch (...) {
  rethrow_as_error();
}

Sampler Engine::sampler(const Prompt& prompt, const Params& params) const try {
  if (const auto* tokens = std::get_if<std::vector<Token>>(&prompt)) {
    parts_->generator->admission().check_tokens(*tokens, "the prompt");
  }
  const PinnedRequest request = pin(prompt, params);
  return sampling::make_public_sampler(request.params, tokenizer().implementation(), request.prompt,
                                       parts_->generator->grammars().for_request(request.params));
} catch (...) {
  rethrow_as_error();
}

void Engine::add_constraint_engine(std::string name, ConstraintEngine engine) {
  parts_->generator->grammars().add_engine(std::move(name), std::move(engine));
}

MtpSession Engine::mtp_session(const MtpOptions& options) try {
  return MtpSession(parts_->generator, options);
} catch (...) {
  rethrow_as_error();
}

void Engine::save_session(const std::filesystem::path& path, std::span<const Token> tokens) {
  parts_->generator->save_session(path, tokens);
}

std::vector<Token> Engine::load_session(const std::filesystem::path& path) {
  return parts_->generator->load_session(path);
}

void Engine::clear_cache() { parts_->generator->clear_cache(); }

std::vector<BenchResult> Engine::bench(std::span<const BenchTest> tests,
                                       const BenchOptions& options) const try {
  const engine::Generator::Lock turn(*parts_->generator);
  return api::run_bench(turn.runner(), tests, options);
} catch (...) {
  rethrow_as_error();
}

Perplexity Engine::perplexity(std::string_view text, const PerplexityOptions& options) const try {
  const api::ScoredText scored = api::tokenize_for_scoring(tokenizer().implementation(), text);
  const Engine* reference = options.reference;
  if (reference == nullptr) {
    const engine::Generator::Lock turn(*parts_->generator);
    return api::measure_perplexity(turn.runner(), nullptr, scored, options);
  }
  if (reference == this) fail(ErrorKind::invalid_argument, "an engine cannot be its own reference");
  if (api::tokenize_for_scoring(reference->tokenizer().implementation(), text) != scored) {
    fail(ErrorKind::invalid_argument,
         "{} and {} tokenize the text differently, so they cannot be compared", info().facts.name,
         reference->info().facts.name);
  }
  // Two comparisons that each held one of the other's engines would wait for ever.
  static std::mutex comparison_mutex;
  const std::lock_guard lock(comparison_mutex);
  const engine::Generator::Lock turn(*parts_->generator);
  const engine::Generator::Lock reference_turn(*reference->parts_->generator);
  return api::measure_perplexity(turn.runner(), &reference_turn.runner(), scored, options);
} catch (...) {
  rethrow_as_error();
}

const Tokenizer& Engine::tokenizer() const { return parts_->tokenizer; }
const ModelInfo& Engine::info() const { return parts_->info; }
const EngineOptions& Engine::options() const { return parts_->options; }
ModelSettings Engine::settings() const { return parts_->settings; }

void Engine::check_model() const try {
  if (parts_->check_files) parts_->check_files();
} catch (...) {
  rethrow_as_error();
}

Status Engine::status() const try {
  Status status = parts_->generator->status();
  if (parts_->projector) status.media_encodes = parts_->projector->encoded_chunks();
  return status;
} catch (...) {
  rethrow_as_error();
}

}  // namespace lockstep
