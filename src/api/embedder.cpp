#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/typed_errors.h"
#include "engine/embedding/batcher.h"
#include "hub/hub.h"
#include "lockstep/embedding.h"
#include "model/import/sentence_modules.h"
#include "model/scorer.h"
#include "os/machine.h"
#include "runners/backend/llama_embedding.h"
#include "runners/backend/loader.h"
#include "runners/backend/reranker_source.h"
#include "runners/backend/runner_choice.h"

namespace lockstep {
namespace {

Pooling own_pooling(const model::Blueprint& blueprint) {
  if (blueprint.pooling) return *blueprint.pooling;
  if (blueprint.scoring_head) return Pooling::rank;
  return blueprint.is_encoder ? Pooling::mean : Pooling::last;
}

// Why a model cannot score; empty if it can.
std::string why_no_scores(const model::Blueprint& blueprint) {
  if (!blueprint.scoring_head) {
    return blueprint.architecture == "qwen3"
               ? "has no scoring head; a folder with Qwen3-Reranker in its name would be given one"
               : "has no scoring head";
  }
  // llama.cpp's converter leaves the pooler out, and the scores are then noise around 0.
  if (blueprint.is_encoder && !blueprint.scoring_head->dense.weight) {
    return "has only half of its scoring head, without cls.weight; give its Hugging Face folder";
  }
  return {};
}

int input_limit(int trained, int asked) {
  // Positions become floats for a rotation, which are whole numbers only this far.
  const int most = std::min(trained, 1 << 24);
  if (asked > most) {
    notify(LogLevel::warning, "the context is {} tokens, which is all the model reads, and not {}",
           most, asked);
  }
  return asked == 0 ? most : std::min(asked, most);
}

std::unique_ptr<engine::PassageReader> load_passage_reader(model::Blueprint blueprint,
                                                           const EmbedderOptions& options,
                                                           int context_length) {
  blueprint.head = {};
  blueprint.draft_head.reset();
  cpu::NativeOptions native{.context_length = context_length,
                            .max_step_tokens = options.batch_size,
                            .max_step_outputs = options.batch_size,
                            .isa = options.isa};
  const cpu::NativeFootprint footprint = cpu::native_footprint(blueprint, native);
  runners::check_fit({.context_length = context_length,
                      .model_bytes = footprint.weights,
                      .context_bytes = footprint.kv + footprint.recurrent,
                      .compute_bytes = footprint.scratch,
                      .available_bytes = available_memory()});
  native.on_progress =
      runners::load_reporter(options.on_progress, options.model, footprint.weights);
  return engine::make_passage_reader(blueprint, native,
                                     std::make_shared<ThreadPool>(options.threads));
}

EngineOptions as_engine_options(const EmbedderOptions& options) {
  return {.model = options.model,
          .quant = options.quant,
          .runner = options.runner,
          .offload = options.offload,
          .context_length = options.context_length,
          .threads = options.threads,
          .isa = options.isa,
          .batch_size = options.batch_size,
          .on_progress = options.on_progress};
}

void check_finite(std::span<const float> values, std::string_view kind, std::size_t index) {
  if (std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) return;
  fail(ErrorKind::invalid_file,
       "the result for {} {} is not finite; the model's weights may be damaged", kind, index);
}

// Runs `work`, and adds the warnings that it logs to `warnings`.
template <class Work>
auto keeping_warnings(std::vector<std::string>& warnings, const Work& work) {
  const WarningCollector collector;
  const std::size_t earlier = collector.warnings().size();
  auto result = work();
  for (const std::string& warning : std::span(collector.warnings()).subspan(earlier)) {
    if (std::ranges::count(warnings, warning) == 0) warnings.push_back(warning);
  }
  return result;
}

// Keeps the first `width` values of each row.
void narrow_rows(Embedding& embedding, std::size_t width) {
  if (width == embedding.width) return;
  std::vector<float> kept;
  kept.reserve(embedding.rows() * width);
  for (std::size_t i = 0; i < embedding.rows(); ++i) {
    kept.insert(kept.end(), embedding.row(i).begin(), embedding.row(i).begin() + width);
  }
  embedding.values = std::move(kept);
  embedding.width = width;
}

}  // namespace

class Embedder::Parts {
 public:
  Parts(const EmbedderOptions& options, runners::Source source)
      : tokenizer(source.read_tokenizer()) {
    runners::complete_reranker(source, tokenizer.implementation());
    const model::Blueprint& blueprint = source.blueprint;
    facts = runners::facts_of(source, options.model);
    defaults = model::read_sentence_settings(source.checkpoint.metadata);
    pooling = options.pooling.value_or(own_pooling(blueprint));
    if (!options.pooling && pooling != Pooling::rank) hub::check_pooling_is_known(options.model);
    context_length = input_limit(blueprint.context_length, options.context_length);
    scored_token_ = blueprint.is_encoder ? Pooling::cls : Pooling::last;
    no_scores_ = why_no_scores(blueprint);
    if (blueprint.scoring_head && no_scores_.empty()) {
      scorer_ = std::make_unique<model::Scorer>(*blueprint.scoring_head,
                                                kernels::find_kernels(options.isa));
      labels_ = blueprint.scoring_head->output.weight.rows();
      pair_template = runners::rerank_template(source, tokenizer.implementation());
    }
    result_width(pooling);
    source.checkpoint = {};  // frees a second copy of the vocabulary
    batcher_ = std::make_unique<engine::Batcher>(
        load_passage_reader(blueprint, options, context_length), facts.width, options.batch_size);
    fingerprint = source.fingerprint;
    fingerprint->seal(options.threads);
    weights_digest = fingerprint->digest();
  }

