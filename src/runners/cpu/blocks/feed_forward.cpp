// Executes a model::FeedForward and the bodies that are built like one: model::Experts, which is
// many of them behind a router, model::DenseAndExperts and model::PerLayerInput.

#include <algorithm>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "base/error.h"
#include "runners/cpu/blocks/block.h"
#include "runners/cpu/experts/expert_cache.h"
#include "runners/cpu/lora/deltas.h"

namespace lockstep::cpu {
namespace {

/// Adds the weights of a block's own network, or of one of its experts, to the plan.
Widening add_network(Plan& plan, const model::FeedForward& network,
                     Weights::Home home = Weights::Home::memory) {
  const model::ActivationBounds& bounds = network.bounds;
  const kernels::Function function = function_of(network.activation);
  plan.depends_on(function);
  plan.depends_on_if(bounds.gate != 0, "bounds", bounds.gate, bounds.up, bounds.slope);
  return {.activation = {function, bounds.gate, bounds.up, bounds.slope},
          .gate = plan.weights.add_to_slot(network.gate, home),
          .up = plan.weights.add(network.up, home),
          .down = plan.weights.add(network.down, home)};
}

Input take_input(const Pass& pass, std::size_t rows, std::size_t width) {
  return {pass, pass.scratch.take_rows(rows, width), Input::Unfilled{}};
}

class FeedForwardBody final : public Body {
 public:
  FeedForwardBody(Plan& plan, const model::FeedForward& network)
      : weights_(add_network(plan, network)) {}

  std::size_t scratch_bytes(std::size_t rows) const override {
    return Rows::bytes(rows, weights_.up.rows) + Input::bytes(rows, weights_.up.rows);
  }

  void run(const Pass& pass, const Input& input, Target target) const override {
    const Input hidden = take_input(pass, input.rows().count, weights_.up.rows);
    project_activated(pass, input, weights_, hidden);
    project(pass, hidden, {{weights_.down, target}});
  }

 private:
  Widening weights_;
};

/// An expert that a row goes to.
struct Route {
  std::size_t expert;  // the shared one is numbered after all the others
  float weight;        // while the experts are being ranked, the rank
};

/// Fills `best` with the highest of the ranks that it is offered, in descending order. It is an
/// insertion sort, in which the earlier offer wins a tie and even NaNs give distinct entries.
class BestRanks {
 public:
  explicit BestRanks(std::span<Route> best) : best_(best) {}

  void offer(std::size_t index, float rank) {
    std::size_t place = std::min(offers_++, best_.size());
    for (; place > 0 && rank > best_[place - 1].weight; --place) {
      if (place < best_.size()) best_[place] = best_[place - 1];
    }
    if (place < best_.size()) best_[place] = {index, rank};
  }

 private:
  std::span<Route> best_;
  std::size_t offers_ = 0;
};

/// Chooses and weights each row's experts, as model::Routing describes.
///
/// The order of the arithmetic: a softmax is exp(logit - largest) and the ordered sum of those, and
/// the division is left to the end. Sums of chosen scores go from the best expert down. A weight is
/// (score / total) * scale. Without a bias or groups the logits serve as ranks, which gives the
/// same order as the scores and fewer ties.
class Router {
 public:
  Router(Plan& plan, const model::Experts& experts)
      : logits_(plan.weights.add(experts.router)),
        shared_gate_(plan.weights.add_to_slot(experts.shared_gate)),
        bias_(plan.weights.add(experts.routing.selection_bias)),
        active_(experts.routing.active),
        groups_(experts.routing.groups),
        active_groups_(experts.routing.active_groups),
        group_top_(experts.routing.group_top),
        scale_(experts.routing.scale),
        normalise_(experts.routing.normalise),
        sigmoid_(experts.routing.scores == model::Routing::Scores::sigmoid),
        ranks_logits_(!experts.routing.selection_bias && groups_ == 1),
        has_shared_(experts.shared.has_value()) {
    const std::size_t size =
        groups_ > 0 && logits_.rows % groups_ == 0 ? logits_.rows / groups_ : 0;
    if (group_top_ < 1 || group_top_ > size || active_groups_ > groups_ || active_ < 1 ||
        active_ > active_groups_ * size) {
      fail(ErrorKind::invalid_file,
           "cannot choose {} of {} experts from {} of {} groups that are ranked by their best {}",
           active_, logits_.rows, active_groups_, groups_, group_top_);
    }
    plan.depends_on(active_, normalise_);
    plan.depends_on_if(sigmoid_ || scale_ != 1 || !ranks_logits_, "routing", sigmoid_, scale_,
                       groups_, active_groups_, group_top_);
  }

