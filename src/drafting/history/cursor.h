#pragma once

#include <span>

#include "drafting/history/text_index.h"

namespace lockstep::drafting {

/// Where in a text the output is being copied from. A suffix alone cannot tell the repeated parts
/// of a file apart, and knows nothing straight after an edit; this does both.
struct Cursor {
  /// How far past the cursor a copy is expected to resume after an edit.
  static constexpr int kNear = 48;

  int position = 0;  // of the token that the copy would go on with
  int run = 0;       // tokens copied, less something for each edit; 0 is no cursor
  int misses = 0;    // tokens since the output left the text

  bool near(int place) const { return run > 0 && place >= position && place <= position + kNear; }

  /// Moves past the last token of `output`, and looks for its place again if that differs.
  void follow(const TextIndex& text, std::span<const Token> output);
};

}  // namespace lockstep::drafting
