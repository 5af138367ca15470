// Projects the time of a step on more cores than this machine has.
//
//   bench_scaling MODEL CORES [PROMPT_TOKENS]
//
// It gives an engine a pool of CORES threads, so that all work is cut up as it would be there. It
// then runs every task on one thread and times it. The projection hands each loop's tasks, in
// order, to whichever core is free first. What lies between the loops, and a loop of one task, is
// serial.
//
// It assumes that each core is as fast as this one alone, and a fixed cost for each loop. So it
// shows the limits of the code. A real machine's memory bandwidth will limit decoding much sooner.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <memory>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/engine.h"
#include "lockstep/runtime.h"
#include "os/thread_pool.h"
#include "runners/common/resources.h"

namespace lockstep {
namespace {

using Clock = std::chrono::steady_clock;

// To start and end a loop on many cores: about five cache lines pass from one core to another.
constexpr double kLoopMicroseconds = 1;

double microseconds(Clock::duration time) {
  return std::chrono::duration<double, std::micro>(time).count();
}

/// Sums, in microseconds, over the loops that it is shown.
class Projection {
 public:
  explicit Projection(int cores) : busy_(cores) {}

  void run_loop(std::size_t count, const std::function<void(std::size_t)>& task) {
    Clock::time_point last = Clock::now();
    if (loop_ended_ != Clock::time_point()) serial_ += microseconds(last - loop_ended_);
    times_.resize(count);
    for (std::size_t i = 0; i < count; ++i) {
      task(i);
      const Clock::time_point now = Clock::now();
      times_[i] = microseconds(now - std::exchange(last, now));
    }
    const double total = std::accumulate(times_.begin(), times_.end(), 0.0);
    if (count > 1) {
      std::ranges::fill(busy_, 0);
      for (const double time : times_) *std::ranges::min_element(busy_) += time;
      parallel_ += total;
      in_loops_ += *std::ranges::max_element(busy_);
      ++loops_;
    } else {
      serial_ += total;
    }
    loop_ended_ = Clock::now();
  }

  void print(std::string_view name, double steps) const {
    const double barriers = loops_ * kLoopMicroseconds;
    const double projected = serial_ + in_loops_ + barriers;
    const double idle = in_loops_ - parallel_ / static_cast<double>(busy_.size());
    const double alone = serial_ + parallel_;
    fmt::print(
        "| {} | {:.2f} | {:.2f}% | {:.0f} | {:.2f} | {:.1f} | {:.1f}% | {:.1f}% | {:.1f}% |\n",
        name, alone / steps / 1000, 100 * serial_ / alone, loops_ / steps, projected / steps / 1000,
        alone / projected, 100 * serial_ / projected, 100 * idle / projected,
        100 * barriers / projected);
  }

 private:
  std::vector<double> busy_;   // for each core, in the current loop
  std::vector<double> times_;  // for each task of it
  Clock::time_point loop_ended_;
  double serial_ = 0;
  double parallel_ = 0;  // the tasks, one after another
  double in_loops_ = 0;  // the same, on all the cores
  int loops_ = 0;
};

void project(const std::string& model, int cores, int prompt_tokens) {
  const auto runtime = std::make_shared<Runtime>(RuntimeOptions{.threads = cores});
  EngineOptions options = {.model = model, .context_length = prompt_tokens + 512};
  options.runtime = runtime;
  Engine engine(options);
  const std::shared_ptr<ThreadPool> pool = runtime->implementation()->pool();
  std::vector<Token> prompt(prompt_tokens);
  std::iota(prompt.begin(), prompt.end(), 1000);

  const auto trace = [&](std::string_view name, int choices, int tokens) {
    const auto projection = std::make_shared<Projection>(cores);
    {
      const ThreadPool::Lease lease(*pool);
      pool->trace(std::bind_front(&Projection::run_loop, projection));
    }
    const auto steps = engine.status().steps;
    engine
        .generate(prompt,
                  {.n_predict = tokens, .ignore_eos = true, .n_choices = choices, .seed = 1})
        .result();
    if (!name.empty()) projection->print(name, static_cast<double>(engine.status().steps - steps));
  };
  fmt::print(
      "| A step, on {} cores | On one core, ms | Serial there | Loops | Projected, ms | Speed-up "
      "| Serial | Idle in loops | Barriers |\n| --- | --- | --- | --- | --- | --- | --- | --- | "
      "--- |\n",
      cores);
  trace("The prompt", 1, 1);
  // The prompt is now cached. A first run pays for touching each buffer, and is not shown.
  trace("", 8, 3);
  trace("Decoding", 1, 32);
  trace("8 sequences", 8, 12);
}

}  // namespace
}  // namespace lockstep

int main(int count, char** given) try {
  const std::vector<std::string> arguments(given + 1, given + count);
  lockstep::project(arguments.at(0), std::stoi(arguments.at(1)),
                    arguments.size() > 2 ? std::stoi(arguments[2]) : 256);
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\nusage: bench_scaling MODEL CORES [PROMPT_TOKENS]\n", error.what());
  return 1;
}
