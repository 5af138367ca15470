#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "api/media_prompt.h"
#include "chat/reply/parser.h"
#include "lockstep/generation.h"
#include "lockstep/stream.h"
#include "lockstep/tokenizer.h"

namespace lockstep {

namespace api {

struct PreparedRequest {
  PinnedRequest pinned;
  std::optional<chat::ReplySyntax> syntax;  // for a chat
  MediaChunks chunks;                       // until it is submitted
};

}  // namespace api

struct Generation::State {
  Stream stream;
  api::PreparedRequest request;
  Tokenizer tokenizer;
  ModelSettings settings;
  std::shared_ptr<const Params> defaults;  // the engine's, which filled in the request
  std::vector<chat::ReplyParser> parsers;  // for next(), by choice
  std::exception_ptr failure;              // of an earlier next(), which every later one repeats

  /// Adds what the event means in a chat's reply.
  Chunk parse(Event event);

  chat::ReplyParser make_parser(int choice) const {
    return chat::ReplyParser(request.syntax.value_or(nullptr), choice);
  }
};

}  // namespace lockstep
