// protocol/ holds all the JSON that goes in and out, and knows no transport. This header has what
// its readers and writers know about the call that they serve.
//
//   request.h      The one reader of a request to generate, for the routes and Request::from_json()
//   response.h     What the responses of all those routes share
//   routes.h       One function for each route, in openai.cpp, anthropic.cpp, responses.cpp,
//                  llama_server.cpp, embeddings.cpp and transcription.cpp
//   ollama/        The same for Ollama's routes
//   result.h       The /completion result, which is also the library's own
//   record/        Reading such a result back, and verifying it
//   reports.h      What the other commands and the C ABI print

#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "base/log.h"
#include "lockstep/embedding.h"
#include "lockstep/engine.h"
#include "options/service.h"

namespace lockstep::protocol {

class ResponseStore;

/// A loaded model as a server's clients see it. It has either an engine or an embedder.
struct ServedModel {
  std::string_view task;  ///< "generate", "embed" or "rerank".
  std::string name;       ///< Its first alias, or else the name that it was loaded by.
  std::vector<std::string> aliases;
  const ModelFacts& facts;
  const Tokenizer& tokenizer;
  int context_length = 0;
  Engine* engine = nullptr;
  const Embedder* embedder = nullptr;
};

/// It stays on the thread that made it.
struct CallContext {
  const options::ServiceOptions& options;
  std::string id;                             ///< Of the response, without any prefix.
  std::int64_t created = 0;                   ///< In seconds since 1970.
  std::optional<std::int64_t> template_time;  ///< For a chat that gives none.
  bool repeatable =
      false;  ///< Leave out what depends on the cache or the speed, and store nothing.
  ResponseStore* responses = nullptr;
  std::shared_ptr<const ServedModel> model;
  WarningCollector collector;
  bool can_stream = true;
  std::chrono::steady_clock::time_point arrived = std::chrono::steady_clock::now();
  std::chrono::steady_clock::duration load_time{};  ///< How long it waited for its model.

  /// Gives a response's object the field `warnings`, if the call has logged any.
  void add_warnings(Json& object) const;
};

/// A call that ends with an error status. It can be thrown where no ErrorKind gives that status.
struct Failure : std::runtime_error {
  struct Overflow {
    std::size_t prompt_tokens = 0;
    int context_length = 0;
  };

  Failure(int code, const std::string& message) : std::runtime_error(message), status(code) {}

  int status;
  std::optional<Overflow> overflow;
};

/// What the exception that is being handled means to a client.
Failure current_failure();

/// Anthropic's and Ollama's clients expect errors of other shapes than OpenAI's and llama-server's.
enum class ErrorShape { openai, anthropic, ollama };
/// `path` may still have the server's prefix and a query.
ErrorShape error_shape(std::string_view path);

Json error_json(const Failure& failure, ErrorShape shape,
                std::span<const std::string> warnings = {});
/// The same as the last event or line of a stream that has begun.
std::string error_event(const Failure& failure, ErrorShape shape,
                        std::span<const std::string> warnings = {});

}  // namespace lockstep::protocol
