// The /completion result, and the parts of it that streams and other routes have too. It has
// llama-server's fields, and all that it takes to run the request again.

#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/lazy_json.h"
#include "chat/reply/parser.h"
#include "lockstep/generation.h"
#include "lockstep/tokenizer.h"

namespace lockstep::protocol {

/// One choice's result. It waits for the end of the request, and does not refer to `generation`
/// afterwards. Its probabilities are lazy, since they can be too large to hold as a value.
LazyObject result_object(const Generation& generation, int choice);
/// The same without probabilities, for a result that may be only the start of the generation's own.
Json result_json(const Generation& generation, const Result& result, int choice);
/// One chunk, as the C ABI gives it.
Json chunk_json(const Generation& generation, const Chunk& chunk);

/// What was pinned for a request besides its own fields: the model and how it was loaded, the seed,
/// the context size and the template's clock. It does not wait.
Json replay_json(const Generation& generation);
/// A chat's `content`, `raw_content`, `accumulated_text` and `message`.
Json reply_fields(const chat::ReplySyntax& syntax, const Completion& completion, int choice);
/// For each token, its state as little-endian 32-bit floats in base64, which keeps every bit.
Json hidden_states_json(const Output& output);
Json timings_json(const Timings& timings, const DraftStatistics& draft = {});
Json progress_json(const PromptProgress& progress);

// OpenAI's `message`, `delta` and `finish_reason`.
Json message_json(const Reply& reply);
Json delta_json(const ReplyDelta& delta);
std::string_view finish_reason(StopReason reason, const Reply& reply);

/// A list with an item for each position. With `post_sampling` the values are named `prob` rather
/// than `logprob`. A probability takes 8 bytes until it is read, and about 100 as text.
LazyText probabilities_text(std::vector<TokenProbabilities> positions, Tokenizer tokenizer,
                            bool post_sampling = false);

/// The same as a value, in which a probability takes about 1,000 bytes. Use it for a few positions.
Json probabilities_json(std::span<const TokenProbabilities> positions, const Tokenizer& tokenizer,
                        bool post_sampling = false);

}  // namespace lockstep::protocol
