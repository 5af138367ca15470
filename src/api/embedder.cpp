// lockstep::Embedder: from texts to passages, through the model, and on to vectors or scores.

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/typed_errors.h"
#include "engine/embedding/batcher.h"
#include "engine/embedding/passage.h"
#include "hub/hub.h"
#include "kernels/elementary.h"
#include "lockstep/embedding.h"
#include "model/import/folder.h"
#include "os/address_space.h"
#include "runners/backend/loader.h"

namespace lockstep {
namespace {

int input_limit(int trained, int asked) {
  // RoPE takes a position as a float, which holds every whole number only this far.
  const int most = std::min(trained, 1 << 24);
  if (asked > most) {
    notify(LogLevel::warning, "the context is {} tokens, which is all the model reads, and not {}",
           most, asked);
  }
  return asked == 0 ? most : std::min(asked, most);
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
          .on_progress = options.on_progress,
          .runtime = options.runtime,
          .rope = options.rope,
          .mmproj_auto = false,
          .drafter_auto = false};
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
  Parts(const EmbedderOptions& options, runners::Backend& backend)
      : tokenizer(backend.read_tokenizer()),
        defaults(model::read_sentence_settings(backend.metadata())),
        model_(backend.embedding_facts(tokenizer.implementation())),
        own_pooling_(model_.pooling.value_or(model_.is_encoder ? Pooling::mean : Pooling::last)) {
    facts = model_.facts;
    if (model_.dense_width > 0) facts.width = model_.dense_width;
    pooling = options.pooling.value_or(own_pooling_);
    if (!options.pooling && pooling != Pooling::rank) hub::check_pooling_is_known(options.model);
    const tokenizer::ChatTemplates& templates = tokenizer.implementation().chat_templates();
    pair_template = templates.contains("rerank") ? templates.at("rerank") : model_.pair_template;
    result_width(pooling);

    readers = backend.load_readers(input_limit(facts.trained_context, options.context_length));
    batcher_ = std::make_unique<engine::Batcher>(std::move(readers.states), model_.facts.width,
                                                 options.batch_size);
    if (!readers.pooled) return;
    own_pooler_ = std::make_unique<engine::Batcher>(std::move(readers.pooled), readers.pooled_width,
                                                    options.batch_size);
  }

  /// Throws for a pooling that this model cannot do.
  std::size_t result_width(Pooling chosen) const {
    pooling_name(chosen);
    if (chosen == Pooling::none) return model_.facts.width;
    if (chosen != Pooling::rank) return facts.width;
    if (!model_.why_no_scores.empty()) {
      fail(ErrorKind::unsupported, "{} cannot rerank: it {}", facts.name, model_.why_no_scores);
    }
    return model_.labels;
  }

  /// Each passage's pooled states, or its scores.
  std::vector<std::vector<float>> compute(std::span<const engine::Passage> passages, Pooling chosen,
                                          const ProgressHandler& on_progress) const {
    const bool pools_all = std::ranges::none_of(passages, &engine::Passage::unpooled);
    if (own_pooler_ && chosen == own_pooling_ && pools_all) {
      return own_pooler_->pool(passages, Pooling::cls, on_progress);
    }
    const bool ranks = chosen == Pooling::rank;
    const Pooling first_or_last = model_.is_encoder ? Pooling::cls : Pooling::last;
    const Pooling scored = model_.scores_mean ? Pooling::mean : first_or_last;
    std::vector<std::vector<float>> results =
        batcher_->pool(passages, ranks ? scored : chosen, on_progress);
    const model::PooledLayers& layers = ranks ? readers.scorer : readers.dense_modules;
    if (!layers || chosen == Pooling::none) return results;
    for (std::vector<float>& result : results) result = layers(result);
    return results;
  }

  float probability_of(float score) const {
    if (model_.scores_are_probabilities) return score;
    return static_cast<float>(1 / (1 + exact::exp(-double{score})));
  }

  engine::PassageLimit limit(bool truncate) const {
    return {static_cast<std::size_t>(readers.context_length), truncate};
  }

  /// Some tokenizers have a few more tokens than their models. Only a text with one is refused.
  engine::Passage readable(engine::Passage passage, std::string_view name) const {
    const Token token = std::ranges::max(passage.tokens);
    if (token < facts.vocabulary_size) return passage;
    fail(ErrorKind::invalid_argument, "{} has token {}, '{:.80}', but the model has only {} tokens",
         name, token, tokenizer.piece(token), facts.vocabulary_size);
  }

