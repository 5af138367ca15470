#pragma once

#include "text/definition.h"

namespace lockstep::text {

/// By token, the bytes that it adds in the middle of a text.
StringTable make_pieces(const Vocabulary& vocabulary, const Decoder& decoder);

}  // namespace lockstep::text