  Parts(const EmbedderOptions& options, runners::LlamaSource source)
      : tokenizer(source.read_tokenizer()), facts(source.facts) {
    const llama::Header& header = source.file->header();
    defaults = model::read_sentence_settings(source.metadata);
    own_pooling_ = header.pooling.value_or(header.generates ? Pooling::last : Pooling::mean);
    pooling = options.pooling.value_or(own_pooling_);
    labels_ = header.pooled_width;
    if (own_pooling_ != Pooling::rank) no_scores_ = "has no scoring head";
    const tokenizer::ChatTemplates& templates = tokenizer.implementation().chat_templates();
    if (templates.contains("rerank")) pair_template = templates.at("rerank");
    result_width(pooling);

    EngineOptions shared = as_engine_options(options);
    // A decoder's context takes memory, so it is fitted unless it is given.
    if (options.context_length != 0 || !header.generates) {
      shared.context_length = input_limit(facts.trained_context, options.context_length);
    }
    runners::LlamaReaders readers = runners::load_llama_readers(source, shared);
    context_length = readers.context_length;
    weights_digest = readers.digest;
    batcher_ = std::make_unique<engine::Batcher>(std::move(readers.states), facts.width,
                                                 options.batch_size);
    if (!readers.pooled) return;
    own_pooler_ = std::make_unique<engine::Batcher>(std::move(readers.pooled), header.pooled_width,
                                                    options.batch_size);
  }

  /// Throws for a pooling that this model cannot do.
  std::size_t result_width(Pooling chosen) const {
    pooling_name(chosen);
    if (chosen != Pooling::rank) return facts.width;
    if (!no_scores_.empty()) {
      fail(ErrorKind::unsupported, "{} cannot rerank: it {}", facts.name, no_scores_);
    }
    return labels_;
  }

  /// Each passage's pooled states, or its scores.
  std::vector<std::vector<float>> compute(std::span<const engine::Passage> passages, Pooling chosen,
                                          const ProgressHandler& on_progress) const {
    const bool pools_all = std::ranges::none_of(passages, &engine::Passage::unpooled);
    if (own_pooler_ && chosen == own_pooling_ && pools_all) {
      return own_pooler_->pool(passages, Pooling::cls, on_progress);
    }
    if (chosen != Pooling::rank) return batcher_->pool(passages, chosen, on_progress);
    std::vector<std::vector<float>> results = batcher_->pool(passages, scored_token_, on_progress);
    for (std::vector<float>& result : results) result = scorer_->score(result);
    return results;
  }

