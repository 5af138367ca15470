// Writes the description of a reply format from a template's own renderings, for a model that the
// table of formats does not know.
#pragma once

#include <optional>

#include "chat/reply/format.h"
#include "chat/style/samples.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::chat {

/// The tags that the template puts around a turn's thinking, if it shows any.
std::optional<ReasoningTags> derive_reasoning_tags(const Samples& samples);

/// Nothing unless the format reads the samples back. The tokenizer tells where a turn ends.
std::optional<ReplyFormat> derive_format(const Samples& samples,
                                         const std::optional<ReasoningTags>& tags,
                                         const tokenizer::Tokenizer& tokenizer);

}  // namespace lockstep::chat
