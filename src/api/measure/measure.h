#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/measure.h"
#include "model/runner.h"
#include "tokenizer/tokenizer.h"

/// Measurements that run straight on a Runner, and leave no sequence behind.
namespace lockstep::api {

std::vector<BenchResult> run_bench(model::Runner& runner, std::span<const BenchTest> tests,
                                   const BenchOptions& options);

struct ScoredText {
  std::vector<Token> tokens;
  std::optional<Token> bos;  // replaces the first token of each chunk

  bool operator==(const ScoredText&) const = default;
};

ScoredText tokenize_for_scoring(const tokenizer::Tokenizer& tokenizer, std::string_view text);

/// `reference` may be null.
Perplexity measure_perplexity(model::Runner& runner, model::Runner* reference,
                              const ScoredText& text, const PerplexityOptions& options);

/// A sequence that is dropped with this object.
class ScratchSequence {
 public:
  explicit ScratchSequence(model::Runner& runner) : runner_(&runner), id_(runner.create()) {}
  ScratchSequence(ScratchSequence&& other) noexcept
      : runner_(std::exchange(other.runner_, nullptr)), id_(other.id_) {}
  ~ScratchSequence() {
    if (runner_ != nullptr) runner_->drop(id_);
  }

  ScratchSequence fork() const { return {runner_, runner_->fork(id_)}; }
  model::SequenceId id() const { return id_; }

 private:
  ScratchSequence(model::Runner* runner, model::SequenceId id) : runner_(runner), id_(id) {}

  model::Runner* runner_;
  model::SequenceId id_;
};

/// A running mean and spread, by Welford's method.
class Statistic {
 public:
  void add(double value) {
    const double step = value - mean_;
    mean_ += step / static_cast<double>(++count_);
    squares_ += step * (value - mean_);
  }

  std::size_t count() const { return count_; }
  double mean() const { return mean_; }
  double stddev() const { return count_ > 1 ? std::sqrt(squares_ / (count_ - 1)) : 0; }
  double standard_error() const { return count_ > 1 ? stddev() / std::sqrt(count_) : 0; }

 private:
  std::size_t count_ = 0;
  double mean_ = 0;
  double squares_ = 0;
};

}  // namespace lockstep::api
