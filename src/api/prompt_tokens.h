// What goes into a prompt besides plain text: images, sounds and token ids.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "lockstep/request.h"
#include "model/media.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::api {

using MediaChunks = std::vector<std::shared_ptr<const model::MediaChunk>>;

/// `options.add_special` applies only to a text that comes first.
std::vector<Token> tokenize_mixed(const tokenizer::Tokenizer& tokenizer, const MixedPrompt& prompt,
                                  tokenizer::EncodeOptions options);

/// Tokenizes the text of `prompt`, and returns the items with offsets that count tokens.
std::vector<Attachment> tokenize_around_media(const tokenizer::Tokenizer& tokenizer,
                                              MediaPrompt prompt, tokenizer::TokenBudget& budget,
                                              std::vector<Token>& tokens);

/// Puts each item's tokens into the request's prompt, and returns the chunks that they stand for.
/// `projector` may be null.
MediaChunks insert_media(const model::Projector* projector, std::span<const Attachment> media,
                         PinnedRequest& request);

/// The chunks of a request whose prompt holds their tokens already.
MediaChunks read_chunks(const model::Projector* projector, const PinnedRequest& request);

}  // namespace lockstep::api
