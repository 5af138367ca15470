#pragma once

#include "model/import/importer.h"
#include "model/import/reader.h"

/// Qwen's mixture of experts, which takes the place of a feed-forward network.
namespace lockstep::model {

/// Imports what a layer has under `mlp`: a feed-forward network, or a router with its experts.
/// Those may be saved one by one or fused, and may have a shared expert beside them.
void import_feed_forward_or_experts(const Importer& layer, int width);

/// The second block of a layer, with its norm under `norm_name`.
Block read_feed_forward_or_experts(const Reader& layer, int width, std::string_view norm_name);

}  // namespace lockstep::model
