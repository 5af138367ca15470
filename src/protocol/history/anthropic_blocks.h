// The system text, messages and tools of Anthropic's Messages API.

#pragma once

#include <vector>

#include "base/json_reader.h"
#include "lockstep/chat.h"

namespace lockstep::protocol {

struct AnthropicInput {
  std::vector<Message> messages;
  Json settings;  ///< The fields of a chat that messages can change: the tools, and the effort.
};

AnthropicInput read_anthropic_input(const JsonReader& body);

}  // namespace lockstep::protocol
