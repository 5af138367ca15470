#include "engine/loop/step_loop.h"

#include <algorithm>

#include "base/error.h"
#include "base/float_mode.h"
#include "base/optional_work.h"
#include "engine/cache/state_store.h"
#include "os/thread_pool.h"

namespace lockstep::engine {
namespace {

void add_draft_rows(Choice& choice, drafting::StepShape& shape) {
  const int rows = count(choice.draft()) * static_cast<int>(choice.tracks().size());
  shape.tokens += rows;
  shape.outputs += rows;
}

int longest_draft(Choice& choice, int spare_rows) {
  return std::min(choice.max_draft(), spare_rows / static_cast<int>(choice.tracks().size()));
}

template <class Call>
bool call_drafter(const Call& call) {
  return try_optional("going on without drafts", call);
}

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

void Speculator::propose(std::span<Choice* const> planned, drafting::StepShape shape) {
  proposers_.clear();
  for (Choice* choice : planned) {
    // A choice that was in a failed step goes on without drafts, since a draft may be why.
    if (choice->max_draft() == 0 || choice->pause().alone) continue;
    const std::span<const Token> known = choice->answer().expected();
    if (!known.empty()) {
      const int size = std::min(count(known), longest_draft(*choice, spare_rows(shape)));
      choice->draft().assign(known.begin(), known.begin() + size);
      add_draft_rows(*choice, shape);
    } else if (drafter_ != nullptr && choice->uses_drafter()) {
      proposers_.push_back(choice);
    }
  }
  if (!proposers_.empty()) ask_drafter(shape);
}

void Speculator::ask_drafter(drafting::StepShape shape) {
  const auto limit = [&](Choice& choice) {
    return std::min(longest_draft(choice, spare_rows(shape)),
                    *choice.job().params.speculative_n_max);
  };
  proposals_.clear();
  for (Choice* choice : proposers_) proposals_.push_back(choice->proposal(limit(*choice)));
  const Clock::time_point start = Clock::now();
  const bool answered =
      call_drafter([&] { drafter_->propose(proposals_, shape, spare_rows(shape)); });
  const double each_ms =
      milliseconds(Clock::now() - start) / static_cast<double>(proposers_.size());

  const auto invalid = [&](Token token) { return token < 0 || token >= caps_.vocabulary_size; };
  for (Choice* choice : proposers_) {
    choice->draft_statistics().draft_ms += each_ms;
    std::vector<Token>& draft = choice->draft();
    draft.erase(std::ranges::find_if(draft, invalid), draft.end());
    draft.resize(std::min(count(draft), limit(*choice)));
    const Params& params = choice->job().params;
    if (!answered ||
        count(draft) < std::min(*params.speculative_n_min, *params.speculative_n_max)) {
      draft.clear();
    }
    if (!answered) choice->stop_using_drafter();
    add_draft_rows(*choice, shape);
  }
}

int Speculator::spare_rows(const drafting::StepShape& shape) const {
  return std::min(caps_.max_step_tokens - shape.tokens, caps_.max_step_outputs - shape.outputs);
}

void Speculator::observe(Choice& choice, const drafting::Observation& observation) {
  if (drafter_ == nullptr || !choice.uses_drafter()) return;
  const Clock::time_point start = Clock::now();
  if (!call_drafter([&] { drafter_->observe(observation); })) choice.stop_using_drafter();
  choice.draft_statistics().draft_ms += milliseconds(Clock::now() - start);
}

void Speculator::observe_cost(std::span<const model::Feed> feeds, Clock::duration time) {
  if (drafter_ == nullptr) return;
  drafting::StepShape shape = {.sequences = static_cast<int>(feeds.size())};
  for (const model::Feed& feed : feeds) {
    shape.tokens += count(feed.tokens);
    // A media token is never like a decoded one. To libllama it may stand for a whole chunk.
    if (!is_media(feed.tokens.back())) shape.outputs += feed.outputs;
  }
  call_drafter([&] { drafter_->observe_cost(shape, std::chrono::duration<double>(time).count()); });
}

void Speculator::forget(Choice& choice) {
  if (drafter_ == nullptr || *choice.job().params.draft == DraftMode::off) return;
  call_drafter([&] { drafter_->forget(choice.id(), choice.tracks().front().tokens()); });
}

LogitReader::LogitReader(std::shared_ptr<ThreadPool> pool, drafting::Drafter* drafter)
    : pool_(std::move(pool)), drafter_(drafter), workspaces_(pool_ ? pool_->size() : 1) {}

void LogitReader::read(std::span<Choice* const> planned, const model::StepOutput& output) {
  if (workspaces_.size() == 1) return;
  try {
    plan(planned, output);
    pool_->try_for_each(tasks_.size(), [&](std::size_t i, int thread) { run(tasks_[i], thread); });
  } catch (...) {  // NOLINT(bugprone-empty-catch)
    // The commit does the work again, and an error then goes only to the request concerned.
  }
}

void LogitReader::plan(std::span<Choice* const> planned, const model::StepOutput& output) {
  std::size_t rows = 0;
  for (const Choice* choice : planned) rows += choice->outputs();
  if (drafter_ != nullptr) drafter_->expect_rows(rows, pool_->size());
  // Samples after a wrong draft token are wasted, so a round is cut up only for idle threads. About
  // half of the threads are busy for the drafter.
  const std::size_t most_parts = std::max<std::size_t>(workspaces_.size() / 2 / planned.size(), 1);
  tasks_.clear();
  std::size_t row = 0;
  for (Choice* choice : planned) {
    const std::optional<Round> round = choice->round(output, row);
    row += choice->outputs();
    if (!round || choice->answer().remaining() == 0) continue;
    const std::size_t size = round->size();
    // A user's code stays on the loop's thread, where it is called once for each real sample, and
    // may use another model on the same pool.
    if (!choice->job().calls_user_code) {
      choice->answer().expect_ahead(*round);
      const std::size_t parts = std::min(most_parts, size);
      for (std::size_t i = 0; i < parts; ++i) {
        tasks_.push_back(
            {Task::Kind::sample, choice, *round, size * i / parts, size * (i + 1) / parts});
      }
    }
    for (std::size_t i = 0; drafter_ != nullptr && choice->uses_drafter() && i < size; ++i) {
      tasks_.push_back({Task::Kind::show_drafter, choice, *round, i, i + 1});
    }
  }
}

void LogitReader::run(const Task& task, int thread) {
  if (task.kind == Task::Kind::sample) {
    task.choice->answer().sample_ahead(task.round, task.begin, task.end, workspaces_[thread]);
  } else {
    drafter_->read_row(task.choice->job().params, *task.round.output,
                       task.round.first_row + task.begin, thread);
  }
}

StepLoop::StepLoop(model::Runner& runner, drafting::Drafter* drafter, const Options& options)
    : runner_(runner),
      store_(runner, checked(options)),
      scheduler_(runner, store_, options),
      speculator_(drafter, runner.caps()),
      logit_reader_(options.pool, drafter) {}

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
      logit_reader_.read(planned, output);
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
  scheduler_.write_ahead();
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
    if (const auto observation =
            choice.advance(output, first_row, logit_reader_.workspace(), store_)) {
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
  // The status is updated first, so that a caller who sees a request end also finds it counted.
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
  const model::ExpertReads reads = runner_.expert_reads();
  counters_.expert_hits = reads.hits;
  counters_.expert_misses = reads.misses;
  counters_.expert_read_bytes = reads.bytes;
  publish_status();
}

std::size_t StepLoop::release_memory() {
  const std::size_t before = runner_.held_bytes() + store_.memory().token_bytes();
  store_.clear();
  const std::size_t drafter_bytes = speculator_.release_memory();
  runner_.release_memory();
  return before - runner_.held_bytes() + drafter_bytes;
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
