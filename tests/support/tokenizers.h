#pragma once

#include "golden/small_tokenizer.h"

namespace lockstep::testing {

using golden::make_definition;
using golden::make_tokenizer;
using golden::TokenizerPieces;

}  // namespace lockstep::testing
