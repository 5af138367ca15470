// Executes a model::DetachedHead. It gives the logits of an MtpHead, with a drafter's kind of
// state.

#include <array>

#include "runners/cpu/drafters/target_states.h"
#include "runners/cpu/mtp_head.h"

namespace lockstep::cpu {
namespace {

class DetachedHeadDrafter final : public DrafterKind {
 public:
  DetachedHeadDrafter(const DrafterParts& parts, const model::DetachedHead& head)
      : network_(parts.network),
        target_(parts.target),
        width_(parts.drafter.network.width),
        final_layer_{parts.plan.target->layers()},
        merge_(parts.plan, head.embedding_norm, head.hidden_norm, head.merge),
        carried_(parts.plan, width_) {}

  std::size_t scratch_bytes(std::size_t rows) const override {
    return Rows::bytes(rows, width_) + Rows::bytes(rows, 2 * width_) + merge_.scratch_bytes(rows);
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
    const auto copy_previous = [&](const FeedRows& feed, std::size_t index, float* to) {
      carried_.copy_previous(feed, index, hidden, to);
    };
    merge_.apply(own, pairs, copy_previous, x);
  }

  const Network& network_;
  const Network& target_;
  std::size_t width_;
  std::array<int, 1> final_layer_;
  MtpMerge merge_;
  CarriedRows carried_;
};

}  // namespace

std::unique_ptr<DrafterKind> make_kind(const DrafterParts& parts, const model::DetachedHead& head) {
  return std::make_unique<DetachedHeadDrafter>(parts, head);
}

}  // namespace lockstep::cpu
