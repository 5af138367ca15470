#pragma once

#include <string>
#include <string_view>

#include "grammar/lexer/byte_set.h"

namespace lockstep::grammar {

/// Guesses how JSON `text` crosses a gap where `next_bytes` may come: the whitespace that its
/// layout so far suggests, then the punctuation if that is clear. Empty if there is no good guess.
std::string guess_layout(std::string_view text, const ByteSet& next_bytes);

}  // namespace lockstep::grammar
