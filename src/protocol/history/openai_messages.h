// The messages of OpenAI's chat, and the content parts that its Responses API has too.

#pragma once

#include <vector>

#include "protocol/history/history.h"

namespace lockstep::protocol {

/// A text, or a list of parts.
ContentParts read_openai_content(const JsonReader& content);
/// The same for what a tool returned, which may be any JSON.
ContentParts read_openai_result(const JsonReader& result);
Message read_openai_message(const JsonReader& fields);
std::vector<Message> read_openai_messages(const JsonReader& list);

}  // namespace lockstep::protocol
