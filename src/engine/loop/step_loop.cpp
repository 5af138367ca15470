#include "engine/loop/step_loop.h"

#include "base/error.h"
#include "base/float_mode.h"

namespace lockstep::engine {
namespace {

const Options& checked(const Options& options) {
  const auto at_least = [](std::string_view name, int value, int minimum) {
    if (value < minimum) {
      fail(ErrorKind::invalid_argument, "{} is {}; expected at least {}", name, value, minimum);
    }
  };
  at_least("the number of parallel requests", options.max_running, 1);
  at_least("the number of waiting requests", options.max_waiting, 0);
  at_least("the number of prompt tokens beside running requests", options.mixed_prompt_tokens, 1);
  at_least("the number of checkpoints", options.checkpoints.max_count, 0);
  at_least("the gap between checkpoints", options.checkpoints.min_gap, 0);
  at_least("the interval of checkpoints", options.checkpoints.fallback_interval, 0);
  return options;
}

}  // namespace

StepLoop::StepLoop(model::Runner& runner, drafting::Drafter* drafter, const Options& options)
    : runner_(runner),
      store_(runner, checked(options)),
      scheduler_(runner, store_, options),
      speculator_(drafter, runner.caps()) {}

void StepLoop::add(Choices&& choices) {
  scheduler_.add(std::move(choices));
  scheduler_.report(counters_);
  publish_status();
}

void StepLoop::step() {
  const FloatMode float_mode;
  try {
    const std::span<Choice* const> planned = scheduler_.schedule();
    if (!planned.empty()) {
      speculator_.propose(planned, scheduler_.shape());
      const model::StepOutput output = run(scheduler_.feeds());
      std::size_t row = 0;
      for (Choice* choice : planned) {
        commit(*choice, output, row);
        row += choice->outputs();
      }
    }
  } catch (...) {
    scheduler_.recover();
  }
  retire();
}

model::StepOutput StepLoop::run(std::span<const model::Feed> feeds) {
  const Clock::time_point start = Clock::now();
  const model::StepOutput output = runner_.step(feeds);
  speculator_.observe_cost(feeds, Clock::now() - start);
  ++counters_.steps;
  for (const model::Feed& feed : feeds) counters_.evaluated_tokens += feed.tokens.size();
  return output;
}

void StepLoop::commit(Choice& choice, const model::StepOutput& output, std::size_t first_row) {
  try {
    if (const auto observation = choice.advance(output, first_row, workspace_, store_)) {
      speculator_.observe(choice, *observation);
    }
  } catch (...) {
    choice.fail();
  }
}

void StepLoop::retire() {
  Choices& stopped = scheduler_.take_stopped();
  for (const std::unique_ptr<Choice>& choice : stopped) {
    speculator_.forget(*choice);
    const Timings& timings = choice->answer().timings();
    counters_.prompt_tokens += timings.prompt_n;
    counters_.cached_tokens += timings.cache_n;
    counters_.generated_tokens += timings.predicted_n;
    counters_.drafted_tokens += choice->draft_statistics().drafted;
    counters_.accepted_tokens += choice->draft_statistics().accepted;
  }
  // First, so that whoever sees a request end finds it in the status too.
  refresh();
  for (const std::unique_ptr<Choice>& choice : stopped) {
    try {
      choice->finish();
    } catch (...) {
      choice->fail();
    }
  }
  stopped.clear();
}

void StepLoop::refresh() {
  scheduler_.trim_cache();
  scheduler_.report(counters_);
  store_.report(counters_);
  publish_status();
}

void StepLoop::publish_status() {
  const std::lock_guard lock(status_mutex_);
  status_ = counters_;
}

Status StepLoop::status() const {
  const std::lock_guard lock(status_mutex_);
  return status_;
}

}  // namespace lockstep::engine
