// Reads the messages of Ollama's chat.

#pragma once

#include <vector>

#include "base/json_reader.h"
#include "lockstep/chat.h"

namespace lockstep::protocol {

/// Ollama's calls need no ids, and a result need not say which call it answers. Both are filled in
/// here, since many templates print them.
std::vector<Message> read_ollama_messages(const JsonReader& given);

}  // namespace lockstep::protocol
