// The part of Qwen2 that Qwen3 shares.
#pragma once

#include "model/import/importer.h"

namespace lockstep::model {

void import_qwen_windows(const Importer& model, int layers);

}  // namespace lockstep::model
