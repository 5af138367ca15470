// A multi-token prediction head in a safetensors file of its own, such as model_mtp.safetensors.
// Tools that quantise a model leave one beside model.safetensors, which then holds no head.
//
// The folder's model never includes such a head, since that would change its digest. The file is
// imported with the folder, whose settings it needs, and only the head is kept.
#pragma once

#include <filesystem>

#include "model/import/importer.h"

namespace lockstep::model {

/// Whether it is a safetensors file with `mtp` in its name, beside a config.json.
bool is_separate_head(const std::filesystem::path& path);

/// Adds its tensors to those of its folder, unless the folder's index already has.
void add_separate_head(const std::filesystem::path& path, const Importer& model);

/// Leaves of the imported folder what is_lone_draft_head() recognises, or throws.
void keep_separate_head(const std::filesystem::path& path, ModelFile& file);

}  // namespace lockstep::model
