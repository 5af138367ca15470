// Times prompts and decoding steps of random tokens, as llama-bench does.

#include <algorithm>
#include <chrono>
#include <random>
#include <utility>

#include "api/measure/measure.h"
#include "base/error.h"
#include "model/state.h"

namespace lockstep::api {
namespace {

constexpr int kWarmUpTokens = 16;

void check_test(const BenchTest& test, const model::Capabilities& caps) {
  if (test.prompt_tokens < 0 || test.steps < 0 || test.depth < 0 || test.rows < 1 ||
      test.parallel < 1 || (test.prompt_tokens == 0 && test.steps == 0)) {
    fail(ErrorKind::invalid_argument,
         "a test of {} prompt tokens and {} steps of {} rows, for {} sequences at depth {}, has "
         "nothing to time",
         test.prompt_tokens, test.steps, test.rows, test.parallel, test.depth);
  }
  if (test.context_length() > caps.context_length) {
    fail(ErrorKind::limit_exceeded, "a test needs a context of {} tokens, and the context is {}",
         test.context_length(), caps.context_length);
  }
  const std::int64_t rows = std::int64_t{test.parallel} * (test.steps > 0 ? test.rows : 1);
  if (rows > caps.max_step_outputs) {
    fail(ErrorKind::limit_exceeded, "a test needs logits for {} tokens in a step; the limit is {}",
         rows, caps.max_step_outputs);
  }
}

/// The repeats of one part of a test.
class RepeatTimes {
 public:
  explicit RepeatTimes(std::int64_t tokens) : tokens_(tokens) {}

  void add(double seconds) {
    if (tokens_ == 0) return;
    seconds_.add(seconds);
    rates_.add(static_cast<double>(tokens_) / seconds);
  }

  BenchTiming summary() const { return {tokens_, seconds_.mean(), rates_.mean(), rates_.stddev()}; }

 private:
  std::int64_t tokens_;
  Statistic seconds_;
  Statistic rates_;
};

class Bench {
 public:
  /// Thrown between steps once the caller has asked to stop.
  struct Stopped : std::exception {};

  Bench(const Subject& subject, const BenchOptions& options)
      : runner_(subject.runner),
        adapters_(subject.adapters),
        caps_(runner_.caps()),
        options_(options),
        random_(options.seed) {}

  void warm_up() {
    const model::State sequence(runner_);
    read_prompts({&sequence, 1}, std::min(kWarmUpTokens, caps_.context_length));
  }

  /// Keeps `result` up to date after each repeat.
  void run(BenchResult& result) {
    const BenchTest& test = result.test;
    const std::int64_t readers = test.shared_prompt ? 1 : test.parallel;
    const std::int64_t prompt_tokens = readers * test.prompt_tokens;
    const std::int64_t generated_tokens = std::int64_t{test.parallel} * test.steps * test.rows;
    RepeatTimes prompt(prompt_tokens);
    RepeatTimes generation(generated_tokens);
    RepeatTimes both(prompt_tokens + generated_tokens);

    while (result.repeats < options_.repeats) {
      std::vector<model::State> sequences = sequences_at_depth(readers, test.depth);
      const double prompt_seconds =
          seconds_for([&] { result.prompt_steps = read_prompts(sequences, test.prompt_tokens); });
      while (std::ssize(sequences) < test.parallel) sequences.push_back(sequences.front().fork());
      const double generation_seconds = seconds_for([&] { generate(sequences, test); });

      prompt.add(prompt_seconds);
      generation.add(generation_seconds);
      both.add(prompt_seconds + generation_seconds);
      result.prompt = prompt.summary();
      result.generation = generation.summary();
      result.both = both.summary();
      ++result.repeats;
    }
  }

 private:
  template <class Work>
  static double seconds_for(const Work& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  /// Each has a history of its own, since a shared one would be read from memory only once. The
  /// histories are kept for the next repeat and test at this depth.
  std::vector<model::State> sequences_at_depth(std::size_t count, int depth) {
    if (std::exchange(history_depth_, depth) != depth) histories_.clear();
    std::vector<model::State> sequences;
    for (std::size_t index = 0; index < count; ++index) {
      if (index == histories_.size()) read_prompts({&histories_.emplace_back(runner_), 1}, depth);
      sequences.push_back(histories_[index].fork());
    }
    return sequences;
  }

  /// Packs the prompts into full steps, and returns how many it took.
  int read_prompts(std::span<const model::State> sequences, int length) {
    draw_feeds(sequences, length, {.outputs = std::min(length, 1)});
    if (length == 0) return 0;
    int steps = 0;
    check_stop();
    model::feed_all(runner_, feeds_, [&](std::span<const model::Feed>, const model::StepOutput&) {
      ++steps;
      if (!feeds_.back().tokens.empty()) check_stop();
    });
    return steps;
  }

  void generate(std::span<const model::State> sequences, const BenchTest& test) {
    for (int done = 0; done < test.steps; ++done) {
      draw_feeds(sequences, test.rows,
                 {.tentative = test.rewind ? test.rows : 0, .outputs = test.rows});
      check_stop();
      runner_.step(feeds_);
      if (!test.rewind) continue;
      for (const model::State& sequence : sequences) {
        runner_.truncate(sequence.id(), test.depth + test.prompt_tokens);
      }
    }
  }

  /// Makes a feed like `feed` for each sequence, with `count` random tokens.
  void draw_feeds(std::span<const model::State> sequences, std::size_t count, model::Feed feed) {
    tokens_.resize(sequences.size() * count);
    for (Token& token : tokens_) token = static_cast<Token>(random_() % caps_.vocabulary_size);
    feeds_.clear();
    feed.adapters = adapters_;
    for (const model::State& sequence : sequences) {
      feed.sequence = sequence.id();
      feed.tokens = std::span(tokens_).subspan(feeds_.size() * count, count);
      feeds_.push_back(feed);
    }
  }

  void check_stop() const {
    if (options_.should_stop && options_.should_stop()) throw Stopped();
  }

  model::Runner& runner_;
  std::span<const LoraScale> adapters_;
  const model::Capabilities& caps_;
  const BenchOptions& options_;
  std::mt19937_64 random_;
  std::vector<Token> tokens_;
  std::vector<model::Feed> feeds_;
  std::vector<model::State> histories_;
  int history_depth_ = 0;
};

}  // namespace

std::vector<BenchResult> run_bench(const Subject& subject, std::span<const BenchTest> tests,
                                   const BenchOptions& options) {
  if (options.repeats < 1) {
    fail(ErrorKind::invalid_argument, "repeats is {}; expected at least 1", options.repeats);
  }
  for (const BenchTest& test : tests) check_test(test, subject.runner.caps());

  std::vector<BenchResult> results;
  try {
    Bench bench(subject, options);
    bench.warm_up();
    for (const BenchTest& test : tests) {
      bench.run(results.emplace_back(BenchResult{test}));
      if (options.on_result) options.on_result(results.back());
    }
  } catch (const Bench::Stopped&) {
    if (!results.empty() && results.back().repeats == 0) results.pop_back();
  }
  return results;
}

}  // namespace lockstep::api
