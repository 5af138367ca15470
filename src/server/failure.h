#pragma once

#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/json.h"
#include "server/exchange.h"

namespace lockstep::server {

/// A request that ends with an error status. It can be thrown where no ErrorKind gives that status.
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

/// The object under "error", as OpenAI and llama-server write it.
Json error_object(const Failure& failure);

// These two take the shape that the clients of `path` expect.

HttpResponse error_response(const Failure& failure, std::string_view path,
                            std::span<const std::string> warnings = {});
/// For a stream that has begun.
std::string error_event(const Failure& failure, std::string_view path,
                        std::span<const std::string> warnings = {});

/// Gives a response's object the field `warnings`, unless there are none.
void add_warnings(Json& object, std::span<const std::string> warnings);

}  // namespace lockstep::server
