// What goes into a prompt besides plain text: images, sounds and token ids.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "chat/prompt/placeholders.h"
#include "lockstep/info.h"
#include "lockstep/request.h"
#include "model/media.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::api {

using MediaChunks = std::vector<std::shared_ptr<const model::MediaChunk>>;

/// `options.add_special` applies only to a text that comes first.
std::vector<Token> tokenize_mixed(const tokenizer::Tokenizer& tokenizer, const MixedPrompt& prompt,
                                  tokenizer::EncodeOptions options);

/// Reads the images and sounds of one model's prompts.
class PromptMedia {
 public:
  /// `projector` may be null, and `facts` then say why.
  PromptMedia(const model::Projector* projector, const ModelFacts& facts)
      : projector_(projector), facts_(facts) {}

  chat::ItemWording wording(const Media& media, std::size_t number) const;

  /// Tokenizes the text of `prompt`, and returns the items with offsets that count tokens.
  std::vector<Attachment> tokenize_around(const tokenizer::Tokenizer& tokenizer, MediaPrompt prompt,
                                          tokenizer::TokenBudget& budget,
                                          std::vector<Token>& tokens) const;

  /// Puts each item's tokens into the request's prompt, and returns the chunks that they stand for.
  MediaChunks insert(std::span<const Attachment> media, PinnedRequest& request) const;

  /// The chunks of a request whose prompt holds their tokens already.
  MediaChunks read_chunks(const PinnedRequest& request) const;

 private:
  const model::Projector* projector_;
  const ModelFacts& facts_;
};

/// Gives the prompt's media tokens the values of the chunks' own, if there are just as many. They
/// spell a digest of pixels or samples, which another decoder of a lossy format rounds otherwise.
void renew_media_tokens(std::vector<Token>& prompt, const MediaChunks& chunks);

}  // namespace lockstep::api
