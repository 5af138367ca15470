#include "protocol/call.h"

#include "base/error.h"
#include "base/strings.h"
#include "base/typed_errors.h"
#include "engine/loop/admission.h"

namespace lockstep::protocol {
namespace {

int status_of(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::invalid_argument:
    case ErrorKind::unsupported:  // clients would retry a 501
    case ErrorKind::limit_exceeded: return 400;
    case ErrorKind::not_found: return 404;
    case ErrorKind::out_of_memory:
    case ErrorKind::cancelled: return 503;
    case ErrorKind::invalid_file:
    case ErrorKind::io: break;
  }
  return 500;
}

struct ErrorTypes {
  std::string_view openai;
  std::string_view anthropic;
};

ErrorTypes error_types(int status) {
  switch (status) {
    case 401: return {"authentication_error", "authentication_error"};
    case 403: return {"permission_error", "permission_error"};
    case 404: return {"not_found_error", "not_found_error"};
    case 413: return {"invalid_request_error", "request_too_large"};
    case 429: return {"rate_limit_error", "rate_limit_error"};
    case 500: return {"server_error", "api_error"};
    case 501: return {"not_supported_error", "api_error"};
    case 503: return {"unavailable_error", "overloaded_error"};
    case 408:
    case 504: return {"timeout_error", "timeout_error"};
    default: return {"invalid_request_error", "invalid_request_error"};
  }
}

void add_warning_list(Json& object, std::span<const std::string> warnings) {
  if (!warnings.empty()) object["warnings"] = Json::array_t(warnings.begin(), warnings.end());
}

}  // namespace

void CallContext::add_warnings(Json& object) const {
  add_warning_list(object, collector.warnings());
}

Failure current_failure() {
  try {
    rethrow_as_error();
  } catch (const Failure& failure) {
    return failure;
  } catch (const engine::PromptTooLong& error) {
    // Agents look for one of these two phrases, and then shorten their history.
    Failure failure(400,
                    fmt::format("prompt is too long, and exceeds the available context size: {}",
                                error.what()));
    failure.overflow = {error.tokens, error.context_length};
    return failure;
  } catch (const Error& error) {
    return {status_of(error.kind()), error.what()};
  } catch (const std::exception& error) {
    return {500, error.what()};
  }
}

ErrorShape error_shape(std::string_view path) {
  path = path.substr(0, path.find('?'));
  if (contains(path, "/v1/messages")) return ErrorShape::anthropic;
  const bool is_ollama = contains(path, "/api/") && !contains(path, "/v1/");
  return is_ollama ? ErrorShape::ollama : ErrorShape::openai;
}

Json error_json(const Failure& failure, ErrorShape shape, std::span<const std::string> warnings) {
  const ErrorTypes types = error_types(failure.status);
  Json body;
  if (shape == ErrorShape::anthropic) {
    body["type"] = "error";
    body["error"] = {{"type", types.anthropic}, {"message", failure.what()}};
  } else if (shape == ErrorShape::ollama) {
    constexpr std::string_view remedies =
        ". On this route, options.num_ctx lowers the context size, and \"truncate\": true trims";
    body["error"] = fmt::format("{}{}", failure.what(), failure.overflow ? remedies : "");
  } else {
    Json& error = body["error"] = {{"code", failure.status},
                                   {"message", failure.what()},
                                   {"type", types.openai},
                                   {"param", nullptr}};
    if (failure.overflow) {
      error["type"] = "exceed_context_size_error";
      error["n_prompt_tokens"] = failure.overflow->prompt_tokens;
      error["n_ctx"] = failure.overflow->context_length;
    }
  }
  add_warning_list(body, warnings);
  return body;
}

std::string error_event(const Failure& failure, ErrorShape shape,
                        std::span<const std::string> warnings) {
  const std::string error = dump_json(error_json(failure, shape, warnings));
  if (shape == ErrorShape::ollama) return error + '\n';
  return fmt::format("{}data: {}\n\n", shape == ErrorShape::anthropic ? "event: error\n" : "",
                     error);
}

}  // namespace lockstep::protocol
