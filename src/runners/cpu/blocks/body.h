#pragma once

#include <memory>

#include "model/blueprint.h"
#include "runners/cpu/plan.h"
#include "runners/cpu/product.h"

namespace lockstep::cpu {

/// Executes one alternative of Block::body.
class Body {
 public:
  virtual ~Body() = default;

  /// The most that run() takes from the scratch for this many rows.
  virtual std::size_t scratch_bytes(std::size_t rows) const = 0;

  /// A layer's feed-forward block may be given only some of the step's rows; a mixer gets all.
  /// Attention may be given a target without rows, and then only stores its keys and values.
  virtual void run(const Step& step, const Input& input, Target target) const = 0;
};

// Each has a file of its own, and adds its weights to the plan in the order that it uses them.
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::Attention& attention);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::FeedForward& network);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::Experts& experts);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::ShortConvolution& layer);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::DeltaNet& net);

}  // namespace lockstep::cpu
