// Executes one model::Block: a residual connection around a body.
//
// To add a kind of body, give it an alternative in model::Block::body, a make_body() here and a
// file of its own. A row's result must never depend on which other rows are in the pass.
#pragma once

#include <memory>
#include <optional>

#include "model/blueprint.h"
#include "runners/cpu/blocks/recurrence.h"
#include "runners/cpu/blocks/streams.h"
#include "runners/cpu/plan.h"
#include "runners/cpu/product.h"

namespace lockstep::cpu {

/// Executes one alternative of Block::body.
class Body {
 public:
  virtual ~Body() = default;

  /// The most that run() takes from the scratch for this many rows.
  virtual std::size_t scratch_bytes(std::size_t rows) const = 0;

  /// A body that writes state gets all the rows of the feeds; any other may get only some.
  /// Attention may be given a target without rows, and then only stores its keys and values.
  virtual void run(const Pass& pass, const Input& input, Target target) const = 0;

  /// The number of its group among the plan's stored experts, if it has one.
  virtual std::optional<std::size_t> stored_group() const { return std::nullopt; }
  /// For a body that has one: tells the cache which experts this input would choose.
  virtual void expect_experts(const Pass& /*pass*/, const Input& /*input*/) const {}
};

// Each has a file of its own, and adds its weights to the plan in the order that it uses them.
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::Attention& attention);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::LatentAttention& attention);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::FeedForward& network);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::Experts& experts);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::DenseAndExperts& both);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::LatentExperts& latent);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::PerLayerInput& input);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::ShortConvolution& layer);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::DeltaNet& net);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::Mamba2& layer);
std::unique_ptr<Body> make_body(Plan& plan, const model::Blueprint& model,
                                const model::RelativeAttention& attention);

class Residual {
 public:
  Residual(Plan& plan, const model::Blueprint& model, const model::Block& block);

  const Body& body() const { return *body_; }
  bool mixes_positions() const { return mixes_positions_; }
  bool writes_state() const { return writes_state_; }
  std::size_t scratch_bytes(std::size_t rows) const;

  /// Runs the whole block on `x`, in place.
  void add_to(const Pass& pass, Rows x) const;

  /// Guesses the experts that the block will need, from `x` as an earlier block finds it.
  void expect_experts(const Pass& pass, Rows x) const;

  // The two halves of add_to(), for a caller that runs the body in stages.

  /// The body's input.
  Input read(const Pass& pass, Rows x) const;
  /// Calls `run(Target)` for the body's result, and adds that to `x`.
  template <class Run>
  void write(const Pass& pass, Rows x, const Run& run) const {
    const Scratch::Scope scope(pass.scratch);
    if (is_plain_sum_) return run(Target{.rows = x, .accumulate = true});
    const Rows result = pass.scratch.take_rows(x.count, width_);
    run(Target{result});
    add_result(pass, result, x);
  }

 private:
  void add_result(const Pass& pass, Rows result, Rows x) const;

  std::size_t width_;
  int saved_stream_;  // its number, or 0 if the block saves none
  StreamReader stream_input_;
  const Normaliser* input_norm_;
  std::unique_ptr<Body> body_;
  std::optional<RowConvolution> output_convolution_;
  const Normaliser* output_norm_;
  bool reads_in_place_;  // the body's input is x itself, normalised or not
  float output_scale_;
  float sum_scale_;
  bool is_plain_sum_;  // so the body can add its result straight to x
  bool mixes_positions_;
  bool writes_state_;
};

}  // namespace lockstep::cpu
