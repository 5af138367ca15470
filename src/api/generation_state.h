// The inside of a Generation, for the code that starts one and the code that writes its JSON.

#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "chat/reply/parser.h"
#include "lockstep/generation.h"
#include "lockstep/stream.h"
#include "lockstep/tokenizer.h"

namespace lockstep {

struct Generation::State {
  Stream stream;
  PinnedRequest request;
  chat::ReplySyntax syntax;  // null unless it is a chat
  Tokenizer tokenizer;
  ModelSettings settings;
  std::vector<chat::ReplyParser> parsers;  // for next(), by choice
  std::exception_ptr failure;              // of an earlier next(), which every later one repeats

  /// Adds what the event means in a chat's reply.
  Chunk parse(Event event);
};

}  // namespace lockstep
