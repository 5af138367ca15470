#pragma once

// Chat in the JSON of OpenAI's /v1/chat/completions.

#include <span>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "lockstep/chat.h"
#include "lockstep/params.h"

namespace lockstep::protocol {

struct ChatRequest {
  std::vector<Message> messages;
  ChatOptions options;
};

/// The fields of a request that read_request() reads. Any others are for the parameter table.
std::span<const std::string_view> request_fields();

/// Reads a request body. Fields that it lacks keep their values from `defaults`. response_format
/// goes to `params.json_schema`, so read the other parameters first.
ChatRequest read_request(const Json& body, Params& params, ChatOptions defaults = {});

std::vector<Message> read_messages(const Json& messages);
std::vector<Tool> read_tools(const Json& tools);

/// Sets `params.json_schema` from a request's response_format.
void read_response_format(const Json& format, Params& params);

/// "auto", "none", "required", or else the name of a function.
void set_tool_choice(ChatOptions& options, std::string_view choice);

/// "auto", "deepseek", "deepseek-legacy" or "none".
ReasoningFormat reasoning_format_named(std::string_view name);

/// The `message` of a choice, and the `delta` of a streamed one.
Json to_json(const Reply& reply);
Json to_json(const ReplyDelta& delta);

}  // namespace lockstep::protocol