  std::size_t experts() const { return logits_.rows; }
  std::size_t active() const { return active_; }
  std::size_t routes_per_row() const { return active_ + (has_shared_ ? 1 : 0); }

  std::size_t scratch_bytes(std::size_t rows) const {
    return Scratch::bytes<Route>(rows * routes_per_row()) + Rows::bytes(rows, logits_.rows) +
           Rows::bytes(rows, shared_gate_.rows) + Scratch::bytes<Route>(rows * spare_routes());
  }

  /// [rows][routes_per_row()], in the scratch: the best first, and the shared expert last.
  std::span<const Route> route(const Pass& pass, const Input& input) const {
    const std::size_t rows = input.rows().count;
    const std::span<Route> routes = pass.scratch.take<Route>(rows * routes_per_row());
    const Rows logits = pass.scratch.take_rows(rows, logits_.rows);
    const Rows gates = pass.scratch.take_rows(rows, shared_gate_.rows);
    const std::span<Route> spare = pass.scratch.take<Route>(rows * spare_routes());
    project(pass, input, {{logits_, {logits}}, {shared_gate_, {gates}}});
    pass.for_each_row(rows, [&](std::size_t row) {
      const std::span<Route> own = routes.subspan(row * routes_per_row(), routes_per_row());
      choose(pass.kernels, logits[row], own.first(active_),
             spare.subspan(row * spare_routes(), spare_routes()));
      if (!has_shared_) return;
      own.back() = {logits_.rows, 1};
      pass.kernels.activate(kernels::Function::sigmoid, gates[row], nullptr, gates.width,
                            &own.back().weight);
    });
    return routes;
  }

 private:
  std::size_t spare_routes() const { return ranks_logits_ ? 0 : active_groups_ + group_top_; }

  // The scores replace the logits in `values`.
  void choose(const kernels::Kernels& kernels, float* values, std::span<Route> routes,
              std::span<Route> spare) const {
    const std::size_t count = logits_.rows;
    if (ranks_logits_) {
      BestRanks best(routes);
      for (std::size_t expert = 0; expert < count; ++expert) best.offer(expert, values[expert]);
    }
    float all = 1;
    if (sigmoid_) {
      kernels.activate(kernels::Function::sigmoid, values, nullptr, count, values);
    } else {
      const float largest = ranks_logits_ ? routes[0].weight : kernels.max_value(values, count);
      all = kernels.exp_sum(values, count, largest, values);
    }
    if (!ranks_logits_) rank_in_groups(values, all, routes, spare);

    float chosen = 0;
    for (const Route& route : routes) chosen += values[route.expert];
    // A bias can choose experts whose scores have all underflowed to 0.
    const float total = normalise_ ? std::max(chosen, std::numeric_limits<float>::min()) : all;
    for (Route& route : routes) route.weight = values[route.expert] / total * scale_;
  }

