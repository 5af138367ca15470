// The parts of Llama that other families build on.
#pragma once

#include "model/parts/parts.h"

namespace lockstep::model {

using FeedForwardImporter = void (*)(const Importer& layer, int width);

/// Imports all of a Llama, with the family's own feed-forward network.
Dimensions import_llama_layers(const Importer& model, FeedForwardImporter import_network);
/// All but the layers: the sizes, RoPE, the embedding, the final norm and the head.
Dimensions import_llama_ends(const Importer& model);
void import_llama_attention(const Importer& layer, const Dimensions& size);
/// What that function does to the rows of the queries and keys.
Reordering reorder_llama(const Reader& layer, std::string_view matrix);
void import_llama_network(const Importer& layer, int width);
Blueprint describe_llama(const Reader& model);

}  // namespace lockstep::model
