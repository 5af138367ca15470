#pragma once

#include <string>

#include "server/call.h"

namespace lockstep::server {

/// What a request to /v1/responses has besides a chat request.
struct ResponsesRequest {
  Json input;     // every item, with those of the previous response
  Json settings;  // the fields that the response repeats
  bool store = true;
  bool without_alternatives = false;  // in its logprobs
};

/// Rewrites the call's body as a request to /v1/chat/completions.
ResponsesRequest translate_responses_request(Call& call);

/// An output item's id, such as "msg_<call>_0". It holds the id of its response.
std::string output_item_id(std::string_view prefix, const Call& call, std::size_t index);

}  // namespace lockstep::server