  void rank_in_groups(const float* values, float all, std::span<Route> routes,
                      std::span<Route> spare) const {
    const std::size_t size = logits_.rows / groups_;
    const auto offer_group = [&](std::size_t group, BestRanks& best) {
      for (std::size_t i = group * size; i < (group + 1) * size; ++i) {
        best.offer(i, values[i] / all + (bias_.values != nullptr ? bias_.values[i] : 0));
      }
    };
    const std::span<Route> kept = spare.first(active_groups_);
    const std::span<Route> top = spare.last(group_top_);
    BestRanks best_groups(kept);
    for (std::size_t group = 0; group < groups_; ++group) {
      BestRanks within(top);
      offer_group(group, within);
      float sum = 0;
      for (const Route& route : top) sum += route.weight;
      best_groups.offer(group, sum);
    }
    BestRanks best(routes);
    for (std::size_t group = 0; group < groups_; ++group) {
      if (std::ranges::count(kept, group, &Route::expert) > 0) offer_group(group, best);
    }
  }

  const Matrix& logits_;
  const Matrix& shared_gate_;
  const Vector& bias_;
  std::size_t active_;
  std::size_t groups_;
  std::size_t active_groups_;
  std::size_t group_top_;
  float scale_;
  bool normalise_;
  bool sigmoid_;
  bool ranks_logits_;
  bool has_shared_;
};

// Gathers the rows of each expert, so that its weights are read once a step. All the experts go
// through each stage together, and a row then adds up its results in the order of its routes.
//
// An expert that takes every row reads the block's input in place. So a step of one row has no
// gather, and two barriers after the router's: one for each product.
//
// Experts that stay in the file go through the stages in batches, as they arrive. Each writes only
// its own results, so the order of arrival changes no sum.
class ExpertsBody final : public Body {
 public:
  ExpertsBody(Plan& plan, std::size_t width, const model::Experts& experts)
      : width_(width), router_(plan, experts) {
    for (const model::FeedForward& expert : experts.experts) {
      experts_.push_back(add_network(plan, expert, plan.expert_home));
    }
    // Matrices that an earlier block has too are wherever that block put them.
    if (experts_.front().up.stored != nullptr) {
      std::vector<StoredExpert> stored;
      for (const Widening& expert : experts_) {
        stored.push_back({{&expert.gate, &expert.up, &expert.down}});
      }
      group_ = plan.stored_experts.add_group(stored, experts.routing.active);
    }
    if (experts.shared) experts_.push_back(add_network(plan, *experts.shared));
    plan.products_per_row = std::max(plan.products_per_row, 2 * router_.routes_per_row());
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    const auto row_bytes = [&](const Widening& expert) {
      return Rows::bytes(1, width_) + Input::bytes(1, width_) + Rows::bytes(1, expert.up.rows) +
             Input::bytes(1, expert.up.rows);
    };
    // Only the last expert, if it is the shared one, can be of another size.
    const std::size_t routes = rows * router_.routes_per_row();
    const std::size_t for_stored = Scratch::bytes<std::size_t>(experts_.size()) +
                                   Scratch::bytes<Job>(experts_.size()) +
                                   Scratch::bytes<Arrived>(experts_.size());
    return (group_ ? for_stored : 0) + router_.scratch_bytes(rows) +
           Scratch::bytes<Assignment>(routes) + Scratch::bytes<Assignment>(experts_.size()) +
           Scratch::bytes<Job>(experts_.size()) + (routes - rows) * row_bytes(experts_.front()) +
           rows * row_bytes(experts_.back());
  }

  void run(const Pass& pass, const Input& input, Target target) const override {
    run_routed_by(pass, input, input, target);
  }

  std::optional<std::size_t> stored_group() const override { return group_; }

  // Every row's best expert comes before any row's second.
  void expect_experts(const Pass& pass, const Input& input) const override {
    const std::span<const Route> routes = router_.route(pass, input);
    const std::span<std::size_t> order = pass.scratch.take<std::size_t>(router_.experts());
    const std::span<bool> is_listed = pass.scratch.take<bool>(router_.experts());
    std::fill(is_listed.begin(), is_listed.end(), false);
    std::size_t count = 0;
    for (std::size_t rank = 0; rank < router_.active(); ++rank) {
      for (std::size_t i = rank; i < routes.size(); i += router_.routes_per_row()) {
        if (!std::exchange(is_listed[routes[i].expert], true)) order[count++] = routes[i].expert;
      }
    }
    pass.experts->expect(*group_, order.first(count));
  }

