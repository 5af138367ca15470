// Executes a model::Eagle3.
//
// Slot p of its cache holds token p with the target's states of position p - 1. The authors number
// that row p - 1, which is the same to RoPE, since only distances count.

#include <algorithm>

#include "runners/cpu/drafters/target_states.h"

namespace lockstep::cpu {
namespace {

class Eagle3Drafter final : public DrafterKind {
 public:
  Eagle3Drafter(const DrafterParts& parts, const model::Eagle3& eagle)
      : network_(parts.network),
        target_(parts.target),
        width_(parts.drafter.network.width),
        fuser_(parts.plan, eagle.fusion),
        embedding_norm_(parts.plan.weights.add(eagle.embedding_norm)),
        hidden_norm_(parts.plan.weights.add(eagle.hidden_norm)),
        attention_(make_body(parts.plan, parts.drafter.network, eagle.attention)),
        carried_(parts.plan, width_),
        normalises_residual_(eagle.normalises_residual),
        carries_normalised_(eagle.carries_normalised),
        has_more_attention_(std::ranges::any_of(network_.blocks(), &Residual::writes_state)) {}

  std::size_t scratch_bytes(std::size_t rows) const override {
    return fuser_.scratch_bytes(rows) + Rows::bytes(rows, 2 * width_) +
           Input::bytes(rows, 2 * width_) + attention_->scratch_bytes(rows);
  }

  model::StepOutput step(Pass own, Pass target) const override {
    const Rows x = network_.start(own);
    const Rows pairs = own.scratch.take_rows(x.count, 2 * width_);
    embed_before_step(network_, own, pairs.columns(0, width_));
    target.taps.back() = fuser_.take_taps(own);
    const model::StepOutput output = target_.decode(target, std::nullopt);

    const Rows fused = fuser_.fuse(own, target.taps.back());
    attend(own, pairs, fused, x, /*needs_results=*/has_more_attention_);
    store_keys_and_values(network_, own, x);
    carried_.keep(own, fused);
    return output;
  }

  model::StepOutput draft(Pass own, const Matrix& head) const override {
    const Rows x = network_.start(own);
    const Rows pairs = own.scratch.take_rows(x.count, 2 * width_);
    network_.embed(own, pairs.columns(0, width_));
    attend(own, pairs, {}, x, /*needs_results=*/true);
    for (const Residual& block : network_.blocks()) block.add_to(own, x);
    if (!carries_normalised_) carried_.keep(own, x);
    network_.normalise(own, x);
    if (carries_normalised_) carried_.keep(own, x);
    return network_.read_outputs(own, x, head);
  }

 private:
  /// The first half of each row of `pairs` holds its token's embedding.
  void attend(const Pass& own, Rows pairs, Rows fused, Rows x, bool needs_results) const {
    const Scratch::Scope scope(own.scratch);
    const Input input(own, pairs, [&](std::size_t row) {
      const FeedRows& feed = own.feed_of(row);
      float* hidden = pairs[row] + width_;
      carried_.copy_previous(feed, row - feed.first_row, fused, x[row]);
      embedding_norm_.apply(own.kernels, pairs[row], pairs[row]);
      hidden_norm_.apply(own.kernels, x[row], hidden);
      if (normalises_residual_) std::copy_n(hidden, width_, x[row]);
    });
    attention_->run(own, input, {.rows = needs_results ? x : Rows(), .accumulate = true});
  }

  const Network& network_;
  const Network& target_;
  std::size_t width_;
  Fuser fuser_;
  const Normaliser& embedding_norm_;
  const Normaliser& hidden_norm_;
  std::unique_ptr<Body> attention_;
  CarriedRows carried_;
  bool normalises_residual_;
  bool carries_normalised_;
  bool has_more_attention_;
};

}  // namespace

std::unique_ptr<DrafterKind> make_kind(const DrafterParts& parts, const model::Eagle3& eagle) {
  return std::make_unique<Eagle3Drafter>(parts, eagle);
}

}  // namespace lockstep::cpu
