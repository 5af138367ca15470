#include <memory>

#include "runners/cpu/blocks/body.h"
#include "runners/cpu/blocks/feed_forward.h"
#include "runners/cpu/blocks/router.h"

namespace lockstep::cpu {
namespace {

// Gathers the rows of each expert, so that its weights are read once a step. All the experts go
// through each stage together, and a row then adds up its results in the order of its routes.
class ExpertsBody final : public Body {
 public:
  ExpertsBody(Plan& plan, const model::Blueprint& model, const model::Experts& experts)
      : width_(model.width), router_(plan, experts) {
    for (const model::FeedForward& expert : experts.experts) experts_.emplace_back(plan, expert);
    if (experts.shared) experts_.emplace_back(plan, *experts.shared);
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    const auto row_bytes = [&](const FeedForwardWeights& expert) {
      return Rows::bytes(1, width_) + Input::bytes(1, width_) + Rows::bytes(1, expert.up.rows) +
             Input::bytes(1, expert.up.rows);
    };
    // Only the last expert, if it is the shared one, can be of another size.
    const std::size_t routes = rows * router_.routes_per_row();
    return router_.scratch_bytes(rows) + Scratch::bytes<Place>(routes) +
           Scratch::bytes<Place>(experts_.size()) + Scratch::bytes<Job>(experts_.size()) +
           (routes - rows) * row_bytes(experts_.front()) + rows * row_bytes(experts_.back());
  }

  void run(const Step& step, const Input& input, Target target) const override {
    const std::span<const Route> routes = router_.route(step, input);
    const std::span<Place> places = step.scratch.take<Place>(routes.size());
    const std::span<Job> jobs = make_jobs(step, routes, places);
    const std::size_t per_row = router_.routes_per_row();

    step.for_each_row(places.size(), [&](std::size_t i) {
      const auto& [job, row] = places[i];
      job->input.copy_quantised(input, i / per_row, row);
      if (is_quantised(job->expert.gate.type) && is_quantised(job->expert.up.type)) return;
      std::copy_n(input.rows()[i / per_row], width_, job->input.rows()[row]);
    });
    const auto up_tasks = [](const Job& job) { return product_tasks(job.input, job.expert.up); };
    for_each_task(step, jobs, up_tasks, [&](const Job& job, std::size_t task) {
      project_activated_task(step, job.input, job.expert.function, job.expert.gate, job.expert.up,
                             job.hidden.rows(), task);
    });
    step.for_each_row(places.size(),
                      [&](std::size_t i) { places[i].job->hidden.quantise(places[i].row); });
    // The results replace the gathered rows.
    const auto down_tasks = [](const Job& job) {
      return product_tasks(job.hidden, job.expert.down);
    };
    for_each_task(step, jobs, down_tasks, [&](const Job& job, std::size_t task) {
      project_task(step, job.hidden, {job.expert.down, {job.input.rows()}}, task);
    });
    step.for_each_row(input.rows().count, [&](std::size_t row) {
      if (!target.accumulate) std::fill_n(target.rows[row], width_, 0.0F);
      for (std::size_t i = row * per_row; i < (row + 1) * per_row; ++i) {
        step.kernels.add_scaled(places[i].job->input.rows()[places[i].row], routes[i].weight,
                                width_, target.rows[row]);
      }
    });
  }

 private:
  /// An expert that has rows in this step.
  struct Job {
    const FeedForwardWeights& expert;
    Input input;
    Input hidden;
    std::size_t end_task;  // in the loop that is running
  };

  struct Place {
    const Job* job;
    std::size_t row;
  };

  // Also says where each route's row is.
  std::span<Job> make_jobs(const Step& step, std::span<const Route> routes,
                           std::span<Place> places) const {
    const std::span<Place> ends = step.scratch.take<Place>(experts_.size());
    std::fill(ends.begin(), ends.end(), Place{});
    for (std::size_t i = 0; i < routes.size(); ++i) places[i].row = ends[routes[i].expert].row++;

    const std::span<Job> jobs = step.scratch.take<Job>(experts_.size());
    std::size_t used = 0;
    for (std::size_t i = 0; i < experts_.size(); ++i) {
      if (ends[i].row == 0) continue;
      const auto room = [&](std::size_t width) {
        return Input(step, step.scratch.take_rows(ends[i].row, width), Input::Unfilled{});
      };
      ends[i].job = std::construct_at(&jobs[used++],
                                      Job{experts_[i], room(width_), room(experts_[i].up.rows), 0});
    }
    for (std::size_t i = 0; i < routes.size(); ++i) places[i].job = ends[routes[i].expert].job;
    return jobs.first(used);
  }

  // Calls `task(job, index)` for each task of each job's product, behind one barrier.
  template <class Count, class Task>
  static void for_each_task(const Step& step, std::span<Job> jobs, const Count& count,
                            const Task& task) {
    std::size_t tasks = 0;
    for (Job& job : jobs) job.end_task = tasks += count(job);
    step.pool.for_each(tasks, [&](std::size_t index, int) {
      const Job& job = *std::ranges::upper_bound(jobs, index, {}, &Job::end_task);
      task(job, index - (job.end_task - count(job)));
    });
  }

  std::size_t width_;
  Router router_;
  std::vector<FeedForwardWeights> experts_;
};

}  // namespace

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::Experts& experts) {
  return std::make_unique<ExpertsBody>(plan, model, experts);
}

}  // namespace lockstep::cpu
