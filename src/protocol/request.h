// The one reader of requests to generate. Every route, Request::from_json() and so every front end
// goes through these functions, which is why they all accept and refuse the same bodies.
//
// Reading needs no model. It fills in the defaults of a chat, and the engine then pins the rest.

#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json_reader.h"
#include "lockstep/request.h"
#include "protocol/response.h"

namespace lockstep::protocol {

/// The most prompts in one request, and the most choices of all of them together.
inline constexpr int kMaxChoices = 1024;

struct GenerationRequest {
  std::vector<Prompt> prompts;
  Params params;
  std::unique_ptr<Response> response;  ///< Writes the answer in the form of the route.
};

/// A body is an object, with limits on its fields and on its values in all.
JsonReader parse_body(std::string_view text);
void check_field_count(const JsonReader& object);

// A route reads its own fields, then those of its Delivery, and then calls one of the next three.
// They read all that is left, warn of unknown fields, and leave `response` null.

/// Reads the fields of OpenAI's chat but for `messages`.
GenerationRequest read_chat(const CallContext& call, std::vector<Message> messages,
                            const JsonReader& body);
/// Reads `prompt`: one prompt or a list of them.
GenerationRequest read_prompts(const JsonReader& body);
/// Reads `input_prefix`, `input_suffix` and the other fields of llama-server's /infill.
GenerationRequest read_infill(const CallContext& call, const JsonReader& body);

/// For a route whose response has room for one choice.
void require_one_choice(Params& params, std::string_view route);

// Parts of requests.

/// A text; llama-server's object of a text and media; or a list of token ids and texts.
Prompt read_prompt(const JsonReader& prompt);
MixedPrompt read_mixed_prompt(const JsonReader& list);
/// For fields that set up a provider's own tools. Like those tools, they are left out with a
/// warning beside ordinary ones, and are refused alone.
void leave_out_provider_fields(const JsonReader& body, JsonReader::Names names, bool has_tools);

/// For a route whose fields are rewritten as OpenAI's: copies a value, if it is there.
inline void forward(const JsonReader& value, Json& fields, std::string_view name) {
  if (value) fields[name] = value.json();
}

}  // namespace lockstep::protocol