  void run_routed_by(const Pass& pass, const Input& router_input, const Input& input,
                     Target target) const {
    const std::span<const Route> routes = router_.route(pass, router_input);
    const std::span<Assignment> assignments = pass.scratch.take<Assignment>(routes.size());
    const std::span<Job> jobs = make_jobs(pass, input, routes, assignments);
    const std::size_t per_row = router_.routes_per_row();

    if (input.rows().count > 1) gather(pass, input, assignments);
    if (pass.deltas != nullptr) gather_mixes(pass, jobs, assignments);
    if (group_) {
      multiply_as_read(pass, jobs, input.rows().count);
    } else {
      multiply(pass, jobs);
    }
    pass.for_each_row(input.rows().count, [&](std::size_t row) {
      if (!target.accumulate) std::fill_n(target.rows[row], width_, 0.0F);
      for (std::size_t i = row * per_row; i < (row + 1) * per_row; ++i) {
        pass.kernels.add_scaled(assignments[i].job->results[assignments[i].row], routes[i].weight,
                                width_, target.rows[row]);
      }
    });
  }

 private:
  /// An expert that has rows in this step.
  struct Job {
    const Widening& expert;
    Input input;
    Input hidden;
    Rows results;          // they replace the gathered rows
    std::size_t end_task;  // in the loop that is running
    std::span<Mix> mixes;  // of its rows, if the pass has any
  };

  /// Where a route's row lies among its expert's rows.
  struct Assignment {
    const Job* job;
    std::size_t row;
  };

  /// A stored expert's matrices, with their places in the cache.
  struct Arrived {
    Arrived(const Widening& stored, const std::byte* data)
        : gate(stored.gate),
          up(stored.up),
          down(stored.down),
          expert{stored.activation, gate, up, down} {
      gate.data = data;
      up.data = gate.data + gate.bytes();
      down.data = up.data + up.bytes();
    }

    Matrix gate;
    Matrix up;
    Matrix down;
    Widening expert;
  };

  static void multiply(const Pass& pass, std::span<Job> jobs) {
    const LoopProducts widenings(pass);
    for (const Job& job : jobs) {
      widenings.add(job.input, job.expert.gate, job.mixes);
      widenings.add(job.input, job.expert.up, job.mixes);
    }
    const auto up_tasks = [](const Job& job) { return product_tasks(job.input, job.expert.up); };
    for_each_task(pass, jobs, up_tasks, [&](const Job& job, std::size_t task) {
      project_activated_task(pass, job.input, job.expert, job.hidden, task);
    });
    const LoopProducts narrowings(pass);
    for (const Job& job : jobs) narrowings.add(job.hidden, job.expert.down, job.mixes);
    const auto down_tasks = [](const Job& job) {
      return product_tasks(job.hidden, job.expert.down);
    };
    for_each_task(pass, jobs, down_tasks, [&](const Job& job, std::size_t task) {
      project_task(pass, job.hidden, {job.expert.down, {job.results}}, task);
    });
  }

  // `jobs` are in the order of their experts. The shared one is in memory, and runs first.
  void multiply_as_read(const Pass& pass, std::span<Job> jobs, std::size_t rows) const {
    const auto expert_of = [&](const Job& job) {
      return static_cast<std::size_t>(&job.expert - experts_.data());
    };
    const std::span<Job> shared = jobs.last(experts_.size() - router_.experts());
    jobs = jobs.first(jobs.size() - shared.size());
    const std::span<std::size_t> choices = pass.scratch.take<std::size_t>(router_.experts());
    std::fill(choices.begin(), choices.end(), 0);
    for (const Job& job : jobs) choices[expert_of(job)] = job.results.count;
    const std::span<Job> batch = pass.scratch.take<Job>(jobs.size());
    const std::span<Arrived> arrived = pass.scratch.take<Arrived>(jobs.size());

    const ExpertCache::Visit visit(*pass.experts, *group_, choices, rows);
    multiply(pass, shared);
    for (auto arrivals = visit.next(); !arrivals.empty(); arrivals = visit.next()) {
      for (std::size_t i = 0; i < arrivals.size(); ++i) {
        const Job& job = *std::ranges::lower_bound(jobs, arrivals[i].expert, {}, expert_of);
        const Arrived* placed = std::construct_at(&arrived[i], job.expert, arrivals[i].data);
        std::construct_at(&batch[i], Job{.expert = placed->expert,
                                         .input = job.input,
                                         .hidden = job.hidden,
                                         .results = job.results,
                                         .mixes = job.mixes});
      }
      multiply(pass, batch.first(arrivals.size()));
    }
  }

