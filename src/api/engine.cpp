// The public Engine. It loads a model, and turns each kind of Prompt into the tokens that the step
// loop takes. This is the one place where a request is pinned: its defaults are filled in, its seed
// is drawn, and its parameters are validated.

#include "lockstep/engine.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <mutex>
#include <type_traits>

#include "api/generation_state.h"
#include "api/measure/measure.h"
#include "api/prompt_tokens.h"
#include "api/unreadable.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/typed_errors.h"
#include "chat/prompt/formatter.h"
#include "engine/infill.h"
#include "engine/loop/admission.h"
#include "grammar/compiler.h"
#include "kernels/kernels.h"
#include "lockstep/version.h"
#include "options/tables.h"
#include "os/address_space.h"
#include "runners/backend/loader.h"
#include "sampling/public_sampler.h"

namespace lockstep {
namespace {

using runners::digest_text;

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

/// A record's scales under the ids of the adapters that this engine has. An adapter is found by its
/// contents, or else by its name, so that verify() can report one that has changed.
std::vector<LoraScale> recorded_lora(const Record& record, std::span<const LoadedAdapter> loaded) {
  std::vector<LoraScale> scales = engine::scale_of_each({}, loaded.size());
  for (const LoraScale& entry : *record.request.params.lora) {
    if (entry.scale == 0) continue;
    const auto& known = record.settings.adapters;
    const auto wanted = std::ranges::find(known, entry.id, &LoadedAdapter::id);
    if (wanted == known.end()) {
      fail(ErrorKind::invalid_argument,
           "the result applies the LoRA adapter {}, but does not say what that is", entry.id);
    }
    const auto find_by = [&](std::string LoadedAdapter::*field) {
      return std::ranges::find_if(loaded, [&](const LoadedAdapter& own) {
        return own.*field == (*wanted).*field && scales[own.id].scale == 0;
      });
    };
    auto own = find_by(&LoadedAdapter::digest);
    if (own == loaded.end()) own = find_by(&LoadedAdapter::path);
    if (own == loaded.end()) {
      fail(ErrorKind::not_found, "the result used the LoRA adapter {} ({}), which is not loaded",
           wanted->path, wanted->digest);
    }
    scales[own->id].scale = entry.scale;
  }
  return scales;
}

bool is_question(const Prompt& prompt) {
  const auto* chat = std::get_if<Conversation>(&prompt);
  return chat != nullptr && !chat->messages.empty() && chat->messages.back().role != "tool";
}

}  // namespace

class Engine::Parts {
 public:
  Parts(const EngineOptions& given, runners::Backend& backend)
      : options(given), info(backend.info()), tokenizer(backend.read_tokenizer()) {
    options.runner = info.facts.runner;
    options.context_length = info.memory.context_length;
    options.rope.longrope = info.facts.longrope;
    options.isa = kernels::find_kernels(given.isa).name;
    options.defaults = given.defaults.over(options::params_from_metadata(backend.metadata()));
    if (!options.lora.empty()) options.defaults.lora = engine::default_scales(options);
    // A mistake in the caller's template should not wait for the weights.
    if (options.chat_template) formatter();

    runners::Runners runners = backend.load();
    info = backend.info();  // It may have had to do without a projector that it found.
    options.threads = runners.threads;
    projector = std::move(runners.projector);
    check_files = std::move(runners.check_files);
    const tokenizer::Tokenizer& vocabulary = tokenizer.implementation();
    EngineOptions in_use = options;
    in_use.quant = info.facts.quant;
    settings = options::settings_of(in_use);
    settings.release = version();
    settings.adapters = runners.adapters;
    settings.digest =
        digest_text(hash_vocabulary(vocabulary, info.facts.vocabulary_size, runners.digest));
    settings.template_digest = digest_text(hash_templates(vocabulary, options));
    generator =
        runners::start_generator(std::move(runners), tokenizer.implementation(), options, info);
    options.on_progress = nullptr;
  }

  Params pin(const Params& given) const {
    Params params = given.over(options.defaults);
    generator->admission().pin(params);
    return params;
  }

  chat::Prompt format(const Conversation& conversation, Params pinned,
                      tokenizer::TokenBudget* budget, std::optional<std::string_view> tenant = {}) {
    const auto readable =
        api::without_unreadable_media(conversation.messages, info.facts, decoded_files, tenant);
    const auto wording_of = [&](const Media& media, std::size_t number) {
      return prompt_media().wording(media, number);
    };
    return formatter().prepare(readable ? *readable : conversation.messages, conversation.options,
                               std::move(pinned), budget, tenant, wording_of);
  }

