// Turns a response into the bytes of HTTP/1.1, one block at a time. It knows no socket.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "server/exchange.h"

namespace lockstep::server {

/// What the head of a request decides about its response.
struct FramingOptions {
  Headers cors;
  bool head_only = false;
  bool takes_chunks = false;  // Otherwise, closing the connection ends a body of unknown length.
  bool keeps_alive = false;
};

/// Frames one response. A body that is all written when the head goes out gets a Content-Length,
/// and any other goes in chunks.
class HttpFramer {
 public:
  /// The next bytes to send, or none if the outbox has none yet. If it throws, it has consumed
  /// nothing. `path` is that of the request.
  std::string take_block(Outbox& outbox, std::string_view path, const FramingOptions& options);
  /// Whether the last block has been taken.
  bool is_done() const { return is_done_; }

 private:
  std::string make_head(const HttpResponse& response, std::optional<std::size_t> length,
                        const FramingOptions& options);

  bool has_sent_head_ = false;
  bool sends_chunks_ = false;
  bool is_done_ = false;
};

}  // namespace lockstep::server
