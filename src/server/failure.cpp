#include "server/failure.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "base/typed_errors.h"
#include "engine/loop/admission.h"
#include "lockstep/error.h"

namespace lockstep::server {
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

bool is_anthropic(std::string_view path) {
  return path.substr(0, path.find('?')).find("/v1/messages") != std::string_view::npos;
}

std::string error_body(const Failure& failure, std::string_view path,
                       std::span<const std::string> warnings) {
  Json body;
  if (is_anthropic(path)) {
    body["type"] = "error";
    body["error"] = {{"type", error_types(failure.status).anthropic}, {"message", failure.what()}};
  } else {
    body["error"] = error_object(failure);
  }
  add_warnings(body, warnings);
  return dump_json(body);
}

}  // namespace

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

Json error_object(const Failure& failure) {
  Json error = {{"code", failure.status},
                {"message", failure.what()},
                {"type", error_types(failure.status).openai},
                {"param", nullptr}};
  if (failure.overflow) {
    error["type"] = "exceed_context_size_error";
    error["n_prompt_tokens"] = failure.overflow->prompt_tokens;
    error["n_ctx"] = failure.overflow->context_length;
  }
  return error;
}

HttpResponse error_response(const Failure& failure, std::string_view path,
                            std::span<const std::string> warnings) {
  HttpResponse response{.status = failure.status, .body = error_body(failure, path, warnings)};
  if (failure.status == 429 || failure.status == 503) response.headers = {{"Retry-After", "1"}};
  if (failure.status == 401) response.headers = {{"WWW-Authenticate", "Bearer"}};
  if (failure.status == 501) response.headers = {{"X-Should-Retry", "false"}};
  return response;
}

std::string error_event(const Failure& failure, std::string_view path,
                        std::span<const std::string> warnings) {
  return fmt::format("{}data: {}\n\n", is_anthropic(path) ? "event: error\n" : "",
                     error_body(failure, path, warnings));
}

void add_warnings(Json& object, std::span<const std::string> warnings) {
  if (!warnings.empty()) object["warnings"] = Json::array_t(warnings.begin(), warnings.end());
}

}  // namespace lockstep::server
