// Turns a row of a cheap model's logits into its opinion of the next token.
#pragma once

#include <optional>

#include "drafting/joint_record.h"
#include "sampling/sampler.h"

namespace lockstep::drafting {

struct SampledRow {
  sampling::Pick pick;
  Opinions opinions;
};

/// `sampler` is a copy of the choice's. It has the target's noise, so it picks the same token
/// whenever the logits are close. There is no result if the grammar or the biases allow none of the
/// tokens that the row scores.
std::optional<SampledRow> sample_draft_row(const sampling::PartialRow& row,
                                           const sampling::Sampler& sampler, float temperature,
                                           const std::optional<DraftToken>& hint,
                                           sampling::Workspace& workspace);

}  // namespace lockstep::drafting