  api::PromptMedia prompt_media() const { return {projector.get(), info.facts}; }

  /// Fills in `request.prompt` and whatever else the prompt decides. For a chat it returns the
  /// syntax of the reply. `budget` refuses a text that is far too long before tokenizing it all.
  chat::ReplySyntax tokenize(const Prompt& prompt, PinnedRequest& request, api::MediaChunks& chunks,
                             tokenizer::TokenBudget budget = {},
                             std::optional<std::string_view> tenant = {}) {
    const tokenizer::Tokenizer& vocabulary = tokenizer.implementation();
    chat::ReplySyntax syntax;
    std::vector<Attachment> media;
    const auto tokenize_kind = [&]<class Kind>(const Kind& given) {
      if constexpr (std::is_same_v<Kind, std::vector<Token>>) {
        request.prompt = given;
      } else if constexpr (std::is_same_v<Kind, std::string>) {
        // For one who names a projector, a marker without its image is an error, and not text.
        if (!options.mmproj.empty() && given.find(kMediaMarker) != std::string::npos) {
          media = prompt_media().tokenize_around(vocabulary, {given}, budget, request.prompt);
        } else {
          request.prompt = vocabulary.encode(given, {.budget = &budget});
        }
      } else if constexpr (std::is_same_v<Kind, MixedPrompt>) {
        request.prompt = api::tokenize_mixed(vocabulary, given, {.budget = &budget});
      } else if constexpr (std::is_same_v<Kind, MediaPrompt>) {
        media = prompt_media().tokenize_around(vocabulary, given, budget, request.prompt);
      } else if constexpr (std::is_same_v<Kind, Infill>) {
        request.prompt = engine::infill_prompt(vocabulary, given, &budget);
      } else {
        chat::Prompt formatted = format(given, std::move(request.params), &budget, tenant);
        request = {.prompt = std::move(formatted.tokens),
                   .params = std::move(formatted.params),
                   .reasoning_is_parsed = given.options.reasoning_format != ReasoningFormat::none,
                   .template_time = formatted.template_time,
                   .reply_layout = dump_json(chat::to_json(formatted.layout))};
        syntax = std::move(formatted.syntax);
        media = std::move(formatted.media);
      }
    };
    std::visit(tokenize_kind, prompt);
    chunks = prompt_media().insert(media, request);
    return syntax;
  }

  Generation submit(PinnedRequest request, chat::ReplySyntax syntax,
                    engine::Submission submission) {
    Stream stream = generator->submit(request, std::move(submission));
    return Generation(std::make_unique<Generation::State>(Generation::State{
        std::move(stream), std::move(request), std::move(syntax), tokenizer, settings}));
  }

  std::size_t release_formatter_memory() {
    const std::lock_guard lock(formatter_mutex_);
    return formatter_ ? formatter_->release_memory() : 0;
  }

  /// What a measurement runs on.
  api::Subject subject(const engine::Generator::Lock& turn) const {
    return {turn.runner(), generator->admission().adapters().mix().scales};
  }

  EngineOptions options;
  ModelInfo info;
  Tokenizer tokenizer;
  ModelSettings settings;
  std::function<void()> check_files;
  std::shared_ptr<const model::Projector> projector;  // null if the model reads text alone
  api::DecodedFiles decoded_files;
  std::shared_ptr<engine::Generator> generator;

 private:
  /// Made on first use, so that a model whose template is broken or absent still continues text.
  const chat::Formatter& formatter() {
    const std::lock_guard lock(formatter_mutex_);
    if (!formatter_) formatter_.emplace(tokenizer.implementation(), options.chat_template);
    return *formatter_;
  }

