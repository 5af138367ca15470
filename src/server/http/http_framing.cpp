#include "server/http/http_framing.h"

#include <fmt/format.h>
#include <boost/beast/http/status.hpp>

namespace lockstep::server {
namespace {

HttpResponse start_of_stream(std::string_view path) {
  // The second header keeps nginx from holding the events back.
  return {.content_type = stream_form(path).content_type,
          .headers = {{"Cache-Control", "no-cache"}, {"X-Accel-Buffering", "no"}}};
}

}  // namespace

std::string HttpFramer::take_block(Outbox& outbox, std::string_view path,
                                   const FramingOptions& options) {
  if (!outbox.has_begun() || is_done_) return {};
  LazyText& body = outbox.next_text(path);
  const std::string_view block = body.peek(LazyText::kBlockBytes);
  const std::string escaped = outbox.streams() ? escape_line_separators(block) : "";
  const std::string_view text = outbox.streams() ? escaped : block;
  const bool is_last = outbox.is_at_ending() && body.is_written();

  std::string bytes;
  if (!has_sent_head_) {
    const auto length = is_last ? std::optional(text.size()) : std::nullopt;
    bytes = outbox.streams() ? make_head(start_of_stream(path), std::nullopt, options)
                             : make_head(outbox.ending(path), length, options);
  }
  if (!options.head_only) {
    if (!sends_chunks_) bytes += text;
    if (sends_chunks_ && !text.empty()) bytes += fmt::format("{:x}\r\n{}\r\n", text.size(), text);
    if (sends_chunks_ && is_last) bytes += "0\r\n\r\n";
  }
  body.drop(block.size());
  has_sent_head_ = true;
  is_done_ = is_last || options.head_only;
  return bytes;
}

std::string HttpFramer::make_head(const HttpResponse& response, std::optional<std::size_t> length,
                                  const FramingOptions& options) {
  namespace http = boost::beast::http;
  sends_chunks_ = !length && options.takes_chunks;
  std::string head = fmt::format(
      "HTTP/1.1 {} {}\r\nServer: lockstep\r\nX-Content-Type-Options: nosniff\r\n", response.status,
      std::string(http::obsolete_reason(http::int_to_status(response.status))));
  if (response.status != 204) {
    head += fmt::format("Content-Type: {}\r\n", response.content_type);
    if (length) head += fmt::format("Content-Length: {}\r\n", *length);
    if (sends_chunks_) head += "Transfer-Encoding: chunked\r\n";
  }
  for (const Headers* headers : {&response.headers, &options.cors}) {
    for (const auto& [name, value] : *headers) head += fmt::format("{}: {}\r\n", name, value);
  }
  return head + (options.keeps_alive ? "\r\n" : "Connection: close\r\n\r\n");
}

}  // namespace lockstep::server
