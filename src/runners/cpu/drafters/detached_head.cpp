// Executes a model::DetachedHead. It gives the logits of an MtpHead, with a drafter's kind of
// state.

#include <array>

#include "runners/cpu/drafters/target_states.h"

namespace lockstep::cpu {
namespace {

class DetachedHeadDrafter final : public DrafterKind {
 public:
  DetachedHeadDrafter(const DrafterParts& parts, const model::DetachedHead& head)
      : network_(parts.network),
        target_(parts.target),
        width_(parts.drafter.network.width),
        final_layer_{parts.plan.target->layers()},
        embedding_norm_(parts.plan.weights.add(head.embedding_norm)),
        hidden_norm_(parts.plan.weights.add(head.hidden_norm)),
        merge_(parts.plan.weights.add(head.merge)),
        carried_(parts.plan, width_) {}

  std::size_t scratch_bytes(std::size_t rows) const override {
    return Rows::bytes(rows, width_) + Rows::bytes(rows, 2 * width_) +
           Input::bytes(rows, 2 * width_);
  }

  model::StepOutput step(Pass own, Pass target) const override {
    const Rows x = network_.start(own);
    const Rows pairs = own.scratch.take_rows(x.count, 2 * width_);
    embed_before_step(network_, own, pairs.columns(0, width_));
    const Rows hidden = own.scratch.take_rows(x.count, width_);
    target.taps.back() = {final_layer_, hidden};
    const model::StepOutput output = target_.decode(target, std::nullopt);

    merge(own, pairs, hidden, x);
    store_keys_and_values(network_, own, x);
    carried_.keep(own, hidden);
    return output;
  }

  model::StepOutput draft(Pass own, const Matrix& head) const override {
    const Rows x = network_.start(own);
    const Rows pairs = own.scratch.take_rows(x.count, 2 * width_);
    network_.embed(own, pairs.columns(0, width_));
    merge(own, pairs, {}, x);
    for (const Residual& block : network_.blocks()) block.add_to(own, x);
    network_.normalise(own, x);
    carried_.keep(own, x);
    return network_.read_outputs(own, x, head);
  }

 private:
  void merge(const Pass& own, Rows pairs, Rows hidden, Rows x) const {
    const Input input(own, pairs, [&](std::size_t row) {
      const FeedRows& feed = own.feed_of(row);
      float* before = pairs[row] + width_;
      carried_.copy_previous(feed, row - feed.first_row, hidden, before);
      embedding_norm_.apply(own.kernels, pairs[row], pairs[row]);
      hidden_norm_.apply(own.kernels, before, before);
    });
    project(own, input, {{merge_, {x}}});
  }

  const Network& network_;
  const Network& target_;
  std::size_t width_;
  std::array<int, 1> final_layer_;
  const Normaliser& embedding_norm_;
  const Normaliser& hidden_norm_;
  const Matrix& merge_;
  CarriedRows carried_;
};

}  // namespace

std::unique_ptr<DrafterKind> make_kind(const DrafterParts& parts, const model::DetachedHead& head) {
  return std::make_unique<DetachedHeadDrafter>(parts, head);
}

}  // namespace lockstep::cpu