  std::mutex formatter_mutex_;
  std::optional<chat::Formatter> formatter_;
};

Engine::Engine(const EngineOptions& options) {
  entry_point([&] { parts_ = std::make_unique<Parts>(options, *runners::open_backend(options)); });
}

Engine::~Engine() = default;
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;

Generation Engine::generate(const Prompt& prompt, const Params& params, std::string_view tenant) {
  return entry_point([&] {
    const WarningCollector collector;
    PinnedRequest request{.params = parts_->pin(params)};
    engine::Submission submission{.tenant = std::string(tenant),
                                  .is_question = is_question(prompt)};
    chat::ReplySyntax syntax =
        parts_->tokenize(prompt, request, submission.media,
                         engine::prompt_budget(request.params, "the prompt"), tenant);
    return parts_->submit(std::move(request), std::move(syntax), std::move(submission));
  });
}

Generation Engine::chat(std::vector<Message> messages, const Params& params, ChatOptions options) {
  return generate(Conversation{std::move(messages), std::move(options)}, params);
}

PinnedRequest Engine::pin(const Prompt& prompt, const Params& params) const {
  return entry_point([&] {
    PinnedRequest request{.params = parts_->pin(params)};
    api::MediaChunks unused;
    parts_->tokenize(prompt, request, unused);
    return request;
  });
}

std::string Engine::apply_template(const Conversation& conversation, const Params& params) const {
  return entry_point(
      [&] { return parts_->format(conversation, parts_->pin(params), nullptr).text; });
}

Generation Engine::replay(Record record) {
  return entry_point([&] {
    PinnedRequest& request = record.request;
    request.params.lora = recorded_lora(record, parts_->settings.adapters);
    parts_->generator->admission().pin(request.params);
    request.params.t_max_predict_ms = 0;  // A replay has another speed.
    chat::ReplySyntax syntax;
    if (!request.reply_layout.empty()) {
      syntax = chat::make_syntax(
          chat::read_reply_layout(parse_json(request.reply_layout, "reply_layout")),
          tokenizer().implementation());
    }
    engine::Submission submission{.known_tokens = std::move(record.tokens),
                                  .media = parts_->prompt_media().read_chunks(request)};
    // Release 0.1.0 decoded media with libmtmd, whose pixels and samples are not always ours.
    if (record.format == 1) api::renew_media_tokens(request.prompt, submission.media);
    return parts_->submit(std::move(request), std::move(syntax), std::move(submission));
  });
}

Branches Engine::branches() {
  return entry_point([&] { return Branches(parts_->generator, parts_->options.defaults); });
}

Sampler Engine::sampler(const Prompt& prompt, const Params& params) const {
  return entry_point([&] {
    if (const auto* tokens = std::get_if<std::vector<Token>>(&prompt)) {
      parts_->generator->admission().check_tokens(*tokens, "the prompt");
    }
    const PinnedRequest request = pin(prompt, params);
    return sampling::make_public_sampler(request.params, tokenizer().implementation(),
                                         request.prompt,
                                         parts_->generator->grammars().for_request(request.params));
  });
}

void Engine::add_constraint_engine(std::string name, ConstraintEngine engine) {
  parts_->generator->grammars().add_engine(std::move(name), std::move(engine));
}

MtpSession Engine::mtp_session(const MtpOptions& options) {
  return entry_point([&] { return MtpSession(parts_->generator, options); });
}

void Engine::save_session(const std::filesystem::path& path, std::span<const Token> tokens) {
  parts_->generator->save_session(path, tokens);
}

std::vector<Token> Engine::load_session(const std::filesystem::path& path) {
  return parts_->generator->load_session(path);
}

void Engine::clear_cache() { parts_->generator->clear_cache(); }

std::uint64_t Engine::release_memory() {
  return entry_point([&] {
    const std::uint64_t bytes =
        parts_->release_formatter_memory() + parts_->generator->release_memory();
    return_free_memory();
    return bytes;
  });
}

std::vector<BenchResult> Engine::bench(std::span<const BenchTest> tests,
                                       const BenchOptions& options) const {
  return entry_point([&] {
    const engine::Generator::Lock turn(*parts_->generator);
    return api::run_bench(parts_->subject(turn), tests, options);
  });
}

Perplexity Engine::perplexity(std::string_view text, const PerplexityOptions& options) const {
  return entry_point([&] {
    const api::ScoredText scored = api::tokenize_for_scoring(tokenizer().implementation(), text);
    const Engine* reference = options.reference;
    if (reference == nullptr) {
      const engine::Generator::Lock turn(*parts_->generator);
      return api::measure_perplexity(parts_->subject(turn), nullptr, scored, options);
    }
    if (reference == this)
      fail(ErrorKind::invalid_argument, "an engine cannot be its own reference");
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
    const api::Subject other = reference->parts_->subject(reference_turn);
    return api::measure_perplexity(parts_->subject(turn), &other, scored, options);
  });
}

const Tokenizer& Engine::tokenizer() const { return parts_->tokenizer; }
const ModelInfo& Engine::info() const { return parts_->info; }
const EngineOptions& Engine::options() const { return parts_->options; }
ModelSettings Engine::settings() const { return parts_->settings; }

void Engine::check_model() const {
  entry_point([&] {
    if (parts_->check_files) parts_->check_files();
  });
}

Status Engine::status() const {
  return entry_point([&] {
    Status status = parts_->generator->status();
    if (parts_->projector) status.media_encodes = parts_->projector->encoded_chunks();
    return status;
  });
}

}  // namespace lockstep
