// Executes a model::TrainedDrafter beside its target.
//
// A drafter has a plan, weights and working memory of its own, so the target's logits, identity and
// saved state are as they would be without it. Its state is further groups of pages in the target's
// sequences, and so is forked, cut and cached with them. Each of the target's steps brings that
// state up to date from hidden states that the step computes anyway. That takes only the drafter's
// keys and values, so a prompt needs no pass through the rest of its network.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/drafters/trained_drafter.h"
#include "runners/cpu/network.h"

namespace lockstep::cpu {

/// What the kinds of drafter are built from.
struct DrafterParts {
  Plan& plan;
  const Network& network;  // of TrainedDrafter::network
  const Network& target;
  std::span<const Token> tokens;         // the Drafter's copy of TrainedDrafter::tokens
  const model::TrainedDrafter& drafter;  // only while they are being built
};

/// Executes one alternative of TrainedDrafter::kind. `own` is a pass with the drafter's scratch.
class DrafterKind {
 public:
  virtual ~DrafterKind() = default;

  /// The most that either call takes, beyond what its network and its head do.
  virtual std::size_t scratch_bytes(std::size_t rows) const = 0;
  /// Runs the target's step, and follows it. Nothing can fail once the target has run.
  virtual model::StepOutput step(Pass own, Pass target) const = 0;
  virtual model::StepOutput draft(Pass own, const Matrix& head) const = 0;
};

std::unique_ptr<DrafterKind> make_kind(const DrafterParts& parts, const model::Eagle3& eagle);
std::unique_ptr<DrafterKind> make_kind(const DrafterParts& parts, const model::DFlash& dflash);
std::unique_ptr<DrafterKind> make_kind(const DrafterParts& parts,
                                       const model::Assistant& assistant);
std::unique_ptr<DrafterKind> make_kind(const DrafterParts& parts, const model::DetachedHead& head);

class Drafter {
 public:
  /// Adds its groups of pages to the target's plan, and reads no weights.
  Drafter(Plan& target_plan, const Network& target, const model::Blueprint& model);

  const model::DrafterCapabilities& caps() const { return caps_; }
  std::size_t weight_bytes() const { return plan_.weights.bytes(); }
  std::size_t scratch_bytes() const;

  /// The calls below need this first.
  void load(const kernels::Kernels& kernels, ThreadPool& pool);

  /// In place of the target's Network::decode().
  model::StepOutput step(const Pass& target);
  /// `vocabulary` is as in DraftPath.
  model::StepOutput draft(const Pass& target, int vocabulary);

  /// A hash of all that its state depends on, besides the target's.
  std::uint64_t identity(const kernels::Kernels& kernels, ThreadPool& pool);
  std::size_t held_bytes() const { return scratch_->held_bytes(); }
  void release_memory() { scratch_->release_memory(); }

 private:
  Pass own_pass(const Pass& target);

  Plan plan_;
  Network network_;
  std::vector<Token> tokens_;
  std::unique_ptr<DrafterKind> kind_;
  const Matrix& head_;
  model::DrafterCapabilities caps_;
  std::optional<Scratch> scratch_;
  std::optional<std::uint64_t> identity_;
};

}  // namespace lockstep::cpu