  engine::PassageLimit limit(bool truncate) const {
    return {static_cast<std::size_t>(context_length), truncate};
  }

  /// Some tokenizers have a few more tokens than their models. Only a text with one is refused.
  engine::Passage readable(engine::Passage passage, std::string_view name) const {
    const Token token = std::ranges::max(passage.tokens);
    if (token < facts.vocabulary_size) return passage;
    fail(ErrorKind::invalid_argument, "{} has token {}, '{:.80}', but the model has only {} tokens",
         name, token, tokenizer.piece(token), facts.vocabulary_size);
  }

  engine::Passage passage(const EmbedInput& input, const EmbedOptions& options,
                          std::string_view name) const {
    const tokenizer::Tokenizer& vocabulary = tokenizer.implementation();
    const auto* text = std::get_if<std::string>(&input);
    if (text == nullptr) {
      return engine::token_passage(vocabulary, std::get<std::vector<Token>>(input),
                                   facts.vocabulary_size, limit(options.truncate), name);
    }
    // Only the model's own prompt may hold control tokens.
    const tokenizer::TextSpan prompt{options.prompt ? *options.prompt : defaults.prompt,
                                     !options.prompt};
    engine::Passage passage =
        engine::text_passage(vocabulary, prompt, *text, limit(options.truncate), name);
    if (!defaults.pools_prompt && options.pooling.value_or(pooling) != Pooling::rank) {
      passage.unpooled = engine::prompt_length(vocabulary, prompt);
    }
    return readable(std::move(passage), name);
  }

  Tokenizer tokenizer;
  ModelFacts facts;
  Pooling pooling;
  int context_length;
  std::string pair_template;
  model::SentenceSettings defaults;
  std::uint64_t weights_digest = 0;
  std::shared_ptr<model::Fingerprint> fingerprint;  // null on libllama

