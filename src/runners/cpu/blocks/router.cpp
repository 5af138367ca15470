#include "runners/cpu/blocks/router.h"

namespace lockstep::cpu {

Router::Router(Plan& plan, const model::Experts& experts)
    : active_(experts.active),
      normalise_(experts.normalise),
      scorer_(plan.weights.add(experts.router)),
      shared_gate_(plan.weights.add(experts.shared_gate)) {
  plan.depends_on(active_, normalise_);
}

std::size_t Router::scratch_bytes(std::size_t rows) const {
  return Scratch::bytes<Route>(rows * routes_per_row()) + Rows::bytes(rows, scorer_.rows) +
         Rows::bytes(rows, shared_gate_.rows);
}

std::span<const Route> Router::route(const Step& step, const Input& input) const {
  const std::size_t rows = input.rows().count;
  const std::span<Route> routes = step.scratch.take<Route>(rows * routes_per_row());
  const Rows scores = step.scratch.take_rows(rows, scorer_.rows);
  const Rows gates = step.scratch.take_rows(rows, shared_gate_.rows);
  project(step, input, {{scorer_, {scores}}, {shared_gate_, {gates}}});
  step.for_each_row(rows, [&](std::size_t row) {
    const std::span<Route> own = routes.subspan(row * routes_per_row(), routes_per_row());
    choose(step, scores[row], own.first(active_));
    if (gates.width == 0) return;
    own.back().expert = scorer_.rows;
    step.kernels.activate(kernels::Function::sigmoid, gates[row], nullptr, 1, &own.back().weight);
  });
  return routes;
}

// An insertion sort, in which the lower number wins a tie and even NaNs give distinct experts.
void Router::choose(const Step& step, float* scores, std::span<Route> routes) const {
  for (std::size_t expert = 0; expert < scorer_.rows; ++expert) {
    std::size_t place = std::min(expert, active_);
    for (; place > 0 && scores[expert] > routes[place - 1].weight; --place) {
      if (place < active_) routes[place] = routes[place - 1];
    }
    if (place < active_) routes[place] = {expert, scores[expert]};
  }
  const float all = step.kernels.exp_sum(scores, scorer_.rows, routes[0].weight, scores);
  float chosen = 0;
  for (const Route& route : routes) chosen += scores[route.expert];
  for (Route& route : routes) route.weight = scores[route.expert] / (normalise_ ? chosen : all);
}

}  // namespace lockstep::cpu
