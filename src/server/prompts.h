#pragma once

#include <string_view>
#include <vector>

#include "lockstep/request.h"
#include "server/run.h"

/// From a request's fields to what the engine takes.
namespace lockstep::server {

/// Reads all that is left of the body as a chat request in OpenAI's form.
Request take_chat(Call& call, const Delivery& delivery);

/// For a route whose response has room for one choice.
void require_one_choice(const Call& call, Params& params);

/// How long take_chat()'s prompt would be.
std::size_t count_chat_tokens(Call& call);

/// Reads `prompt`: one prompt or a list of them, each a text or a list of texts and token ids.
std::vector<Prompt> take_prompts(Call& call);

/// A prompt has no template, but a client may send the same pinned values back on every route.
inline void skip_template_time(Body& body) { body.skip({"template_time"}); }

/// Reads all that is left of the body, for a route that takes a prompt.
Params take_params(Body& body);

/// A list of texts and token ids. A text that comes first gets the special tokens that a whole
/// text would, if `options` asks for them.
std::vector<Token> read_mixed_tokens(const Json& list, std::string_view name,
                                     const Tokenizer& tokenizer, TokenizeOptions options = {});

}  // namespace lockstep::server