  // Also fills in each route's assignment.
  std::span<Job> make_jobs(const Pass& pass, const Input& input, std::span<const Route> routes,
                           std::span<Assignment> assignments) const {
    const std::span<Assignment> ends = pass.scratch.take<Assignment>(experts_.size());
    std::fill(ends.begin(), ends.end(), Assignment{});
    for (std::size_t i = 0; i < routes.size(); ++i)
      assignments[i].row = ends[routes[i].expert].row++;

    const std::span<Job> jobs = pass.scratch.take<Job>(experts_.size());
    std::size_t used = 0;
    for (std::size_t i = 0; i < experts_.size(); ++i) {
      if (ends[i].row == 0) continue;
      const std::size_t rows = ends[i].row;
      const Input gathered = take_input(pass, rows, width_);
      ends[i].job = std::construct_at(&jobs[used++],
                                      Job{.expert = experts_[i],
                                          .input = rows == input.rows().count ? input : gathered,
                                          .hidden = take_input(pass, rows, experts_[i].up.rows),
                                          .results = gathered.rows()});
    }
    for (std::size_t i = 0; i < routes.size(); ++i) assignments[i].job = ends[routes[i].expert].job;
    return jobs.first(used);
  }

  // Copies each route's row in the forms that its expert multiplies: blocks, floats or both.
  void gather(const Pass& pass, const Input& input, std::span<const Assignment> assignments) const {
    const std::size_t per_row = router_.routes_per_row();
    pass.for_each_row(assignments.size(), [&](std::size_t i) {
      const auto& [job, row] = assignments[i];
      if (job->results.count == input.rows().count) return;
      const bool up_reads_blocks = is_quantised(job->expert.up.type);
      const bool gate_reads_blocks =
          job->expert.gate.rows > 0 ? is_quantised(job->expert.gate.type) : up_reads_blocks;
      if (up_reads_blocks || gate_reads_blocks) job->input.copy_quantised(input, i / per_row, row);
      if (up_reads_blocks && gate_reads_blocks) return;
      std::copy_n(input.rows()[i / per_row], width_, job->input.rows()[row]);
    });
  }

  void gather_mixes(const Pass& pass, std::span<Job> jobs,
                    std::span<const Assignment> assignments) const {
    std::span<Mix> room = pass.deltas->gathered_mixes();
    for (Job& job : jobs) {
      job.mixes = room.first(job.results.count);
      room = room.subspan(job.results.count);
    }
    for (std::size_t i = 0; i < assignments.size(); ++i) {
      assignments[i].job->mixes[assignments[i].row] = pass.mixes[i / router_.routes_per_row()];
    }
  }

  // Calls `task(job, index)` for each task of each job's product, behind one barrier.
  template <class Count, class Task>
  static void for_each_task(const Pass& pass, std::span<Job> jobs, const Count& count,
                            const Task& task) {
    std::size_t tasks = 0;
    for (Job& job : jobs) job.end_task = tasks += count(job);
    pass.pool.for_each(tasks, [&](std::size_t index, int) {
      const Job& job = *std::ranges::upper_bound(jobs, index, {}, &Job::end_task);
      task(job, index - (job.end_task - count(job)));
    });
  }

