// What goes into a prompt besides plain text: the default model's system prompt, and any images,
// sounds and token ids.

#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/options.h"
#include "lockstep/request.h"
#include "model/media.h"
#include "tokenizer/tokenizer.h"

namespace lockstep::api {

/// As ChatOptions::system_prompt, it turns off the default model's own. It is not UTF-8, so no flag
/// or request can give it. A batch uses it to go on from results that were made without one.
inline constexpr std::string_view kNoSystemPrompt = "\xff";

/// The system prompt in force for a chat on the model of that name. The default model has one of
/// its own, because under its template's system message it often declines simple questions.
inline std::optional<std::string> system_prompt_for(std::string_view model,
                                                    const ChatOptions& chat) {
  if (chat.system_prompt == kNoSystemPrompt) return std::nullopt;
  if (chat.system_prompt || model != kDefaultModel) return chat.system_prompt;
  return "You are a helpful assistant.";
}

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
