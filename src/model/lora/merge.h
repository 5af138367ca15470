// Adds adapters to the weights of a model's file, for writing it out as one model.
#pragma once

#include <span>

#include "formats/gguf.h"
#include "lockstep/lora.h"

namespace lockstep::model {

/// Opens the adapters, and adds each scaled delta to its tensor as the rows are read. Those tensors
/// become F32, unless `keeps_types` is set. If an adapter changes an embedding that is also the
/// output matrix, or that output matrix, the file gets the two apart.
void merge_adapters(std::span<const LoraAdapter> adapters, bool keeps_types, formats::Gguf& file);

}  // namespace lockstep::model
