// Times a plain step, and rounds with a trained drafter by the draft's length, for
// bench/drafter_projection.py.
//
//   bench_round_cost MODEL DRAFTER THREADS DEPTH REPEATS LENGTH...
//
// It prints the medians as JSON, in milliseconds. The plain step is that of a second copy of the
// model, which has no drafter to keep up to date, and the two take turns.

#include <algorithm>
#include <array>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>

#include "drafting/cheap_model.h"
#include "loaded_model.h"
#include "sampling/sampler.h"

namespace lockstep::drafting {
namespace {

/// A sequence of `depth` tokens, which each round leaves as it was.
class Rounds {
 public:
  Rounds(const LoadedTarget& target, int depth)
      : runner_(target.runner()),
        state_(runner_),
        head_(make_self_draft_model(runner_, {model::DraftPath::Kind::drafter})),
        sampler_({.seed = 1}, target.tokenizer, {}, nullptr) {
    std::vector<Token> prompt(depth);
    for (int i = 0; i < depth; ++i) prompt[i] = i * 37 % runner_.caps().vocabulary_size;
    model::Feed feed = {.sequence = state_.id(), .tokens = prompt, .outputs = 0};
    model::feed_all(runner_, {&feed, 1});
  }

  /// After a text of common tokens, a drafter without a vocabulary of its own scores only those.
  double draft(int length, bool is_common) {
    const std::vector<Token> text(64, is_common ? 1 : runner_.caps().vocabulary_size - 2);
    const Proposal proposal = {.tokens = text, .sequence = state_.id()};
    const std::array group = {&proposal};
    const double start = milliseconds_now();
    if (head_->block_tokens(1) > 0) {
      const model::StepOutput output = head_->fill_block(group, {&length, 1});
      for (int row = 0; row < length; ++row) guess(output, row);
    } else {
      std::vector<model::State> forks;
      Token token = guess(head_->start(group, forks), 0);
      for (int i = 1; i < length; ++i) {
        token = guess(head_->extend(std::array{model::Feed{forks[0].id(), {&token, 1}}}), 0);
      }
    }
    return milliseconds_now() - start;
  }

  /// A step that checks `length` draft tokens, and the sampling of all its rows.
  double check(int length) {
    const std::vector<Token> tokens(length + 1, 1);
    const int kept = state_.length();
    const model::Feed feed = {state_.id(), tokens, length + 1, length + 1};
    const double start = milliseconds_now();
    const model::StepOutput output = runner_.step({&feed, 1});
    for (int row = 0; row <= length; ++row) sampler_.sample(output.logits(row), workspace_);
    state_.truncate(kept);
    return milliseconds_now() - start;
  }

 private:
  Token guess(const model::StepOutput& output, int row) {
    const auto size = static_cast<std::size_t>(runner_.caps().vocabulary_size);
    return sampler_.guess({output.logits(row), output.tokens(row), size}, workspace_).token;
  }

  model::Runner& runner_;
  model::State state_;
  std::unique_ptr<CheapModel> head_;
  sampling::Sampler sampler_;
  sampling::Workspace workspace_;
};

double median_of(std::vector<double> times) {
  std::ranges::sort(times);
  return times.at(times.size() / 2);
}

void time_rounds(const std::vector<std::string>& arguments) {
  const int threads = std::stoi(arguments.at(2));
  const int depth = std::stoi(arguments.at(3));
  const int repeats = std::stoi(arguments.at(4));
  const LoadedTarget alone(arguments[0], "", threads);
  const LoadedTarget joined(arguments[0], arguments[1], threads);
  Rounds plain(alone, depth);
  Rounds drafted(joined, depth);

  std::vector<double> steps;
  std::map<std::string, std::map<std::string, std::vector<double>>> rounds;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (const std::string& name : std::span(arguments).subspan(5)) {
      const int length = std::stoi(name);
      // Each draft follows a step, which has pushed the drafter's weights out of the caches.
      steps.push_back(plain.check(0));
      rounds[name]["draft"].push_back(drafted.draft(length, false));
      rounds[name]["check"].push_back(drafted.check(length));
      rounds[name]["common_draft"].push_back(drafted.draft(length, true));
    }
  }
  nlohmann::json report = {{"step", median_of(steps)}};
  for (const auto& [name, parts] : rounds) {
    for (const auto& [part, times] : parts) report["rounds"][name][part] = median_of(times);
  }
  std::cout << report << '\n';
}

}  // namespace
}  // namespace lockstep::drafting

int main(int count, char** given) try {
  lockstep::drafting::time_rounds({given + 1, given + count});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
