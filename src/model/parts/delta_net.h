#pragma once

#include "model/import/importer.h"
#include "model/import/reader.h"

/// Qwen's gated delta net, which takes the place of attention.
namespace lockstep::model {

/// The tensors under `linear_attn`, and their sizes.
void import_delta_net(const Importer& layer, int width);

DeltaNet read_delta_net(const Reader& layer, int width);

}  // namespace lockstep::model
