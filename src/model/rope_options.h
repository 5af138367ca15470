// What a caller's RopeOptions mean for a model, on any runner. read_rope() applies them to the
// native one's frequencies.
#pragma once

#include <optional>
#include <string_view>

#include "formats/gguf.h"
#include "lockstep/rope.h"

namespace lockstep::model {

/// The tensor by which a model with LongRoPE is known.
constexpr std::string_view kLongFactors = "rope_factors_long.weight";

/// Refuses options that contradict each other, or whose values no model could use.
void check_rope_options(const RopeOptions& options);

/// Whether any option is set, other than the choice of LongRoPE's factors.
bool changes_rope(const RopeOptions& options);

/// The factor that `scale` or `freq_scale` gives, if either is set.
std::optional<float> stretch_factor(const RopeOptions& options);

/// Fills in `longrope` for a model that has LongRoPE. `context_length` is the one that was asked
/// for, or 0 for the trained one. A length that was fitted to the memory must not come here, or
/// machines would disagree.
RopeOptions pin_long_rope(RopeOptions options, const formats::Gguf& file, int context_length);

/// The context that the model serves under these options: longer if they stretch it with YaRN, and
/// the original one under LongRoPE's short factors.
int context_under(const RopeOptions& options, const formats::Metadata& metadata, int trained);

}  // namespace lockstep::model
