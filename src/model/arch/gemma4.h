// The layers of Gemma 4, which its assistant has too.
#pragma once

#include <string_view>

#include "model/parts/parts.h"

namespace lockstep::model {

/// See Architecture::own_settings.
inline constexpr std::string_view kGemma4Settings[] = {"final_logit_softcapping"};

/// Whose keys and values the layers read. No layer of an assistant has any of its own.
enum class Gemma4Keys { own, of_target };

/// The settings, the embedding, the layers and the final norm.
Dimensions import_gemma4_text(const Importer& model, Gemma4Keys keys);

/// With `of_target`, every `kv_source` is left for the caller to set.
Blueprint describe_gemma4_text(const Reader& model, Gemma4Keys keys);

}  // namespace lockstep::model
