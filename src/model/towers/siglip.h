// The SigLIP tower, which SmolVLM, Gemma 3 and LFM2-VL share: a patch embedding, learned positions,
// plain transformer layers and a layer norm.
#pragma once

#include <string>

#include "model/towers/pictures.h"

namespace lockstep::model {

/// `vision_config`, with what it leaves out.
Config siglip_config(const Importer& projector, std::string_view own_defaults = "{}");
/// Where a folder keeps the tower, since transformers has dropped a level of its names.
std::string siglip_prefix(const Importer& projector);
/// All but the weight of the patch embedding.
void import_siglip(const Importer& projector, const std::string& prefix, const Config& vision,
                   int layers, int model_width);

/// The table of positions has `side` squared rows, and is scaled to a grid of any other size.
Tower read_siglip(const Reader& projector, const TowerSize& size, const Pixels& pixels, int side);

}  // namespace lockstep::model
