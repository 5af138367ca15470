// What EAGLE-3 and DFlash have in common: layers like Llama's, a projection of the target's states,
// and an embedding and a head that may be the target's own.
//
// `whole` is all of config.json. In the format of the speculators library that holds the drafter's
// own settings, and the importer's configuration is its transformer_layer_config.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "model/drafters/drafter_kinds.h"
#include "model/parts/parts.h"

namespace lockstep::model {

/// The layers of the target whose inputs are read, as in Fusion::layers.
constexpr std::string_view kTapsKey = "target_layers";
constexpr int kMaxTappedLayers = 32;

/// An unsupported error, for a drafter that is `what`, such as "a DSpark drafter".
[[noreturn]] void refuse_drafter_variant(std::string_view source, std::string_view what);

/// All but the layers and the fusion: the sizes, RoPE, the embedding, the final norm, the head with
/// its tokens, and what the folder says of its target.
Dimensions import_drafter_ends(const Importer& model, const Config& whole);
/// How many layers the folder says that its target has, or 0.
int stated_target_depth(const Config& whole);
/// How many dimensions of each head RoPE turns.
int rotated_dimensions(const Config& config, const Dimensions& size);
/// Writes the window, if any layer is marked.
void import_drafter_windows(const Importer& model, const std::vector<bool>& sliding,
                            const Config& owner, std::string_view window_key);

/// Compares the target with all that the file's keys say of it.
void check_stated_target(const Reader& model, const DrafterTarget& target);
/// A drafter that lacks only its kind, ropes and blocks.
TrainedDrafter read_drafter_ends(const Reader& model, const Dimensions& size,
                                 const DrafterTarget& target);
/// The taps and their projection, without norms. `usual_taps` is for a file that lists none.
Fusion read_fusion(const Reader& model, const Dimensions& size, const DrafterTarget& target,
                   std::vector<int> usual_taps);

}  // namespace lockstep::model
