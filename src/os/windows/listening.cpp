// Listening sockets on Windows.

#include "os/listening.h"

#include "base/error.h"
#include "os/windows/win32.h"

namespace lockstep {

std::string socket_file_address(const std::string& path) {
  fail(ErrorKind::unsupported,
       "cannot listen on {}: Lockstep has no Unix sockets on Windows; use a port", path);
}

// SO_REUSEADDR would take a port that is in use here, and let another process take ours.
void prepare_to_listen(std::intptr_t socket) {
  const BOOL on = TRUE;
  if (setsockopt(static_cast<SOCKET>(socket), SOL_SOCKET, SO_EXCLUSIVEADDRUSE,
                 reinterpret_cast<const char*>(&on), sizeof on) != 0) {
    fail_with_last_error("set up", "the socket");
  }
}

}  // namespace lockstep
