#pragma once

#include <cstdint>

namespace lockstep {

/// An index into the model's vocabulary.
using Token = std::int32_t;

/// In a prompt, each position that an image or a sound takes holds a token below -2^30, which is
/// made from the item's content. It has no text, and is never generated.
constexpr bool is_media(Token token) { return token < -(1 << 30); }

}  // namespace lockstep
