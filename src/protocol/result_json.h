#pragma once

#include "base/json.h"
#include "chat/reply/parser.h"
#include "lockstep/generation.h"
#include "lockstep/result.h"
#include "protocol/probabilities_json.h"

/// The /completion result, and the parts of it that streams and other routes have too.
namespace lockstep::protocol {

Json timings_json(const Timings& timings, const DraftStatistics& draft = {});

Json progress_json(const PromptProgress& progress);

/// A chat's `content`, `raw_content`, `accumulated_text` and `message`.
Json reply_fields(const chat::ReplySyntax& syntax, const Completion& completion, int choice);

/// What was pinned for a request besides its own fields: the model and its settings, the seed, the
/// context size, the template's clock, the projector, and the engine's defaults for parameters.
/// With these, anyone can repeat the request. It does not wait.
Json replay_json(const Generation& generation);

/// One choice's /completion result, without `completion_probabilities` and `prompt_probabilities`,
/// which can be too large to hold as a value. It waits for the end of the request.
Json result_json(const Generation& generation, int choice);

/// The same for a result that is not the generation's own, such as the start of it.
Json result_json(const Generation& generation, const Result& result, int choice);

}  // namespace lockstep::protocol
