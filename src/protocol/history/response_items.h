// The input items of OpenAI's Responses API. The reasoning, text and calls of one turn are separate
// items there, and become one message.

#pragma once

#include <vector>

#include "protocol/response_store.h"
#include "protocol/tool_set.h"

namespace lockstep::protocol {

struct ResponseInput {
  std::vector<Message> messages;
  Json items;     ///< With those of the previous response first, and references resolved.
  Json settings;  ///< The fields of a chat that items have changed.
};

/// Reads `instructions`, `previous_response_id` and `input`. Items may change `tools`.
ResponseInput read_response_input(const ResponseStore& store, const JsonReader& body,
                                  ToolSet& tools);

}  // namespace lockstep::protocol
