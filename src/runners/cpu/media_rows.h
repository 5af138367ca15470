// What a pass needs to know of the images and sounds in its feeds.
//
// All of it follows from a feed's list of chunks, and none is kept with the sequence. So a
// sequence's state has the same form with media as without. A position here is always a token's
// index in its sequence, which is also its slot in the KV cache.
#pragma once

#include <span>

#include "runners/cpu/pass.h"
#include "runners/cpu/rope.h"

namespace lockstep::cpu {

/// Throws unless the feed, which follows `length` tokens, has rows of `row_width` for all of its
/// media tokens, and holds each chunk whole whose rows see each other.
void check_media(const model::Feed& feed, int length, int row_width);

/// Whether any of the feed's rows is given, and not the embedding of a token.
bool has_media_rows(const model::Feed& feed);

/// The row that is given for one of the feed's positions. It is empty for a token of text.
std::span<const float> media_row(const FeedRows& feed, int position);

/// For M-RoPE. A chunk with coordinates may move the text after it by less than its length.
Coordinates coordinates_at(const FeedRows& feed, int position);

/// The end of the positions that this one attends to, in a block that joins pictures.
int joined_end(const FeedRows& feed, int position);

}  // namespace lockstep::cpu
