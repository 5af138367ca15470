// Executes a model::DFlash.
//
// A draft writes the keys and values of its block after those of the text, in a fork's own page.
// So ordinary attention over the cache sees both.

#include "runners/cpu/drafters/target_states.h"

namespace lockstep::cpu {
namespace {

class DFlashDrafter final : public DrafterKind {
 public:
  DFlashDrafter(const DrafterParts& parts, const model::DFlash& dflash)
      : network_(parts.network),
        target_(parts.target),
        width_(parts.drafter.network.width),
        fuser_(parts.plan, dflash.fusion) {}

  std::size_t scratch_bytes(std::size_t rows) const override {
    return fuser_.scratch_bytes(rows) + Input::bytes(rows, width_);
  }

  model::StepOutput step(Pass own, Pass target) const override {
    network_.start(own);
    target.taps.back() = fuser_.take_taps(own);
    const model::StepOutput output = target_.decode(target, std::nullopt);

    const Input context(own, fuser_.fuse(own, target.taps.back()));
    for (const Residual& block : network_.blocks()) {
      const Scratch::Scope scope(own.scratch);
      if (block.writes_state()) block.body().run(own, context, {});
    }
    return output;
  }

  model::StepOutput draft(Pass own, const Matrix& head) const override {
    const Rows x = network_.start(own);
    network_.embed(own, x);
    for (const Residual& block : network_.blocks()) block.add_to(own, x);
    network_.normalise(own, x);
    return network_.read_outputs(own, x, head);
  }

 private:
  const Network& network_;
  const Network& target_;
  std::size_t width_;
  Fuser fuser_;
};

}  // namespace

std::unique_ptr<DrafterKind> make_kind(const DrafterParts& parts, const model::DFlash& dflash) {
  return std::make_unique<DFlashDrafter>(parts, dflash);
}

}  // namespace lockstep::cpu
