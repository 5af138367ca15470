// Measurements that run straight on a Runner, and leave no sequence behind.
#pragma once

#include <cmath>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "lockstep/measure.h"
#include "model/runner.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::api {

/// A runner, and the LoRA adapters to measure it with.
struct Subject {
  model::Runner& runner;
  std::vector<LoraScale> adapters;
};

std::vector<BenchResult> run_bench(const Subject& subject, std::span<const BenchTest> tests,
                                   const BenchOptions& options);

struct ScoredText {
  std::vector<Token> tokens;
  std::optional<Token> bos;  // replaces the first token of each chunk

  bool operator==(const ScoredText&) const = default;
};

ScoredText tokenize_for_scoring(const tokenizer::Tokenizer& tokenizer, std::string_view text);

/// `reference` may be null.
Perplexity measure_perplexity(const Subject& subject, const Subject* reference,
                              const ScoredText& text, const PerplexityOptions& options);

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