  std::size_t width_;
  Router router_;
  std::vector<Widening> experts_;
  std::optional<std::size_t> group_;  // among the plan's stored experts
};

class DenseAndExpertsBody final : public Body {
 public:
  DenseAndExpertsBody(Plan& plan, const model::Blueprint& model, const model::DenseAndExperts& both)
      : width_(model.width),
        dense_norm_(plan.weights.add(both.dense_norm)),
        dense_(plan, both.dense),
        dense_output_norm_(plan.weights.add(both.dense_output_norm)),
        router_norm_(plan.weights.add(both.router_norm)),
        experts_norm_(plan.weights.add(both.experts_norm)),
        experts_(plan, width_, both.experts),
        experts_output_norm_(plan.weights.add(both.experts_output_norm)) {
    plan.depends_on_if(true, "dense_and_experts");
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return 5 * Rows::bytes(rows, width_) + 3 * Input::bytes(rows, width_) +
           dense_.scratch_bytes(rows) + experts_.scratch_bytes(rows);
  }

  std::optional<std::size_t> stored_group() const override { return experts_.stored_group(); }

  void expect_experts(const Pass& pass, const Input& input) const override {
    const Rows rows = pass.scratch.take_rows(input.rows().count, width_);
    const Input for_router(pass, rows, [&](std::size_t row) {
      router_norm_.apply(pass.kernels, input.rows()[row], rows[row]);
    });
    experts_.expect_experts(pass, for_router);
  }

  void run(const Pass& pass, const Input& input, Target target) const override {
    const std::size_t count = input.rows().count;
    const auto room = [&] { return pass.scratch.take_rows(count, width_); };
    const Input for_dense(pass, room(), Input::Unfilled{});
    const Input for_router(pass, room(), Input::Unfilled{});
    const Input for_experts(pass, room(), Input::Unfilled{});
    pass.for_each_row(count, [&](std::size_t row) {
      const auto fill = [&](const Normaliser& norm, const Input& branch) {
        norm.apply(pass.kernels, input.rows()[row], branch.rows()[row]);
        branch.quantise(row);
      };
      fill(dense_norm_, for_dense);
      fill(router_norm_, for_router);
      fill(experts_norm_, for_experts);
    });
    const Rows dense = room();
    const Rows routed = room();
    dense_.run(pass, for_dense, {dense});
    experts_.run_routed_by(pass, for_router, for_experts, {routed});
    pass.for_each_row(count, [&](std::size_t row) {
      dense_output_norm_.apply(pass.kernels, dense[row], dense[row]);
      experts_output_norm_.apply(pass.kernels, routed[row], routed[row]);
      if (!target.accumulate) std::fill_n(target.rows[row], width_, 0.0F);
      pass.kernels.add_scaled(dense[row], 1, width_, target.rows[row]);
      pass.kernels.add_scaled(routed[row], 1, width_, target.rows[row]);
    });
  }

 private:
  std::size_t width_;
  const Normaliser& dense_norm_;
  FeedForwardBody dense_;
  const Normaliser& dense_output_norm_;
  const Normaliser& router_norm_;
  const Normaliser& experts_norm_;
  ExpertsBody experts_;
  const Normaliser& experts_output_norm_;
};

class LatentExpertsBody final : public Body {
 public:
  LatentExpertsBody(Plan& plan, const model::LatentExperts& latent)
      : narrow_(plan.weights.add(latent.narrow)),
        experts_(plan, narrow_.rows, latent.experts),
        widen_(plan.weights.add(latent.widen)),
        shared_(plan, latent.shared) {
    plan.depends_on_if(true, "latent_experts");
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return 2 * (Rows::bytes(rows, narrow_.rows) + Input::bytes(rows, narrow_.rows)) +
           experts_.scratch_bytes(rows) + shared_.scratch_bytes(rows);
  }

  std::optional<std::size_t> stored_group() const override { return experts_.stored_group(); }

  void expect_experts(const Pass& pass, const Input& input) const override {
    experts_.expect_experts(pass, input);
  }

