#pragma once

#include <span>

#include "model/blueprint.h"
#include "runners/cpu/plan.h"
#include "runners/cpu/product.h"

namespace lockstep::cpu {

/// An expert that a row goes to.
struct Route {
  std::size_t expert;  // the shared one is numbered after all the others
  float weight;
};

/// Chooses the experts for each row.
class Router {
 public:
  Router(Plan& plan, const model::Experts& experts);

  std::size_t routes_per_row() const { return active_ + (shared_gate_.rows > 0 ? 1 : 0); }
  std::size_t scratch_bytes(std::size_t rows) const;

  /// [rows][routes_per_row()], in the scratch: the best first, and the shared expert last.
  std::span<const Route> route(const Step& step, const Input& input) const;

 private:
  void choose(const Step& step, float* scores, std::span<Route> routes) const;

  std::size_t active_;
  bool normalise_;
  const Matrix& scorer_;
  const Matrix& shared_gate_;
};

}  // namespace lockstep::cpu
