#include "runners/cpu/drafters/drafter.h"

#include <algorithm>
#include <variant>

namespace lockstep::cpu {
namespace {

// An assistant reads the target's pages, so it has their types. Any other has F16 pages of its own,
// which suit any size of head.
Plan start_drafter_plan(const Plan& target, const model::Blueprint& model) {
  Plan plan{.options = target.options,
            .threads = target.threads,
            .state = target.state,
            .kv_places = target.kv_places,
            .target = &model,
            .skips_first_row = std::holds_alternative<model::Eagle3>(model.drafter->kind)};
  plan.options.on_progress = nullptr;
  plan.options.expert_cache_bytes.reset();
  if (!std::holds_alternative<model::Assistant>(model.drafter->kind)) {
    plan.options.key_type = plan.options.value_type = formats::TensorType::f16;
  }
  plan.depends_on(model.drafter->kind.index());
  return plan;
}

}  // namespace

Drafter::Drafter(Plan& target_plan, const Network& target, const model::Blueprint& model)
    : plan_(start_drafter_plan(target_plan, model)),
      network_(plan_, model.drafter->network),
      tokens_(model.drafter->tokens),
      kind_(std::visit(
          [&](const auto& kind) {
            return make_kind({plan_, network_, target, tokens_, *model.drafter}, kind);
          },
          model.drafter->kind)),
      head_(network_.head().rows > 0 ? network_.head() : target.head()),
      caps_{.has_own_vocabulary = !tokens_.empty(),
            .is_mtp_head = std::holds_alternative<model::DetachedHead>(model.drafter->kind)} {
  if (const auto* dflash = std::get_if<model::DFlash>(&model.drafter->kind)) {
    caps_.block_tokens = dflash->block_size - 1;
    caps_.mask_token = dflash->mask_token;
  }
  target_plan.state.kv_groups = plan_.state.kv_groups;
  plan_.target = nullptr;
  plan_.kv_places.clear();
}

std::size_t Drafter::scratch_bytes() const {
  const std::size_t shared_head =
      &head_ != &network_.head() ? Rows::bytes(plan_.options.max_step_outputs, head_.rows) : 0;
  return network_.scratch_bytes() + kind_->scratch_bytes(plan_.options.max_step_tokens) +
         shared_head;
}

void Drafter::load(const kernels::Kernels& kernels, ThreadPool& pool) {
  scratch_.emplace(scratch_bytes());
  plan_.weights.load(kernels, pool, nullptr);
}

// It has none of the target's adapters, not even in a head that the two share.
Pass Drafter::own_pass(const Pass& target) {
  return {
      .kernels = target.kernels, .pool = target.pool, .scratch = *scratch_, .feeds = target.feeds};
}

model::StepOutput Drafter::step(const Pass& target) {
  const Scratch::Scope scope(*scratch_);
  return kind_->step(own_pass(target), target);
}

model::StepOutput Drafter::draft(const Pass& target, int vocabulary) {
  const Scratch::Scope scope(*scratch_);
  Matrix head = head_;
  if (vocabulary > 0 && tokens_.empty()) head.rows = std::min<std::size_t>(head.rows, vocabulary);
  model::StepOutput output = kind_->draft(own_pass(target), head);
  if (output.all_tokens.empty()) output.all_tokens = tokens_;
  return output;
}

std::uint64_t Drafter::identity(const kernels::Kernels& kernels, ThreadPool& pool) {
  if (!identity_) {
    const std::uint64_t parts[] = {plan_.settings_hash,
                                   plan_.weights.hash(kernels, pool, /*reads_uncached=*/false)};
    identity_ = hash_bytes(std::as_bytes(std::span(parts)));
  }
  return *identity_;
}

}  // namespace lockstep::cpu
