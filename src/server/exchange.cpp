#include "server/exchange.h"

#include <array>

namespace lockstep::server {
namespace {

constexpr StreamForm kServerSentEvents = {"text/event-stream", "\n\n"};
constexpr StreamForm kJsonLines = {"application/x-ndjson", "\n"};

}  // namespace

StreamForm stream_form(std::string_view path) {
  const bool is_ollama = protocol::error_shape(path) == protocol::ErrorShape::ollama;
  return is_ollama ? kJsonLines : kServerSentEvents;
}

bool is_stream_type(std::string_view content_type) {
  return content_type == kServerSentEvents.content_type || content_type == kJsonLines.content_type;
}

std::string escape_line_separators(std::string_view events) {
  using Escape = std::pair<std::string_view, std::string_view>;
  constexpr std::array kEscapes = {Escape("\xC2\x85", R"(\u0085)"),
                                   Escape("\xE2\x80\xA8", R"(\u2028)"),
                                   Escape("\xE2\x80\xA9", R"(\u2029)")};
  std::string text(events);
  for (const auto& [character, escape] : kEscapes) {
    std::string next;
    std::size_t start = 0;
    for (std::size_t at = text.find(character); at != std::string::npos;
         at = text.find(character, start)) {
      next.append(text, start, at - start).append(escape);
      start = at + character.size();
    }
    if (start > 0) text = std::move(next.append(text, start));
  }
  return text;
}

HttpResponse error_response(const Failure& failure, std::string_view path,
                            std::span<const std::string> warnings) {
  HttpResponse response{
      .status = failure.status,
      .body = dump_json(error_json(failure, protocol::error_shape(path), warnings))};
  if (failure.status == 429 || failure.status == 503) response.headers = {{"Retry-After", "1"}};
  if (failure.status == 401) response.headers = {{"WWW-Authenticate", "Bearer"}};
  if (failure.status == 501) response.headers = {{"X-Should-Retry", "false"}};
  return response;
}

void Outbox::add_events(LazyText events) {
  events_ += std::move(events);
  streams_ = true;
}

void Outbox::finish(HttpResponse response) noexcept {
  streams_ |= is_stream_type(response.content_type);
  lacks_error_ = response.status == bare_failure().status && response.body.empty();
  ending_ = std::move(response);
}

HttpResponse& Outbox::ending(std::string_view path) {
  if (lacks_error_) {
    const Failure failure(ending_->status, "out of memory or threads");
    ending_ = streams_ ? HttpResponse{.body = error_event(failure, protocol::error_shape(path))}
                       : error_response(failure, path);
    lacks_error_ = false;
  }
  return *ending_;
}

}  // namespace lockstep::server