  // The routed experts' result joins the target first, and then the shared network's.
  void run(const Pass& pass, const Input& input, Target target) const override {
    const Rows latents = pass.scratch.take_rows(input.rows().count, narrow_.rows);
    const Rows routed = pass.scratch.take_rows(latents.count, narrow_.rows);
    project(pass, input, {{narrow_, {latents}}});
    experts_.run_routed_by(pass, input, Input(pass, latents), {routed});
    project(pass, Input(pass, routed), {{widen_, target}});
    shared_.run(pass, input, {.rows = target.rows, .accumulate = true});
  }

 private:
  const Matrix& narrow_;
  ExpertsBody experts_;
  const Matrix& widen_;
  FeedForwardBody shared_;
};

// Each block projects the embeddings for itself, so a late one does so only for the rows it gets.
class PerLayerInputBody final : public Body {
 public:
  PerLayerInputBody(Plan& plan, const model::Blueprint& model, const model::PerLayerInput& input)
      : function_(function_of(input.activation)),
        gate_(plan.weights.add(input.gate)),
        projection_(plan.weights.add(input.projection)),
        norm_(plan.weights.add(input.norm)),
        down_(plan.weights.add(input.down)),
        column_(input.column),
        table_scale_(input.table_scale),
        scale_(input.scale) {
    if (plan.is_encoder || !model.per_layer_embedding ||
        column_ + gate_.rows > model.per_layer_embedding.columns()) {
      fail(ErrorKind::unsupported, "a per-layer input needs a decoder with a table that holds it");
    }
    plan.depends_on_if(true, "per_layer_input", function_, column_, table_scale_, scale_);
  }

  std::size_t scratch_bytes(std::size_t rows) const override {
    return 2 * Rows::bytes(rows, gate_.rows) + Input::bytes(rows, gate_.rows);
  }

  // The order is: the norm, an fma with the table's values, the scale, and the activated gate.
  void run(const Pass& pass, const Input& input, Target target) const override {
    const std::size_t size = gate_.rows;
    const Rows gates = pass.scratch.take_rows(input.rows().count, size);
    const Rows factors = pass.scratch.take_rows(gates.count, size);
    const LoopProducts products(pass);
    products.add(input, gate_);
    products.add(*pass.embeddings, projection_);
    // The two products alternate, so that each thread's share has as many of either.
    pass.pool.for_each(2 * product_tasks(input, gate_), [&](std::size_t task, int) {
      if (task % 2 == 0) return project_task(pass, input, {gate_, {gates}}, task / 2);
      project_task(pass, *pass.embeddings, {projection_, {factors}}, task / 2);
    });
    const Input hidden(pass, gates, [&](std::size_t row) {
      norm_.apply(pass.kernels, factors[row], factors[row]);
      pass.kernels.add_scaled(pass.per_layer[row] + column_, table_scale_, size, factors[row]);
      pass.kernels.scale(scale_, size, factors[row]);
      pass.kernels.activate(function_, gates[row], factors[row], size, gates[row]);
    });
    project(pass, hidden, {{down_, target}});
  }

 private:
  kernels::Function function_;
  const Matrix& gate_;
  const Matrix& projection_;
  const Normaliser& norm_;
  const Matrix& down_;
  std::size_t column_;
  float table_scale_;
  float scale_;
};

}  // namespace

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint&,
                                const model::FeedForward& network) {
  return std::make_unique<FeedForwardBody>(plan, network);
}

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::Experts& experts) {
  return std::make_unique<ExpertsBody>(plan, model.width, experts);
}

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::DenseAndExperts& both) {
  return std::make_unique<DenseAndExpertsBody>(plan, model, both);
}

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint&,
                                const model::LatentExperts& latent) {
  return std::make_unique<LatentExpertsBody>(plan, latent);
}

std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::PerLayerInput& input) {
  return std::make_unique<PerLayerInputBody>(plan, model, input);
}

}  // namespace lockstep::cpu
