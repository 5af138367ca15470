#pragma once

#include "model/import/importer.h"
#include "model/import/reader.h"

namespace lockstep::model {

/// The rotary settings of one layer type, whether config.json keeps them in `rope_parameters` (by
/// layer type or not) or in `rope_scaling`.
Config rope_settings(const Config& config, std::string_view layer_type = "full_attention");

/// Writes the base and the scaling of a rotation over `dimensions` of each head.
void import_rope(const Importer& model, int dimensions);

/// import_rope() for models that rotate whole heads.
void import_whole_head_rope(const Importer& model, int head_size);

/// The rotation that a checkpoint's keys describe, with its linear, Llama 3 or YaRN scaling.
Rope read_rope(const Reader& model, int head_size, RopePairing pairing);

/// A rotation without scaling, whose base is under `base_key`.
Rope read_plain_rope(const Reader& model, int head_size, RopePairing pairing,
                     std::string_view base_key);

}  // namespace lockstep::model
