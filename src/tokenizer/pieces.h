#pragma once

#include "tokenizer/definition.h"

namespace lockstep::tokenizer {

/// By token, the bytes that it adds in the middle of a text.
StringTable make_pieces(const Vocabulary& vocabulary, const Decoder& decoder);

}  // namespace lockstep::tokenizer