  /// Only the model's own prompts may hold control tokens.
  tokenizer::TextSpan prompt_for(const EmbedOptions& options) const {
    if (!options.prompt_name) {
      return {options.prompt ? *options.prompt : defaults.prompt, !options.prompt};
    }
    if (options.prompt) fail(ErrorKind::invalid_argument, "give prompt or prompt_name, not both");
    std::vector<std::string_view> names;
    for (const auto& [name, prompt] : defaults.named_prompts) {
      if (name == *options.prompt_name) return {prompt, true};
      names.push_back(name);
    }
    fail(ErrorKind::invalid_argument, "{} has no prompt named '{:.80}'; {}", facts.name,
         *options.prompt_name,
         names.empty() ? "its files name none, so give the prompt's text instead"
                       : fmt::format("expected one of {}", fmt::join(names, ", ")));
  }

  engine::Passage passage(const EmbedInput& input, const EmbedOptions& options,
                          std::string_view name) const {
    const tokenizer::Tokenizer& vocabulary = tokenizer.implementation();
    const tokenizer::TextSpan prompt = prompt_for(options);
    const auto* text = std::get_if<std::string>(&input);
    if (text == nullptr) {
      return engine::token_passage(vocabulary, std::get<std::vector<Token>>(input),
                                   facts.vocabulary_size, limit(options.truncate), name);
    }
    engine::Passage passage =
        engine::text_passage(vocabulary, prompt, *text, limit(options.truncate), name);
    if (!defaults.pools_prompt && options.pooling.value_or(pooling) != Pooling::rank) {
      passage.unpooled = engine::prompt_length(vocabulary, prompt);
    }
    return readable(std::move(passage), name);
  }

  std::uint64_t release_memory() {
    return (batcher_ ? batcher_->release_memory() : 0) +
           (own_pooler_ ? own_pooler_->release_memory() : 0);
  }

  Tokenizer tokenizer;
  ModelFacts facts;
  Pooling pooling;
  std::string pair_template;
  model::SentenceSettings defaults;
  runners::Readers readers;  // the batchers have taken the readers themselves

 private:
  runners::EmbeddingFacts model_;
  Pooling own_pooling_;
  std::unique_ptr<engine::Batcher> batcher_;
  std::unique_ptr<engine::Batcher> own_pooler_;  // of a model that applies that pooling itself
};

Embedder::Embedder(const EmbedderOptions& options)
    : parts_(entry_point([&] {
        return std::make_unique<Parts>(options, *runners::open_backend(as_engine_options(options)));
      })) {}

Embedder::~Embedder() = default;
Embedder::Embedder(Embedder&&) noexcept = default;
Embedder& Embedder::operator=(Embedder&&) noexcept = default;

std::vector<Embedding> Embedder::embed(std::span<const EmbedInput> inputs,
                                       const EmbedOptions& options) const {
  return entry_point([&] {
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

    std::vector<std::vector<float>> results =
        parts_->compute(passages, chosen, options.on_progress);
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
  });
}

Embedding Embedder::embed(std::string_view text, const EmbedOptions& options) const {
  return entry_point([&] {
    const EmbedInput input{std::string(text)};
    return std::move(embed(std::span(&input, 1), options).front());
  });
}

int Embedder::count_tokens(const EmbedInput& input, const EmbedOptions& options,
                           std::string_view name) const {
  return entry_point(
      [&] { return static_cast<int>(parts_->passage(input, options, name).tokens.size()); });
}

std::vector<RankedDocument> Embedder::rerank(std::string_view query,
                                             std::span<const std::string> documents,
                                             const RerankOptions& options) const {
  return entry_point([&] {
    parts_->result_width(Pooling::rank);
    if (parts_->pooling != Pooling::rank) {
      fail(ErrorKind::unsupported,
           "{} was loaded with {} pooling, and reranking needs rank pooling", parts_->facts.name,
           pooling_name(parts_->pooling));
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
      ranking[i].probability = parts_->probability_of(ranking[i].score);
      ranking[i].tokens = static_cast<int>(passages[i].tokens.size());
      ranking[i].truncated = passages[i].truncated;
    }
    std::ranges::stable_sort(ranking, std::greater(), &RankedDocument::score);
    return ranking;
  });
}

Pooling Embedder::pooling() const { return parts_->pooling; }
int Embedder::context_length() const { return parts_->readers.context_length; }
const Tokenizer& Embedder::tokenizer() const { return parts_->tokenizer; }
const ModelFacts& Embedder::facts() const { return parts_->facts; }

std::uint64_t Embedder::digest() const {
  const model::SentenceSettings& defaults = parts_->defaults;
  return hash_text(
      fmt::format("{} {} {}", defaults.dimensions, defaults.pools_prompt, defaults.prompt),
      parts_->readers.digest);
}

std::uint64_t Embedder::release_memory() {
  return entry_point([&] {
    const std::uint64_t bytes = parts_->release_memory();
    return_free_memory();
    return bytes;
  });
}

void Embedder::check_model() const {
  if (parts_->readers.check_files) entry_point(parts_->readers.check_files);
}

}  // namespace lockstep
