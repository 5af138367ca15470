// llama.cpp's method: the text is cut into whole chunks, each is read from an empty context, and
// the predictions made in its second half are scored. A reference model reads each step's tokens
// straight after the model, so no more than one step's logits are ever held.

#include <algorithm>

#include "api/measure/measure.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "kernels/elementary.h"
#include "kernels/logits.h"
#include "model/state.h"
#include "runners/backend/loader.h"

namespace lockstep::api {
namespace {

/// The softmax of a row of logits.
class Distribution {
 public:
  /// `weights` has room for the row, or is null if probability() is not needed.
  Distribution(std::span<const float> logits, float* weights)
      : logits_(logits),
        weights_(weights),
        max_(kernels::max_value(logits)),
        sum_(kernels::exp_sum(logits, max_, weights)),
        log_normaliser_(max_ + exact::log(sum_)) {
    if (!std::isfinite(log_normaliser_)) {
      fail(ErrorKind::invalid_file, "the model gives logits that are not numbers");
    }
  }

  std::size_t size() const { return logits_.size(); }
  double logprob(std::size_t token) const { return logits_[token] - log_normaliser_; }
  double probability(std::size_t token) const { return weights_[token] / sum_; }
  std::ptrdiff_t best() const {
    return std::find(logits_.begin(), logits_.end(), max_) - logits_.begin();
  }

 private:
  std::span<const float> logits_;
  const float* weights_;
  float max_;
  double sum_;
  double log_normaliser_;
};

/// One vocabulary may be padded further than the other, with tokens that are never likely.
double kl_divergence(const Distribution& truth, const Distribution& guess) {
  double sum = 0;
  for (std::size_t token = 0; token < std::min(truth.size(), guess.size()); ++token) {
    sum += truth.probability(token) * (truth.logprob(token) - guess.logprob(token));
  }
  return sum;
}

Estimate perplexity_of(const Statistic& losses) {
  const double value = exact::exp(losses.mean());
  return {value, value * losses.standard_error()};
}

class Scorer {
 public:
  Scorer(const Subject& subject, const Subject* reference)
      : adapters_(subject.adapters),
        runners_{&subject.runner},
        weights_(reference != nullptr ? reference->runner.caps().vocabulary_size : 0) {
    if (reference == nullptr) return;
    runners_.push_back(&reference->runner);
    reference_adapters_ = reference->adapters;
  }

  /// Throws unless every model can read the text in chunks of this size.
  void check(std::span<const Token> tokens, int chunk_tokens) const {
    for (const model::Runner* runner : runners_) {
      const model::Capabilities& caps = runner->caps();
      if (chunk_tokens > caps.context_length) {
        fail(ErrorKind::limit_exceeded, "a chunk is {} tokens, and the context is {}", chunk_tokens,
             caps.context_length);
      }
      if (const Token most = *std::max_element(tokens.begin(), tokens.end());
          most >= caps.vocabulary_size) {
        fail(ErrorKind::invalid_argument, "the text has token {}, and the model has only {} tokens",
             most, caps.vocabulary_size);
      }
    }
  }

  /// Calls `on_step(tokens read)` after each step.
  template <class OnStep>
  void score(std::span<const Token> chunk, const OnStep& on_step) {
    const model::State sequence(*runners_.front());
    const model::State reference =
        runners_.size() > 1 ? model::State(*runners_.back()) : model::State();
    // The last token predicts nothing.
    const std::span<const Token> tokens = chunk.first(chunk.size() - 1);
    model::Feed feed{sequence.id(), tokens, 0, static_cast<int>(tokens.size() - chunk.size() / 2)};
    feed.adapters = adapters_;
    model::feed_all(*runners_.front(), {&feed, 1}, [&](auto step, const model::StepOutput& output) {
      const std::size_t read = sequence.length();
      const std::span<const Token> next = chunk.first(read + 1).last(step[0].outputs);
      if (reference) {
        compare(step[0], output, reference, next);
      } else {
        for (std::size_t row = 0; row < next.size(); ++row)
          score_row(output.logits(row), {}, next[row]);
      }
      on_step(read);
    });
  }

  Perplexity summary(int chunks) const {
    Perplexity result{perplexity_of(losses_), chunks, losses_.count()};
    if (runners_.size() > 1) {
      result.comparison = {perplexity_of(reference_losses_),
                           {divergences_.mean(), divergences_.standard_error()},
                           agreements_.mean()};
    }
    return result;
  }

 private:
  /// Gives the reference the feed that the model has just read, and scores both.
  void compare(model::Feed feed, const model::StepOutput& output, const model::State& reference,
               std::span<const Token> next) {
    feed.sequence = reference.id();
    feed.adapters = reference_adapters_;
    std::size_t row = 0;
    model::feed_all(*runners_.back(), {&feed, 1}, [&](auto step, const model::StepOutput& truth) {
      for (int i = 0; i < step[0].outputs; ++i, ++row) {
        score_row(output.logits(row), truth.logits(i), next[row]);
      }
    });
  }

  void score_row(std::span<const float> logits, std::span<const float> reference, Token next) {
    const Distribution guess(logits, nullptr);
    losses_.add(-guess.logprob(next));
    if (reference.empty()) return;
    const Distribution truth(reference, weights_.data());
    reference_losses_.add(-truth.logprob(next));
    divergences_.add(kl_divergence(truth, guess));
    agreements_.add(truth.best() == guess.best() ? 1 : 0);
  }

  std::span<const LoraScale> adapters_;
  std::span<const LoraScale> reference_adapters_;
  std::vector<model::Runner*> runners_;
  std::vector<float> weights_;
  Statistic losses_;
  Statistic reference_losses_;
  Statistic divergences_;
  Statistic agreements_;
};

}  // namespace

ScoredText tokenize_for_scoring(const tokenizer::Tokenizer& tokenizer, std::string_view text) {
  return {tokenizer.encode(text, {.parse_special = false}),
          tokenizer.adds_bos() ? tokenizer.special().bos : std::nullopt};
}

Perplexity measure_perplexity(const Subject& subject, const Subject* reference,
                              const ScoredText& text, const PerplexityOptions& options) {
  if (options.chunk_tokens < 3 || options.max_chunks < 0) {
    fail(ErrorKind::invalid_argument,
         "asked for {} chunks of {} tokens; a chunk needs at least 3, and 0 chunks means all",
         options.max_chunks, options.chunk_tokens);
  }
  const std::size_t size = options.chunk_tokens;
  std::size_t chunks = text.tokens.size() / size;
  if (chunks == 0) {
    fail(ErrorKind::invalid_argument, "the text has {} tokens, and one chunk needs {}",
         text.tokens.size(), size);
  }
  if (options.max_chunks > 0) chunks = std::min<std::size_t>(chunks, options.max_chunks);

  const FloatMode float_mode;
  Scorer scorer(subject, reference);
  scorer.check(text.tokens, options.chunk_tokens);
  for (std::size_t start = 0; start < chunks * size; start += size) {
    std::vector<Token> chunk(text.tokens.begin() + start, text.tokens.begin() + start + size);
    if (text.bos) chunk.front() = *text.bos;
    scorer.score(chunk, [&](std::size_t read) {
      runners::report(options.on_progress,
                      {Progress::Stage::evaluate, {}, start + read, chunks * size});
    });
  }
  return scorer.summary(static_cast<int>(chunks));
}

}  // namespace lockstep::api