 private:
  Pooling scored_token_ = Pooling::cls;
  std::string no_scores_;
  std::size_t labels_ = 0;
  std::unique_ptr<model::Scorer> scorer_;
  std::unique_ptr<engine::Batcher> batcher_;
  Pooling own_pooling_ = Pooling::none;
  std::unique_ptr<engine::Batcher> own_pooler_;  // of a model that applies that pooling itself
};

Embedder::Embedder(const EmbedderOptions& options) try {
  const FloatMode float_mode;
  const EngineOptions shared = as_engine_options(options);
  runners::check_options(shared);
  parts_ =
      std::visit([&](auto source) { return std::make_unique<Parts>(options, std::move(source)); },
                 runners::open_for_runner(shared));
} catch (...) {
  rethrow_as_error();
}

Embedder::~Embedder() = default;
Embedder::Embedder(Embedder&&) noexcept = default;
Embedder& Embedder::operator=(Embedder&&) noexcept = default;

std::vector<Embedding> Embedder::embed(std::span<const EmbedInput> inputs,
                                       const EmbedOptions& options) const try {
  const FloatMode float_mode;
  const Pooling chosen = options.pooling.value_or(parts_->pooling);
  const std::size_t width = parts_->result_width(chosen);
  const bool is_pooled = chosen != Pooling::none && chosen != Pooling::rank;
  const int norm = options.normalize.value_or(is_pooled ? 2 : -1);
  if (norm < -1) {
    fail(ErrorKind::invalid_argument, "the normalisation is {}; expected -1, 0, or a p from 1 up",
         norm);
  }
  if (options.dimensions < 0 || static_cast<std::size_t>(options.dimensions) > width) {
    fail(ErrorKind::invalid_argument, "dimensions is {}; expected 1 to {}", options.dimensions,
         width);
  }
  const int dimensions =
      options.dimensions == 0 && is_pooled ? parts_->defaults.dimensions : options.dimensions;
  std::vector<engine::Passage> passages;
  std::vector<Embedding> embeddings(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    passages.push_back(keeping_warnings(embeddings[i].warnings, [&] {
      return parts_->passage(inputs[i], options, fmt::format("input {}", i));
    }));
  }

  std::vector<std::vector<float>> results = parts_->compute(passages, chosen, options.on_progress);
  for (std::size_t i = 0; i < results.size(); ++i) {
    check_finite(results[i], "input", i);
    Embedding& embedding = embeddings[i];
    embedding.values = std::move(results[i]);
    embedding.width = width;
    embedding.tokens = static_cast<int>(passages[i].tokens.size());
    embedding.truncated = passages[i].truncated;
    if (dimensions > 0) narrow_rows(embedding, std::min<std::size_t>(dimensions, width));
    for (std::size_t at = 0; at < embedding.values.size(); at += embedding.width) {
      engine::normalise_embedding(norm, std::span(embedding.values).subspan(at, embedding.width));
    }
  }
  return embeddings;
} catch (...) {
  rethrow_as_error();
}

Embedding Embedder::embed(std::string_view text, const EmbedOptions& options) const try {
  const EmbedInput input{std::string(text)};
  return std::move(embed(std::span(&input, 1), options).front());
} catch (...) {
  rethrow_as_error();
}

int Embedder::count_tokens(const EmbedInput& input, const EmbedOptions& options,
                           std::string_view name) const try {
  return static_cast<int>(parts_->passage(input, options, name).tokens.size());
} catch (...) {
  rethrow_as_error();
}

std::vector<RankedDocument> Embedder::rerank(std::string_view query,
                                             std::span<const std::string> documents,
                                             const RerankOptions& options) const try {
  const FloatMode float_mode;
  parts_->result_width(Pooling::rank);
  if (parts_->pooling != Pooling::rank) {
    fail(ErrorKind::unsupported, "{} was loaded with {} pooling, and reranking needs rank pooling",
         parts_->facts.name, pooling_name(parts_->pooling));
  }
  // A default prompt is a yes/no reranker's instruction. Any other reranker reads it before the
  // query.
  std::optional<std::string> instruction = options.instruction;
  std::string whole_query(query);
  if (const std::string& prompt = parts_->defaults.prompt; !prompt.empty()) {
    if (!engine::PairFormat::takes_instruction(parts_->pair_template)) {
      whole_query.insert(0, prompt);
    } else if (!instruction) {
      instruction = prompt;
    }
  }
  std::vector<std::string> query_warnings;
  const engine::PairFormat format = keeping_warnings(query_warnings, [&] {
    return engine::PairFormat(parts_->tokenizer.implementation(), parts_->pair_template,
                              whole_query, instruction, parts_->limit(options.truncate));
  });
  std::vector<engine::Passage> passages;
  std::vector<RankedDocument> ranking(documents.size(), {.warnings = query_warnings});
  for (std::size_t i = 0; i < documents.size(); ++i) {
    const std::string name = fmt::format("document {}", i);
    passages.push_back(keeping_warnings(ranking[i].warnings, [&] {
      return parts_->readable(format.passage(documents[i], name), name + " with the query");
    }));
  }

  const auto scores = parts_->compute(passages, Pooling::rank, options.on_progress);
  for (std::size_t i = 0; i < scores.size(); ++i) {
    check_finite(scores[i], "document", i);
    ranking[i].index = i;
    ranking[i].score = scores[i].front();
    ranking[i].tokens = static_cast<int>(passages[i].tokens.size());
    ranking[i].truncated = passages[i].truncated;
  }
  std::ranges::stable_sort(ranking, std::greater(), &RankedDocument::score);
  return ranking;
} catch (...) {
  rethrow_as_error();
}

Pooling Embedder::pooling() const { return parts_->pooling; }
int Embedder::context_length() const { return parts_->context_length; }
const Tokenizer& Embedder::tokenizer() const { return parts_->tokenizer; }
const ModelFacts& Embedder::facts() const { return parts_->facts; }

std::uint64_t Embedder::digest() const {
  const model::SentenceSettings& defaults = parts_->defaults;
  return hash_text(
      fmt::format("{} {} {}", defaults.dimensions, defaults.pools_prompt, defaults.prompt),
      parts_->weights_digest);
}

void Embedder::check_model() const {
  if (parts_->fingerprint) parts_->fingerprint->check();
}

}  // namespace lockstep
